"""Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, TokenUsage, Tool, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import ITEM, PENDING, THREAD, ItemCaveats
from jevharness.formats.chaining import Chaining, Link
from jevharness.formats.format import (
    Format,
    listed,
    output_of,
    plain,
    read_content,
    read_tools,
    reply_id,
    retold,
    text_of,
)
from jevharness.formats.streams import Frame, ItemAssembler, ItemSplice, Rewrite, mended, object_in

_HARMLESS_BLOCKS = frozenset(
    "text image document search_result thinking redacted_thinking tool_use tool_result".split()
)


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block if type(block) is dict else plain(block) for block in listed(content, "content")]


class AnthropicAssembler(ItemAssembler):
    def __init__(self) -> None:
        super().__init__()
        self._body: Json = {}
        self._positions: dict[object, int] = {}
        self._pieces: list[dict[str, list[Any]]] = []

    def add(self, event: Json) -> int | None:
        match event.get("type"):
            case "message_start":
                self._body = dict(event.get("message") or {})
            case "message_delta":
                usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                self._body |= {key: value for key, value in (event.get("delta") or {}).items() if value}
                self._body["usage"] = (self._body.get("usage") or {}) | usage
            case "content_block_start":
                self._positions[event.get("index")] = len(self.items)
                self.items.append(event.get("content_block") or {})
                self._pieces.append({})
                return len(self.items) - 1
            case "content_block_delta" | "content_block_stop" if self.items:
                position = self._positions.get(event.get("index"), len(self.items) - 1)
                for field, piece in (event.get("delta") or {}).items():
                    if piece and field != "type":
                        self._pieces[position].setdefault(field, []).append(piece)
                return position
        return None

    def item(self, position: int) -> Json:
        block = dict(self.items[position])
        for field, pieces in self._pieces[position].items():
            if field == "citation":
                block["citations"] = [*(block.get("citations") or ()), *pieces]
            elif field == "partial_json":
                # Arguments that were cut off are none.
                block["input"] = object_in(mended("".join(pieces))) or {}
            elif isinstance(pieces[0], str):
                block[field] = mended((block.get(field) or "") + "".join(pieces))
        return block

    def whole(self) -> Json | None:
        if not self._body.get("stop_reason"):
            return None
        return self._body | {"content": [*map(self.item, range(len(self.items)))]}


class AnthropicSplice(ItemSplice):
    index_field = "index"
    last_event = "content_block_stop"

    def _start_turn(self) -> None:
        super()._start_turn()
        self._assembler = AnthropicAssembler()

    @property
    def assembler(self) -> AnthropicAssembler:
        return self._assembler

    def _edit(self, frame: Frame, event: Json) -> list[Frame]:
        if (position := self._assembler.add(event)) is not None:
            return self._edit_item(frame, event, position)
        kind = event.get("type")
        if kind == "message_start" and not self._is_first_turn:
            return []
        if kind == "message_stop":
            return self._end_turn(frame)
        if kind == "message_delta" and (self.is_edited or self._waiting or self._may_reject_ending):
            self._ending.append(frame)
            return []
        return [frame]

    def _is_held(self, item: Json) -> bool:
        return item.get("type") == "tool_use" and item.get("name") in self.held

    def _rewritten(self, item: Json) -> Json | None:
        return _rewritten(item, self.rewrite)

    def _events(self, item: Json, index: int) -> Iterable[Json]:
        return block_events(item, index)

    def close(self, reply: Json | None) -> list[Frame]:
        if reply is None:
            return self._ending
        frames = self._settle_all()
        for frame in self._ending:
            if self.is_edited and frame.event and frame.event.get("type") == "message_delta":
                delta = (frame.event.get("delta") or {}) | {"stop_reason": reply["stop_reason"]}
                frame = Frame(frame.event | {"delta": delta, "usage": reply["usage"]})
            frames.append(frame)
        return frames


class Threads(Chaining):
    id_prefix = "msg_"
    lasting_fields = ("system", "tools")
    is_best_effort = True

    def previous(self, request: Mapping[str, Any]) -> str:
        thread = request.get(THREAD)
        return str(thread.get("previous_message_id") or "") if isinstance(thread, Mapping) else ""

    def is_kept(self, request: Mapping[str, Any]) -> bool:
        """False also for a kind of thread that we do not know."""
        previous = self.previous(request)
        return request.get(THREAD) == _thread_from(previous)

    def continuing(self, request: Mapping[str, Any], link: Link, items: list[Json]) -> Mapping[str, Any]:
        if link.known == self.previous(request) and not link.pending:
            return request
        lasting = {} if link.known else link.fields
        return {
            **lasting,
            **request,
            "messages": [*self.extended(link.pending, items)],
            THREAD: _thread_from(link.known),
        }

    def extended(self, pending: Sequence[Json], items: Sequence[Json]) -> tuple[Json, ...]:
        """A request may have only four cache markers, and each of the requests that are joined may have had some."""
        if pending and any(block.get("cache_control") for item in items for block in blocks_of(item)):
            pending = [*map(_without_cache_markers, pending)]
        return (*pending, *items)

    def caveats_after(self, before: frozenset[str], body: Json) -> frozenset[str]:
        settled = {name.replace(PENDING, ITEM, 1) for name in before if name.startswith((PENDING, ITEM))}
        *_, of_reply = _read_messages([{"role": "assistant", "content": body["content"]}], begun=True)
        return frozenset(settled | of_reply)


THREADS = Threads()


def _thread_from(previous: str) -> Json:
    return {"type": "continue", "previous_message_id": previous} if previous else {"type": "create"}


def _without_cache_markers(message: Json) -> Json:
    blocks = blocks_of(message)
    unmarked = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
    return message if unmarked == blocks else message | {"content": unmarked}


class Anthropic(Format):
    name = "anthropic"
    path = "/v1/messages"
    assembler = AnthropicAssembler
    splice = AnthropicSplice

    def chaining(self, request: Mapping[str, Any]) -> Chaining | None:
        return THREADS if THREADS.is_kept(request) else None

    def fields(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        return {**request, THREAD: None} if self.chaining(request) else request

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        """Only what the request itself holds: `chains` adds what a thread stands for."""
        begun = bool(THREADS.previous(request))
        system, messages, item_caveats = _read_messages(listed(request["messages"], "messages"), begun)
        tools, tool_caveats = read_tools(request.get("tools"))
        choice = request.get("tool_choice") or {}
        return Conversation(
            messages=tuple(messages),
            system="\n".join(filter(None, (text_of(request.get("system")), *system))),
            tools=tools,
            llm=str(request.get("model") or ""),
            output=output_of((request.get("output_config") or {}).get("format") or request.get("output_format")),
            choices=_choices(choice),
            parallel=not choice.get("disable_parallel_tool_use"),
            must_call=self.forces_tool(request),
            caveats=self.caveats(request, served_at, tool_caveats, item_caveats),
        )

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        return (request.get("tool_choice") or {}).get("type") in ("tool", "any")

    def forcing(self, request: Mapping[str, Any], name: str) -> Json:
        return {**request, "tool_choice": (request.get("tool_choice") or {}) | {"type": "tool", "name": name}}

    def forbidding_calls(self, request: Mapping[str, Any]) -> Json:
        return {**request, "tool_choice": {"type": "none"}}

    def parse_reply(self, body: Json) -> Reply:
        usage = body.get("usage") or {}
        cached = usage.get("cache_read_input_tokens") or 0
        prompt = (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0) + cached
        tokens = TokenUsage(prompt, cached, usage.get("output_tokens") or 0)
        return Reply(_assistant(blocks_of(body)), tokens, str(body.get("id") or ""))

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed} for call in message.calls]
        return {
            "id": f"msg_{reply_id(message)}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model"),
            "content": uses or [{"type": "text", "text": message.text}],
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def events(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        ending = {key: body[key] for key in ("stop_reason", "stop_sequence")}
        return [
            {"type": "message_start", "message": body | {"content": [], "stop_reason": None}},
            *(event for index, block in enumerate(body["content"]) for event in block_events(block, index)),
            {"type": "message_delta", "delta": ending, "usage": body["usage"]},
            {"type": "message_stop"},
        ]

    def without_local_steps(self, request: Mapping[str, Any]) -> Json:
        calls: dict[str, Call] = {}
        messages = []
        for message in map(plain, request["messages"]):
            kept = []
            for block in blocks_of(message):
                if not is_local_id(str(block.get("id") or block.get("tool_use_id"))):
                    kept.append(block)
                elif block["type"] == "tool_use":
                    calls[block["id"]] = parse_call(block)
                else:
                    marker = {"cache_control": block["cache_control"]} if "cache_control" in block else {}
                    text = retold(calls.get(block["tool_use_id"]), block.get("content"))
                    kept.append({"type": "text", "text": text, **marker})
            if kept == blocks_of(message):
                messages.append(message)
            elif kept:
                messages.append(message | {"content": kept})
        return {**request, "messages": messages}

    def define(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def replayed(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        # A reply may hold an empty text block, but a request may not.
        blocks = [block for block in body["content"] if block.get("type") != "text" or block["text"]]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def results(self, body: Json, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in answers]
        return [{"role": "user", "content": blocks}] if blocks else []

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json:
        if isinstance(item.get("content"), str):
            return item
        return item | {"content": [shown for block in blocks_of(item) if (shown := _rewritten(block, rewrite))]}

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        shown = self.with_calls(body, rewrite)
        if body["stop_reason"] == "tool_use" and all(block["type"] != "tool_use" for block in shown["content"]):
            return shown | {"stop_reason": "end_turn"}
        return shown

    def replacing(self, shown: list[Json], actual: list[Json]) -> list[Json]:
        markers = [block["cache_control"] for block in blocks_of(shown[0]) if block.get("cache_control")]
        if not markers:
            return actual
        *blocks, last = blocks_of(actual[-1])
        return [*actual[:-1], actual[-1] | {"content": [*blocks, last | {"cache_control": markers[-1]}]}]

    def joined(self, history: list[Json]) -> list[Json]:
        """All the results of one reply's calls must be in the one message after it."""
        merged: list[Json] = []
        for item in history:
            before = merged and merged[-1]["role"] == item["role"] == "user" and blocks_of(merged[-1])
            if before and before[-1]["type"] == "tool_result":
                item = item | {"content": blocks_of(merged.pop()) + blocks_of(item)}
            merged.append(item)
        return merged


