"""Logged requests and replies, put into a provider's shape and parsed as live ones are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from jevharness.conversation import Conversation, Json, Message, Reply, is_local_id
from jevharness.errors import WireError
from jevharness.formats import ANTHROPIC, CHAT, GEMINI, RESPONSES, format_of
from jevharness.formats.anthropic import THREADS
from jevharness.formats.caveats import field_caveats
from jevharness.formats.format import decode_stream, listed, parse_tool, text_of
from jevharness.formats.gemini import derived_call
from jevharness.formats.responses import items_of, read_items
from jevharness.importers.dialects import chat_messages
from jevharness.importers.pairing import paired
from jevharness.importers.source import LoggedCall, decoded, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_ITEMS = frozenset(
    "function_call function_call_output custom_tool_call custom_tool_call_output reasoning item_reference".split()
)
# What says which agent this is. Constraints on one reply, such as tool_choice, are no part of an episode.
_SETTINGS = ("model", "system", "instructions", "prompt")
_STRUCTURED = ("tools", "functions", "response_format", "text", "output_config", "output_format")
_THINKING = ("thinking", "reasoning_effort")
_RECORD_KEYS = frozenset(
    """messages input contents system instructions tools id task_id trial agent_model success start assisted caveats
    output_digest without_tools request_id trace_id session_id response status status_code timestamp""".split()
)
_BESIDE_GENERATION = frozenset({"system_instruction", "systemInstruction", "tools", "tool_config", "toolConfig"})
_OF_THE_SDK = frozenset({"http_options", "automatic_function_calling", "automatic_continuation"})
_ECHOED = ("model", "instructions", "tools", "text", "previous_response_id")


def parse_exchange(given: Any, output: Any, settings: Json | None = None, trace: str = "", id: str = "") -> LoggedCall:
    """`given` is a request or only its messages, and `settings` has what it may lack."""
    given = decoded(given)
    body = _body(output)
    if isinstance(given, dict) and "role" not in given:
        request = given
    else:
        request = {"messages": _as_messages(given)}
    echo = body if isinstance(body, dict) else {}
    # Only the Responses API repeats the request's settings in its reply.
    echoed = {}
    for key in _ECHOED if isinstance(echo.get("output"), list) else ("model",):
        echoed[key] = echo.get(key)
    if model := first_of(echo, "modelVersion", "model_version"):
        echoed["model"] = model
    merged = {}
    for layer in (echoed, settings or {}, request):
        merged.update({key: value for key, value in layer.items() if value})
    request = merged
    conversation, lasting = _parse(request)
    reply = _reply(body)
    if reply and _is_gemini(request):
        reply = _gemini_reply(echo, reply)
    if reply:
        conversation = replace(conversation, messages=paired([*conversation.messages, reply.message]))
    previous = id_of(request, "previous_response_id") or THREADS.previous(request)
    reply_id = id_of(echo, "id", "responseId", "response_id") or id
    call = LoggedCall(conversation, bool(reply), reply_id, trace, previous, lasting)
    return with_spending(call._replace(usage=reply.usage) if reply and "candidates" in echo else call, echo)


def parse_conversation(request: Json) -> Conversation:
    return _parse(request)[0]


def _as_messages(given: Any) -> Any:
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return [given] if isinstance(given, dict) else given


def _are_items(messages: Any) -> bool:
    return any(type(item) is dict and item.get("type") in _ITEMS for item in messages)


def _is_gemini(logged: Json) -> bool:
    """A tracer may keep the key, and retell the contents as chat messages."""
    contents = decoded(logged.get("contents"))
    if "messages" in logged or not contents:
        return False
    return not isinstance(contents, list) or all(isinstance(item, str) or "parts" in item for item in contents)


def _parse_gemini(logged: Json) -> Conversation:
    """From a body, or from the arguments of the SDK's `generate_content`."""
    config = fields_of(logged.get("config"))
    request = {key: value for key, value in logged.items() if key not in _RECORD_KEYS and key != "config"}
    request |= {key: decoded(logged.get(key)) for key in ("contents", "tools")}
    request |= {key: config[key] for key in _BESIDE_GENERATION if config.get(key)}
    if config:
        request["generationConfig"] = {key: config[key] for key in config.keys() - _BESIDE_GENERATION - _OF_THE_SDK}
    if isinstance(request["tools"], list):
        # A Python function is logged by its name alone.
        request["tools"] = [_as_group(tool) for tool in request["tools"] if isinstance(tool, dict)]
    conversation = GEMINI.parse(request)
    return conversation.with_messages(conversation.messages)


def _as_group(tool: Json) -> Json:
    """Tracers and `--tools` give tools one by one, in any provider's shape."""
    function = parse_tool(tool) if "name" in tool or "function" in tool else None
    return {"functionDeclarations": [GEMINI.define(function)]} if function else tool


def _gemini_reply(body: Json, read: Reply) -> Reply:
    """With the ids that its calls have in the next request."""
    if "candidates" in body:
        return GEMINI.parse_reply(body)
    calls = (derived_call(*call.key, is_local_id(call.id)) for call in read.message.calls)
    return read._replace(message=read.message._replace(calls=tuple(calls)))


