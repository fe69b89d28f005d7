"""Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, Usage, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import PENDING, ItemCaveats
from jevharness.formats.format import Format, listed, output_of, plain, read_tools, reply_id, retold, text_of

_HARMLESS_BLOCKS = frozenset(
    "text image document search_result thinking redacted_thinking tool_use tool_result".split()
)


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    return (
        [{"type": "text", "text": content}] if isinstance(content, str) else [*map(plain, listed(content, "content"))]
    )


class Anthropic(Format):
    name = "anthropic"
    path = "/v1/messages"

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        system, messages, item_caveats = _read_messages(listed(request["messages"], "messages"))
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

    def parse_reply(self, body: Json) -> Reply:
        usage = body.get("usage") or {}
        fresh, written, cached, output = (
            usage.get(f"{kind}_tokens") or 0 for kind in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        return Reply(_assistant(blocks_of(body)), Usage(fresh + written + cached, cached, output))

    def collect(self, events: Iterable[Json]) -> Json | None:
        body: Json = {}
        blocks: dict[int, Json] = {}
        pieces: dict[tuple[int, str], list[str]] = {}
        for event in events:
            match event.get("type"):
                case "message_start":
                    body = dict(event["message"])
                case "content_block_start":
                    blocks[event["index"]] = dict(event["content_block"])
                case "content_block_delta":
                    for field in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                        pieces.setdefault((event["index"], field), []).append(event["delta"][field])
                case "message_delta":
                    usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                    body |= event["delta"] | {"usage": (body.get("usage") or {}) | usage}
        if not body.get("stop_reason"):
            return None
        for (index, field), parts in pieces.items():
            if field != "partial_json":
                blocks[index][field] = (blocks[index].get(field) or "") + "".join(parts)
            elif body["stop_reason"] != "max_tokens":
                blocks[index]["input"] = json.loads("".join(parts) or "{}")
        return body | {"content": list(blocks.values())}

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


def block_events(block: Json, index: int) -> Iterator[Json]:
    blank: Json = {"text": ""} if "text" in block else {"input": {}}
    if "text" in block:
        delta = {"type": "text_delta", "text": block["text"]}
    else:
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_start", "index": index, "content_block": block | blank}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}


def parse_call(block: Json) -> Call:
    return Call(str(block["id"]), str(block["name"]), canonical(block.get("input")))


def _choices(choice: Json) -> frozenset[str] | None:
    if choice.get("type") == "none":
        return frozenset()
    if choice.get("type") == "tool":
        return frozenset([str(choice.get("name"))])
    return None


def _read_messages(given: Iterable[Any]) -> tuple[list[str], list[Message], set[str]]:
    """The opening system texts, the messages, and their caveats."""
    system = []
    messages: list[Message] = []
    caveats = ItemCaveats()
    unfinished: dict[str, str] = {}
    for raw in map(plain, given):
        role = raw.get("role")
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
        elif messages:
            messages.append(Message("system", text_of(blocks)))
        else:
            system.append(text_of(blocks))
    # A turn that mixes a server's tool with the caller's is finished by the next request.
    return system, messages, caveats.names | {PENDING + kind for kind in unfinished.values()}


def _assistant(blocks: list[Json]) -> Message:
    texts, calls = [], []
    for block in blocks:
        if (kind := block.get("type")) == "text":
            texts.append(block["text"])
        elif kind == "tool_use":
            calls.append(parse_call(block))
    return Message("assistant", "\n".join(texts), tuple(calls))


def _user(blocks: list[Json]) -> Iterator[Message]:
    said = []
    for block in blocks:
        if block.get("type") == "tool_result":
            yield Message(
                "tool", text_of(block.get("content")), (), str(block["tool_use_id"]), bool(block.get("is_error"))
            )
        else:
            said.append(block)
    if said:
        yield Message("user", text_of(said))


ANTHROPIC = Anthropic()
