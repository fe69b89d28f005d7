"""Messages as frameworks and tracing conventions spell them, put back into OpenAI chat form."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.formats.format import plain
from jevharness.formats.gemini import call_in, is_local_part, result_text
from jevharness.importers.source import decoded, first_of

_CHAT_ROLES = frozenset({"system", "developer", "user", "assistant", "tool"})
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool", "toolresult": "tool"}
_NOT_CHAT = frozenset({"parts", "additional_kwargs", "function_call", "status"})
_CALLS = frozenset({"tool_use", "tool_call", "tool-call", "toolCall", "function_call"})
_RESULTS = frozenset({"tool_result", "tool-result", "tool_call_response"})
_THOUGHTS = frozenset({"thinking", "redacted_thinking", "reasoning"})
_CALL_ID = ("tool_call_id", "toolCallId", "tool_use_id", "call_id")


def chat_messages(messages: Iterable[Any]) -> list[Json]:
    """A result keeps its tool's `name`, and `is_error` if it was marked as one."""
    chat = []
    for message in messages:
        if _is_chat(message):
            chat.append(message)
        else:
            chat += _translated(_opened(message))
    return chat


def _is_chat(message: Any) -> bool:
    if type(message) is not dict or message.get("role") not in _CHAT_ROLES or not _NOT_CHAT.isdisjoint(message):
        return False
    calls = message.get("tool_calls")
    if calls and not (type(calls) is list and all("function" in call for call in calls)):
        return False
    return isinstance(message.get("content"), str | None)


def _opened(message: Any) -> Json:
    """LangChain's three ways to serialise a message, as a plain one with a role."""
    if isinstance(message, list) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    fields = plain(message)
    if "lc" in fields and "kwargs" in fields:
        return {"type": fields["id"][-1], **fields["kwargs"]}
    if "role" not in fields and isinstance(fields.get("data"), dict):
        return {"type": fields.get("type"), **fields["data"]}
    return fields


def _translated(message: Json) -> Iterator[Json]:
    role = str(message.get("role") or message.get("type") or "").lower().removesuffix("chunk").removesuffix("message")
    if not role:
        raise WireError('a message has no "role"')
    role = _ROLES.get(role, role)
    content = first_of(message, "parts", "content")
    blocks = [_block(block) for block in content] if isinstance(content, list) else []
    results = [block for block in blocks if block.get("type") in _RESULTS]
    for block in results:
        yield _result(block, first_of(block, "response", "result", "output", "content"))
    said = [block for block in blocks if block.get("type") not in _CALLS | _RESULTS | _THOUGHTS]
    if role == "tool":
        if not results:
            yield _result(message | {"id": None}, said if "parts" in message else content)
    elif role == "assistant":
        extra = message.get("additional_kwargs") or {}
        calls = decoded(message.get("tool_calls")) or extra.get("tool_calls")
        legacy = message.get("function_call") or extra.get("function_call")
        if legacy and not calls:
            calls = [legacy]
        calls = calls or [block for block in blocks if block.get("type") in _CALLS]
        if blocks:
            text = [block for block in said if "text" in block or "refusal" in block]
        else:
            text = content
        yield {"role": role, "content": text, "tool_calls": [*map(_call, calls)]}
    elif said or not results:
        yield {"role": role, "content": said if blocks else content}


def _block(block: Any) -> Json:
    if not isinstance(block, dict):
        return {"type": "text", "text": str(block)}
    if call := first_of(block, "function_call", "functionCall"):
        # Where its id was dropped, only a local call's signature shows whose it is.
        local = call_in(block) if is_local_part(block) and not call.get("id") else None
        return {**call, "type": "tool_call"} | ({"id": local.id} if local else {})
    if result := first_of(block, "function_response", "functionResponse"):
        return {**result, "type": "tool_result", "response": result_text(result.get("response"))}
    if block.get("thought") is True:
        return {"type": "thinking"}
    if block.get("type") == "text" and "text" not in block:
        return {"type": "text", "text": block.get("content") or ""}
    return block


def _call(call: Json) -> Json:
    inner = call.get("function") or call.get("custom") or call
    arguments = first_of(inner, "arguments", "args", "input")
    function = {"name": first_of(inner, "name", "toolName"), "arguments": arguments}
    return {"id": first_of(call, *_CALL_ID, "id"), "function": function}


def _result(result: Json, content: Any) -> Json:
    if result.get("type") == "tool-result" and isinstance(content, dict) and content.keys() == {"type", "value"}:
        content = content["value"]
    if isinstance(content, list) and not (content and all(map(_is_content_block, content))):
        # A tool returned a list, which its framework sent as JSON.
        content = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    return {
        "role": "tool",
        "content": content,
        "tool_call_id": first_of(result, *_CALL_ID, "id"),
        "name": first_of(result, "name", "toolName"),
        "is_error": first_of(result, "is_error", "isError") or result.get("status") == "error",
    }


def _is_content_block(item: Any) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "image_url", "document", "file", "tool_reference")
    return isinstance(item, dict) and item.get("type") in kinds
