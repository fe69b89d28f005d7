"""Anthropic Messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, Usage, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.format import Format, listed, output_of, parse_tools, plain, reply_id, retold, text_of


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content")
    return (
        [{"type": "text", "text": content}] if isinstance(content, str) else [*map(plain, listed(content, "content"))]
    )


class Anthropic(Format):
    name = "anthropic"
    path = "/v1/messages"

    def parse(self, request: Mapping[str, Any]) -> Conversation:
        system, messages = [text_of(request.get("system"))], []
        for raw in map(plain, listed(request["messages"], "messages")):
            role = raw.get("role")
            if type(content := raw.get("content")) is str and role in ("user", "assistant"):
                messages.append(Message(role, content))
            elif role == "assistant":
                messages.append(_assistant(blocks_of(raw)))
            elif role == "user":
                messages += _user(blocks_of(raw))
            elif role == "system":
                system.append(text_of(raw.get("content")))
            else:
                raise WireError(f"a message has the role {role!r}; expected user or assistant")
        choice = request.get("tool_choice") or {}
        choices = {"none": frozenset[str](), "tool": frozenset([str(choice.get("name"))])}.get(choice.get("type", ""))
        return Conversation(
            tuple(messages),
            "\n".join(filter(None, system)),
            parse_tools(request.get("tools")),
            str(request.get("model") or ""),
            output_of((request.get("output_config") or {}).get("format") or request.get("output_format")),
            choices,
            not choice.get("disable_parallel_tool_use"),
            # A thread's history is held by the provider, and a local step would be missing from it.
            "thread" if request.get("thread") else "",
            self.forces_tool(request),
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
