"""Providers' JSON, parsed once into our own types, and local replies rendered back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jevharness.formats.anthropic import ANTHROPIC
from jevharness.formats.chat import CHAT
from jevharness.formats.format import Format, FormatName, plain
from jevharness.formats.responses import RESPONSES

__all__ = ["ANTHROPIC", "CHAT", "FORMATS", "RESPONSES", "Format", "FormatName", "format_at", "format_of"]

FORMATS: dict[str, Format] = {each.name: each for each in (CHAT, RESPONSES, ANTHROPIC)}


def format_at(path: str) -> Format | None:
    """The format of the endpoint that a URL or path names."""
    path = "/" + path.partition("?")[0].strip("/")
    return next((each for each in FORMATS.values() if path.endswith(each.path)), None)


def format_of(request: Mapping[str, Any]) -> Format:
    """The format that a request's shape shows. Plain text messages read the same as chat and as Anthropic's."""
    if "messages" not in request and not {"input", "previous_response_id"}.isdisjoint(request):
        return RESPONSES
    if isinstance(tools := request.get("tools"), list | tuple) and tools:
        first = plain(tools[0])
        if "function" in first or "input_schema" in first:
            return CHAT if "function" in first else ANTHROPIC
    if "system" in request:
        return ANTHROPIC
    messages = request.get("messages")
    for message in map(plain, messages if isinstance(messages, list | tuple) else ()):
        content = message.get("content")
        blocks = (plain(block) for block in content if not isinstance(block, str)) if isinstance(content, list) else ()
        if any(block.get("type") in ("tool_use", "tool_result") for block in blocks):
            return ANTHROPIC
    return CHAT
