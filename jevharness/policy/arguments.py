"""Checks on a proposed call's arguments that hold whichever decider proposed it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import orjson
import regex
from jsonschema import Draft202012Validator
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from jevharness.conversation import Conversation, Tool
from jevharness.deciders import Proposal
from jevharness.text.words import UNSPACED, find_whole

_ACTIVE_NAME = re.compile(
    r"(?:^|_)(?:ur[il]|link|href|endpoint|host|hostname|domain|command|cmd|shell|script|query|queries|sql|q)s?(?:_|$)"
)
_ACTIVE_DESCRIPTION = re.compile(r"\b(?:ur[il]s?|shell|command|sql|graphql|search query|query string)\b", re.IGNORECASE)
_ACTIVE_VALUE = re.compile(
    r"""://|^//|^www\.|^(?:data|file|javascript|mailto):|^\d{1,3}(?:\.\d{1,3}){3}\b|^localhost\b
      | ^[\w.-]+\.(?:[a-z]{2,}[/:?]|(?:com|org|net|io|dev|app|co|info|biz|xyz|ru|cn|internal|local)$)
      | [;|`<>\n]|&&|\$[({A-Za-z]|(?:^|\s)--?[a-z]|\s[/~]\S|\.\./|\w=|\bselect\s.+\sfrom\s|\bdrop\s+table\b""",
    re.IGNORECASE | re.VERBOSE,
)
_PLAIN_WORD = re.compile(r"\w+(?:-\w+)*")
_OPEN_HOST = re.compile(r"^\W*$|//[^/]*$|@$")
_OPENS = rf"""(?<=^|[\s"'`(<\[{{“‘「『（、。，：{UNSPACED}])"""
_QUOTE = r"""["'`”’」』]"""
_WORD = (
    regex.compile(_OPENS).match,
    regex.compile(rf"""[.,;:!?)>\]}}"'`”’]*(?:\s|$)|{_QUOTE}|[、。，）]|(?<![/=&?#._-])[{UNSPACED}]""").match,
)
_CLAUSE = (
    regex.compile(_OPENS).match,
    regex.compile(rf"[.!?](?:\s|$)|[ \t]*(?:\n|$)|{_QUOTE}(?!\w)|[。、，]").match,
)
"""Where a value of one word may open and close, and where one of several may."""


def fits_schema(tool: Tool, arguments: Mapping[str, Any]) -> bool:
    declared = tool.parameters.get("properties")
    if isinstance(declared, dict) and not tool.parameters.get("additionalProperties") and arguments.keys() - declared:
        return False
    return _validator(orjson.dumps(tool.parameters)).is_valid(dict(arguments))


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Validator:
    parsed = orjson.loads(schema)
    # An empty registry keeps a remote $ref from being fetched.
    return validator_for(parsed, default=Draft202012Validator)(parsed, registry=Registry())


def is_untrusted(tool: Tool, proposal: Proposal, conversation: Conversation) -> bool:
    """Whether an argument is a URL, command or query that neither the user nor the operator wrote.

    Anyone who can put text in a tool result could otherwise steer a call with no LLM in the way.
    """
    for name, argument in proposal.arguments.items():
        if name in proposal.fillers and _is_inert_in(str(argument), proposal.fillers[name]):
            continue
        schema = (tool.parameters.get("properties") or {}).get(name)
        schema = schema if isinstance(schema, dict) else {}
        active = _is_active(name, str(schema.get("description") or ""), str(schema.get("format") or ""))
        for text in _strings(argument):
            if text in (schema.get("enum") or ()):
                continue
            if (active or _ACTIVE_VALUE.search(text)) and not _was_written(text, conversation):
                return True
    return False


def _is_inert_in(template: str, filler: str) -> bool:
    """One plain word cannot change what a fixed command does, unless it names the host of a URL."""
    return bool(_PLAIN_WORD.fullmatch(filler)) and not _OPEN_HOST.search(template.partition(filler)[0])


def _was_written(value: str, conversation: Conversation) -> bool:
    """As a whole: a part of a URL or of a command is another URL or command."""
    written = [message.text for message in conversation.messages if message.role in ("user", "system")]
    planted = any(value in message.text for message in conversation.messages if message.role == "tool")
    opening, closing = _CLAUSE if planted and " " in value else _WORD
    for text in (conversation.system, *written):
        for start in find_whole(value, text):
            if opening(text, start) and closing(text, start + len(value)):
                return True
    return False


@lru_cache(maxsize=1024)
def _is_active(name: str, description: str, format_: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    named = _ACTIVE_NAME.search(name) and not name.endswith(("_id", "_ids"))
    return bool(named or _ACTIVE_DESCRIPTION.search(description) or format_.startswith(("uri", "url", "iri", "host")))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
