"""Narrowing in Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from jevharness.conversation import Json, Tool
from jevharness.formats.anthropic import block_events, blocks_of, parse_call
from jevharness.pipeline.narrowing.editor import Editor, Rewrite, Splice


def _rewritten(block: Json, rewrite: Rewrite) -> Json | None:
    if block.get("type") != "tool_use":
        return block
    call = rewrite(original := parse_call(block))
    return call and (block if call == original else block | {"name": call.name, "input": call.parsed})


class AnthropicSplice(Splice):
    def __init__(self, hidden: Sequence[str], rewrite: Rewrite) -> None:
        super().__init__(hidden, rewrite)
        self._next_place = count()
        self._place: int | None = None
        self._held: Json = {}
        self._pieces: list[str] = []
        self._ending: Json = {}

    def feed(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "message_delta":
            self._ending = event
        if kind in ("message_delta", "message_stop") or (kind == "message_start" and self._ending):
            return []
        if "index" not in event:
            return [event]
        if kind == "content_block_start":
            self._held, self._pieces = event["content_block"], []
            self._place = None if self._held.get("name") in self.hidden else next(self._next_place)
        if self._place is not None:
            return [event | {"index": self._place}]
        if kind == "content_block_delta":
            self._pieces.append(event["delta"].get("partial_json", ""))
        elif kind == "content_block_stop":
            # Arguments that were cut off make no call.
            with suppress(ValueError):
                block = _rewritten(self._held | {"input": json.loads("".join(self._pieces) or "{}")}, self.rewrite)
                return [*block_events(block, next(self._next_place))] if block else []
        return []

    def close(self, reply: Json) -> list[Json]:
        delta = self._ending["delta"] | {"stop_reason": reply["stop_reason"]}
        return [self._ending | {"delta": delta, "usage": reply["usage"]}, {"type": "message_stop"}]


class AnthropicEditor(Editor):
    splice = AnthropicSplice
    no_tools: Any = {"type": "none"}  # noqa: RUF012

    def define(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def turn(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        return [{"role": "assistant", "content": body["content"]}] if body["content"] else []

    def results(self, texts: Mapping[str, str]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in texts.items()]
        return [{"role": "user", "content": blocks}] if blocks else []

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json:
        if isinstance(item.get("content"), str):
            return item
        return item | {"content": [shown for block in blocks_of(item) if (shown := _rewritten(block, rewrite))]}

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        shown = self.with_calls(body, rewrite)
        emptied = body["stop_reason"] == "tool_use" and all(block["type"] != "tool_use" for block in shown["content"])
        return shown | ({"stop_reason": "end_turn"} if emptied else {})

    def replacing(self, shown: list[Json], actual: list[Json]) -> list[Json]:
        marked = [block["cache_control"] for block in blocks_of(shown[0]) if block.get("cache_control")]
        if not marked:
            return actual
        *blocks, last = actual[-1]["content"]
        return [*actual[:-1], actual[-1] | {"content": [*blocks, last | {"cache_control": marked[-1]}]}]

    def joined(self, history: list[Json]) -> list[Json]:
        """All the results of one reply's calls must be in the one message after it."""
        merged: list[Json] = []
        for item in history:
            follows = merged and merged[-1]["role"] == item["role"] == "user" and blocks_of(merged[-1])
            if follows and follows[-1]["type"] == "tool_result":
                item = item | {"content": blocks_of(merged.pop()) + blocks_of(item)}
            merged.append(item)
        return merged
