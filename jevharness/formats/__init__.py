"""Providers' JSON, parsed once into our own types, and local replies rendered back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jevharness.formats.anthropic import ANTHROPIC
from jevharness.formats.chat import CHAT
from jevharness.formats.format import Format, FormatName, plain
from jevharness.formats.responses import RESPONSES

__all__ = ["ANTHROPIC", "CHAT", "FORMATS", "RESPONSES", "Format", "FormatName", "format_at", "format_of"]

FORMATS: dict[str, Format] = {format.name: format for format in (CHAT, RESPONSES, ANTHROPIC)}


def format_at(path: str) -> Format | None:
    """The format of the endpoint that a URL or path names."""
    path = "/" + path.partition("?")[0].strip("/")
    return next((format for format in FORMATS.values() if path.endswith(format.path)), None)


def format_of(request: Mapping[str, Any]) -> Format:
    """The format that a request's shape shows. Plain text messages read the same as chat and as Anthropic's."""
    if "messages" not in request and not {"input", "previous_response_id"}.isdisjoint(request):
        return RESPONSES
    tools = request.get("tools")
    first_tool = plain(tools[0]) if isinstance(tools, list | tuple) and tools else {}
    if "function" in first_tool:
        return CHAT
    if "input_schema" in first_tool or "system" in request:
        return ANTHROPIC
    messages = request.get("messages")
    if isinstance(messages, list | tuple) and any(map(_has_tool_blocks, messages)):
        return ANTHROPIC
    return CHAT


def _has_tool_blocks(message: Any) -> bool:
    content = plain(message).get("content")
    if not isinstance(content, list):
        return False
    blocks = (plain(block) for block in content if not isinstance(block, str))
    return any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