def _parse(logged: Json) -> tuple[Conversation, str]:
    """The conversation, and the part of its prompt that lasts along a chain."""
    if _is_gemini(logged):
        return _parse_gemini(logged), ""
    request = {key: logged[key] for key in _SETTINGS if logged.get(key)}
    request |= {key: decoded(logged[key]) for key in (*_STRUCTURED, *_THINKING) if logged.get(key)}
    request.setdefault("tools", request.get("functions"))
    request["text"] = fields_of(request.get("text"))
    history = decoded(first_of(logged, "messages", "input", "contents"))
    if history is None and not logged.get("previous_response_id"):
        raise WireError('the request has no "messages" or "input"')
    if isinstance(history, str) and "messages" in logged:
        raise WireError('"messages" is text, not a list. Was it cut short when it was logged?')
    messages = listed(_as_messages(history), "messages")
    if messages and _repeats_system(messages[0], first_of(request, "instructions", "system")):
        messages = messages[1:]
    if format_of(logged | {"tools": None}) is RESPONSES or logged.get("previous_response_id") or _are_items(messages):
        request["input"] = list(chain.from_iterable(map(_as_items, messages)))
        conversation = RESPONSES.parse(request | {"previous_response_id": logged.get("previous_response_id")})
        lasting = "\n".join(filter(None, read_items(items_of(request))[0]))
    elif ANTHROPIC.chaining(logged):
        conversation = ANTHROPIC.parse(request | {"messages": messages, "thread": logged["thread"]})
        lasting = conversation.system
    else:
        conversation = _parse_messages(request | {"messages": messages})
        lasting = ""
    caveats = conversation.caveats.union(_field_caveats(logged))
    return replace(conversation.with_messages(conversation.messages), caveats=caveats), lasting


def _field_caveats(logged: Json) -> Iterator[str]:
    """A record's own keys may stand beside the request's. They do no harm here: they are as usual as the record."""
    fields = {key: decoded(value) for key, value in logged.items() if key not in _RECORD_KEYS}
    return field_caveats(ANTHROPIC.fields(fields))


def _repeats_system(message: Any, system: Any) -> bool:
    """Tracers show a provider's separate system prompt as a first message too."""
    if not system or not isinstance(message, dict) or message.get("role") not in ("system", "developer"):
        return False
    return text_of(chat_messages([message])[0].get("content")) == text_of(system)


def _as_items(item: Any) -> list[Json]:
    """Tracers retell a Responses request's items as chat messages."""
    if isinstance(item, dict) and "role" not in item and item.get("type") not in ("human", "ai", "constructor"):
        return [item]
    items: list[Json] = []
    for message in chat_messages([item]):
        if message["role"] == "tool":
            result = {"call_id": message.get("tool_call_id"), "output": message.get("content")}
            items.append({"type": "function_call_output", **result})
        else:
            items.append({"role": message["role"], "content": message.get("content")})
            calls = message.get("tool_calls") or ()
            for call in calls:
                items.append({"type": "function_call", "call_id": call.get("id") or "", **call["function"]})
    return items


def _parse_messages(request: Json) -> Conversation:
    native = (message.keys() == {"role", "content"} and message["role"] != "tool" for message in request["messages"])
    if "system" in request and "instructions" not in request and all(native):
        return ANTHROPIC.parse(request)
    # Gateways and tracers mix the providers' shapes, and chat form can hold them all.
    system = first_of(request, "system", "instructions")
    chat = [*([{"role": "system", "content": system}] if system else []), *chat_messages(request["messages"])]
    output = request["text"].get("format") or fields_of(request.get("output_config")).get("format")
    output = request.get("response_format") or output or request.get("output_format")
    conversation = CHAT.parse(request | {"messages": chat, "response_format": output})
    spoken = chat[len(chat) - len(conversation.messages) :]
    messages = []
    for message, raw in zip(conversation.messages, spoken, strict=True):
        messages.append(message._replace(flagged=True) if raw.get("is_error") else message)
    return conversation.with_messages(paired(messages, [raw.get("name") for raw in spoken]))


def _body(output: Any) -> Any:
    """A reply, with a stream collected into one. None if the stream was cut short."""
    body = decoded(output)
    if isinstance(body, str) and body.lstrip().startswith(("data:", "event:")):
        body = decode_stream(body.lstrip().encode() + b"\n")
    if not isinstance(body, list) or not body or not all(isinstance(event, dict) for event in body):
        return body
    if any("choices" in event for event in body):
        whole = CHAT.collect(body)
        return whole and whole | {key: body[-1].get(key) for key in ("id", "model")}
    if any("candidates" in event for event in body):
        return GEMINI.collect(body)
    kind = str(body[0].get("type"))
    if kind.startswith("response."):
        return RESPONSES.collect(body)
    if kind in ("message_start", "ping", "error"):
        return ANTHROPIC.collect(body)
    return body


def _reply(body: Any) -> Reply | None:
    if not body:
        return None
    if isinstance(body, list):
        if _are_items(body) or any(isinstance(item, dict) and item.get("type") == "message" for item in body):
            return RESPONSES.parse_reply({"output": body})
        whole = isinstance(body[0], dict) and not {"role", "lc"}.isdisjoint(body[0])
        return _reply(body[0] if whole else {"content": body})
    if not isinstance(body, dict):
        return Reply(Message("assistant", str(body)))
    if body.get("error") or body.get("status") in ("failed", "cancelled", "queued", "in_progress"):
        return None
    if "choices" in body:
        return _reply(body["choices"][0]["message"] if body["choices"] else None)
    if isinstance(body.get("output"), list):
        return RESPONSES.parse_reply(body)
    if body.get("type") == "message" and "stop_reason" in body:
        return ANTHROPIC.parse_reply(body)
    if body.get("candidates"):
        reply = _reply(body["candidates"][0].get("content"))
        return reply and reply._replace(usage=GEMINI.parse_reply(body).usage)
    if first_of(body, "promptFeedback", "prompt_feedback"):
        return None
    if {"role", "content", "parts", "tool_calls", "function_call", "lc"}.isdisjoint(body):
        # A structured answer that the tracer stored parsed.
        return Reply(Message("assistant", text_of(body)))
    message = chat_messages([body if "lc" in body else body | {"role": "assistant"}])[-1]
    return CHAT.parse_reply({"choices": [{"message": message}]})
