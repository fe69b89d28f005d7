"""Providers' JSON, parsed once into our own types, and local replies rendered back."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from jevharness.formats.anthropic import ANTHROPIC
from jevharness.formats.chat import CHAT
from jevharness.formats.format import Format, FormatName, plain
from jevharness.formats.gemini import GEMINI
from jevharness.formats.responses import RESPONSES

__all__ = [
    "ANTHROPIC",
    "CHAT",
    "FORMATS",
    "GEMINI",
    "RESPONSES",
    "Format",
    "FormatName",
    "format_at",
    "format_of",
    "takes_history",
    "uncovered_at",
]

FORMATS: dict[str, Format] = {format.name: format for format in (CHAT, RESPONSES, ANTHROPIC, GEMINI)}
_UNCOVERED = {
    r"/batches|:batchGenerateContent": "The Batch API",
    r"/threads(?:/[^/]+)?/runs": "The Assistants API",
    r"/sessions(?:/[^/]+/events)?": "A session that the provider hosts",
    r"(?<!/chat)/completions|/v1/complete": "The text completions API",
    r"/interactions": "The Interactions API",
    r"/converse(?:-stream)?|/invoke(?:-with-response-stream)?": "Bedrock's own endpoint",
    r":rawPredict|:streamRawPredict": "Vertex's rawPredict",
    r":streamGenerateContent": "streamGenerateContent without alt=sse",
}
"""How the paths end at which an agent can reach an LLM in no format of ours."""


def format_at(path: str) -> Format | None:
    """The format of the endpoint that a URL or path names."""
    path = _bare(path)
    return next((format for format in FORMATS.values() if format.endpoint_in(path)), None)


def takes_history(path: str) -> bool:
    """Whether a URL or path names one of the other endpoints that take a history."""
    return any(_bare(path).endswith(format.history_paths) for format in FORMATS.values())


def uncovered_at(path: str) -> str | None:
    """For a request that is passed on unread: the name of its API, if that is one for reaching an LLM."""
    path = _bare(path)
    return next((name for ending, name in _UNCOVERED.items() if re.search(f"(?:{ending})$", path)), None)


def _bare(path: str) -> str:
    return "/" + path.partition("?")[0].strip("/")


def format_of(request: Mapping[str, Any]) -> Format:
    """The format that a request's shape shows. Plain text messages read the same as chat and as Anthropic's."""
    if "messages" not in request and not {"input", "previous_response_id"}.isdisjoint(request):
        return RESPONSES
    if "messages" not in request and "contents" in request:
        return GEMINI
    tools = request.get("tools")
    first_tool = plain(tools[0]) if isinstance(tools, list | tuple) and tools else {}
    if "function" in first_tool:
        return CHAT
    if "input_schema" in first_tool or "system" in request or "thread" in request:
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