def block_events(block: Json, index: int) -> Iterator[Json]:
    blank: Json
    if "text" in block:
        blank = {"text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        blank = {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_start", "index": index, "content_block": block | blank}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def parse_call(block: Json) -> Call:
    return Call(str(block.get("id") or ""), str(block["name"]), canonical(block.get("input")))


def _rewritten(block: Json, rewrite: Rewrite) -> Json | None:
    if block.get("type") != "tool_use":
        return block
    original = parse_call(block)
    call = rewrite(original)
    if call is None:
        return None
    return block if call == original else block | {"name": call.name, "input": call.parsed}


def _choices(choice: Json) -> frozenset[str] | None:
    if choice.get("type") == "none":
        return frozenset()
    if choice.get("type") == "tool":
        return frozenset([str(choice.get("name"))])
    return None


def _read_messages(given: Iterable[Any], begun: bool) -> tuple[list[str], list[Message], set[str]]:
    """The opening system texts, the messages, and their caveats. `begun` says that other messages came before."""
    system = []
    messages: list[Message] = []
    caveats = ItemCaveats()
    unfinished: dict[str, str] = {}
    for raw in map(plain, given):
        role = raw.get("role")
        if message := _single(role, raw.get("content")):
            messages.append(message)
            if role == "assistant":
                caveats.settle()
            continue
        blocks = blocks_of(raw)
        for block in blocks:
            if (kind := block.get("type", "text")) in _HARMLESS_BLOCKS:
                continue
            caveats.add(kind)
            unfinished.pop(block.get("tool_use_id", ""), None)
            if kind.endswith("tool_use"):
                unfinished[block.get("id", "")] = kind
        if role == "assistant":
            messages.append(_assistant(blocks))
            caveats.settle()
        elif role == "user":
            messages += _user(blocks)
        elif role != "system":
            raise WireError(f"a message has the role {role!r}; expected user or assistant")
        elif messages or begun:
            messages.append(Message("system", text_of(blocks)))
        else:
            system.append(text_of(blocks))
    # A turn that mixes a server's tool with the caller's is finished by the next request.
    return system, messages, caveats.names | {PENDING + kind for kind in unfinished.values()}


