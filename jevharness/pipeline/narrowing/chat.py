"""Narrowing in Chat Completions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jevharness.conversation import Json, Message, Tool
from jevharness.formats.chat import parse_call, render_message
from jevharness.formats.format import plain
from jevharness.pipeline.narrowing.editor import Editor, Rewrite, Splice


class ChatSplice(Splice):
    def __init__(self, hidden: Sequence[str], rewrite: Rewrite) -> None:
        super().__init__(hidden, rewrite)
        self._head: Json = {}
        self._shown: list[str] = []
        self._places: dict[object, int | None] = {}
        self._usage_apart = False

    def feed(self, event: Json) -> list[Json]:
        if "choices" not in event:
            return [event]
        first = not self._head
        self._head = (
            self._head if self._head.get("id") else {k: v for k, v in event.items() if k not in ("choices", "usage")}
        )
        if not event["choices"]:
            self._usage_apart = self._usage_apart or bool(event.get("usage"))
            return [] if event.get("usage") else [event]
        choice = event["choices"][0]
        delta = {key: value for key, value in (choice.get("delta") or {}).items() if first or key != "role"}
        if parts := [shown for part in delta.pop("tool_calls", None) or () if (shown := self._show(part))]:
            delta["tool_calls"] = parts
        if not self._shown and not first and not any(delta.values()):
            return []
        return [self._head | {"choices": [choice | {"delta": delta, "finish_reason": None}]}]

    def _show(self, part: Json) -> Json | None:
        key, name = part.get("index"), (part.get("function") or {}).get("name")
        if name and (part.get("id") not in self._shown):
            self._places[key] = None if name in self.hidden else len(self._shown)
            self._shown += [] if name in self.hidden else [part.get("id", "")]
        place = self._places.get(key)
        return None if place is None else part | {"index": place}

    def close(self, reply: Json) -> list[Json]:
        choice = reply["choices"][0]
        late = [call for call in choice["message"].get("tool_calls") or () if call["id"] not in self._shown]
        deltas = [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(late, len(self._shown))]
        events = [self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(self._head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        if self._usage_apart:
            events.append(self._head | {"choices": []})
        if reply.get("usage"):
            events[-1]["usage"] = reply["usage"]
        return events


class ChatEditor(Editor):
    splice = ChatSplice
    most_tools = 128

    def define(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function}

    def turn(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        message = body["choices"][0]["message"]
        return [{"role": "assistant", "content": None} | {key: value for key, value in message.items() if value}]

    def results(self, texts: Mapping[str, str]) -> list[Json]:
        return [render_message(Message("tool", text, call_id=call_id)) for call_id, text in texts.items()]

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json:
        if not item.get("tool_calls"):
            return item
        calls = []
        for raw in map(plain, item["tool_calls"]):
            if call := rewrite(original := parse_call(raw)):
                function = {"name": call.name, "arguments": call.arguments}
                calls.append(raw if call == original else raw | {"function": function})
        rest = {key: value for key, value in item.items() if key != "tool_calls"}
        return rest | ({"tool_calls": calls} if calls else {"content": item.get("content") or ""})

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        choice = body["choices"][0]
        message = self.with_calls(choice["message"], rewrite)
        emptied = choice.get("finish_reason") == "tool_calls" and not message.get("tool_calls")
        return body | {"choices": [choice | {"message": message} | ({"finish_reason": "stop"} if emptied else {})]}
