"""OpenAI Chat Completions."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import orjson

from jevharness.conversation import Call, Conversation, Json, Message, Reply, Usage, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import ITEM
from jevharness.formats.format import Format, listed, output_of, plain, read_tools, reply_id, retold, text_of
from jevharness.formats.rules import Repair

_HARMLESS_PARTS = frozenset({"text", "refusal", "image_url", "input_audio", "file", "thinking", "redacted_thinking"})


class Chat(Format):
    name = "chat"
    path = "/chat/completions"
    stream_end = b"data: [DONE]\n\n"

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        system = []
        messages: list[Message] = []
        parts: set[str] = set()
        for item in listed(request["messages"], "messages"):
            raw = item if type(item) is dict else plain(item)
            message = _message(raw)
            if message.role == "system" and not messages:
                system.append(message.text)
            else:
                messages.append(message)
            if type(content := raw.get("content")) is list:
                parts.update(str(part.get("type", "text")) for part in content if type(part) is dict)
        tools, tool_caveats = read_tools(request.get("tools"))
        return Conversation(
            messages=tuple(messages),
            system="\n".join(system),
            tools=tools,
            llm=str(request.get("model") or ""),
            output=output_of(request.get("response_format")),
            choices=_choices(request.get("tool_choice")),
            parallel=request.get("parallel_tool_calls") is not False,
            must_call=request.get("tool_choice") not in (None, "auto", "none"),
            caveats=self.caveats(request, served_at, tool_caveats, (ITEM + kind for kind in parts - _HARMLESS_PARTS)),
        )

    def parse_reply(self, body: Json) -> Reply:
        usage = body.get("usage") or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return Reply(
            _message(body["choices"][0]["message"] | {"role": "assistant"}),
            Usage(usage.get("prompt_tokens") or 0, cached or 0, usage.get("completion_tokens") or 0),
        )

    def collect(self, events: Iterable[Json]) -> Json | None:
        message: Json = {}
        calls: dict[object, Json] = {}
        usage = finish = None
        for event in events:
            usage = event.get("usage") or usage
            for choice in event.get("choices") or ():
                if choice.get("index"):
                    continue
                finish = choice.get("finish_reason") or finish
                delta = dict(choice.get("delta") or {})
                for part in delta.pop("tool_calls", None) or ():
                    _extend(calls.setdefault(part.get("index", part.get("id")), {}), part)
                _extend(message, delta)
        message |= {"tool_calls": list(calls.values())} if calls else {}
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage} if finish else None

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        finish = "tool_calls" if message.calls else "stop"
        return {
            "id": f"chatcmpl-{reply_id(message)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.get("model"),
            "choices": [{"index": 0, "message": render_message(message), "finish_reason": finish, "logprobs": None}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def events(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        choice = body["choices"][0]
        deltas = [
            {"role": "assistant", "content": choice["message"]["content"]},
            *({"tool_calls": [call | {"index": i}]} for i, call in enumerate(choice["message"].get("tool_calls", ()))),
        ]
        events = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        if (request.get("stream_options") or {}).get("include_usage"):
            events.append(head | {"choices": [], "usage": body["usage"]})
        return events

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        choice = request.get("tool_choice")
        return isinstance(choice, dict) and choice.get("type") == "function"

    def forcing(self, request: Mapping[str, Any], name: str) -> Json:
        return {**request, "tool_choice": {"type": "function", "function": {"name": name}}}

    def allowing(self, request: Mapping[str, Any], names: Sequence[str]) -> Json:
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        allowed = {"mode": request.get("tool_choice") or "auto", "tools": tools}
        return {**request, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}

    def repaired(self, request: Mapping[str, Any], repair: Repair) -> Mapping[str, Any]:
        messages = [*map(plain, request["messages"])]
        # A gateway can hide a model's name, but its own steps show what it expects to get back.
        for message in messages:
            if message.get("tool_calls"):
                if message.get("reasoning_content"):
                    repair |= Repair.REASONING_CONTENT
                if "google" in (plain(message["tool_calls"][0]).get("extra_content") or ()):
                    repair |= Repair.THOUGHT_SIGNATURE
        if not repair:
            return request
        renamed: dict[str, str] = {}
        position = 0
        for index, message in enumerate(messages):
            calls = [dict(plain(call)) for call in message.get("tool_calls") or ()]
            if calls and is_local_id(calls[0]["id"]):
                messages[index] = message = message | {"tool_calls": calls}
                if Repair.THOUGHT_SIGNATURE in repair and not calls[0].get("extra_content"):
                    calls[0]["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}
                if Repair.REASONING_CONTENT in repair and not message.get("reasoning_content"):
                    message["reasoning_content"] = " "
                for number, call in enumerate(calls if Repair.POSITIONAL_IDS in repair else (), position):
                    renamed[call["id"]] = f"functions.{parse_call(call).name}:{number}"
                    call["id"] = renamed[call["id"]]
            elif message.get("tool_call_id") in renamed:
                messages[index] = message | {"tool_call_id": renamed[message["tool_call_id"]]}
            position += len(calls)
        return {**request, "messages": messages}

    def without_local_steps(self, request: Mapping[str, Any]) -> Json:
        calls: dict[str, Call] = {}
        messages = []
        for message in map(plain, request["messages"]):
            if local := {
                call.id: call for call in map(parse_call, message.get("tool_calls") or ()) if is_local_id(call.id)
            }:
                calls |= local
            elif call := calls.get(message.get("tool_call_id", "")):
                messages.append({"role": "user", "content": retold(call, message.get("content"))})
            else:
                messages.append(message)
        return {**request, "messages": messages}

    def encode_event(self, event: Json) -> bytes:
        return b"data: %s\n\n" % orjson.dumps(event)


def _extend(whole: Json, delta: Json) -> None:
    """Unknown fields are kept too: they carry reasoning and signatures."""
    for key, value in delta.items():
        if key == "function" and value:
            _extend(whole.setdefault(key, {}), value)
        elif isinstance(value, str | list) and key in whole and key not in ("role", "id", "type", "name"):
            whole[key] = whole[key] + value
        elif value and key != "index":
            whole[key] = value


def _message(raw: Json) -> Message:
    role, content = raw.get("role"), raw.get("content")
    text = content if type(content) is str else text_of(content)
    if role == "assistant":
        calls = raw.get("tool_calls")
        return Message(role, text, tuple(map(parse_call, listed(calls, "tool_calls"))) if calls else ())
    if role == "user":
        return Message(role, text)
    if role in ("tool", "function"):
        return Message("tool", text, (), str(raw.get("tool_call_id") or ""))
    if role in ("system", "developer"):
        return Message("system", text)
    raise WireError(f"a message has the role {role!r}; expected system, user, assistant or tool")


def parse_call(item: Any) -> Call:
    raw = plain(item)
    function = plain(raw.get("function") or raw.get("custom") or {})
    if not isinstance(name := function.get("name"), str):
        raise WireError('a tool call has no "function" with a "name"')
    return Call(str(raw.get("id") or ""), name, canonical(function.get("arguments", function.get("input"))))


def _choices(choice: Any) -> frozenset[str] | None:
    if not choice or choice in ("auto", "required"):
        return None
    if not isinstance(choice, dict):
        return frozenset()
    named = choice["allowed_tools"]["tools"] if choice.get("type") == "allowed_tools" else [choice]
    return frozenset(tool["function"]["name"] for tool in listed(named, "tool_choice") if "function" in tool)


def render_message(message: Message) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if not message.calls:
        return {"role": message.role, "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    return {"role": "assistant", "content": message.text or None, "tool_calls": calls}


CHAT = Chat()