def _single(role: object, content: Any) -> Message | None:
    """Most of a long history is messages of one plain block, which need none of the general reading."""
    if type(content) is str:
        return Message(role, content) if role == "user" or role == "assistant" else None
    if type(content) is not list or len(content) != 1 or type(block := content[0]) is not dict:
        return None
    kind = block.get("type")
    if role == "user" and kind == "tool_result":
        return _result(block)
    if role == "assistant" and kind == "tool_use":
        return Message("assistant", "", (parse_call(block),))
    return _single(role, block["text"]) if kind == "text" and type(block.get("text")) is str else None


def _result(block: Json) -> Message:
    text, unread = read_content(block.get("content"))
    return Message("tool", text, (), str(block["tool_use_id"]), bool(block.get("is_error")), unread)


def _assistant(blocks: list[Json]) -> Message:
    texts = []
    calls = []
    for block in blocks:
        if (kind := block.get("type")) == "text":
            texts.append(block["text"])
        elif kind == "tool_use":
            calls.append(parse_call(block))
    return Message("assistant", "\n".join(texts), tuple(calls))


def _user(blocks: list[Json]) -> list[Message]:
    messages = []
    said = []
    for block in blocks:
        if block.get("type") == "tool_result":
            messages.append(_result(block))
        else:
            said.append(block)
    if said:
        text, unread = read_content(said)
        messages.append(Message("user", text, (), "", False, unread))
    return messages


ANTHROPIC = Anthropic()
