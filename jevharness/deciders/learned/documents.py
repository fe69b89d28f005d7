"""Tool results as data: JSON, YAML or Python literals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import orjson
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.main import CParser  # type: ignore[attr-defined]

MAX_DEPTH = 16
MAX_YAML = 32_000

_LOOKS_LIKE_YAML = re.compile(r"[\[{]|- |[\w.-]{1,40}:\s")
# The parser written in C takes a bare word's own colon or question mark, as in [12:30], for syntax. They are hidden
# from it behind two of the code points that Unicode keeps for such use.
_INNER_COLON = re.compile(r""":(?<=[^\s'"\]}]:)(?=[^\s,\[\]{}])""")
_INNER_QUESTION_MARK = re.compile(r"\?(?<=[^\s,\[{]\?)")
_COLON = "\ufdd0"
_QUESTION_MARK = "\ufdd1"


def parse_document(text: str) -> Any:
    """The structure in a tool result, or the text itself if it has none."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    if len(text) <= MAX_YAML and _LOOKS_LIKE_YAML.match(text):
        try:
            return _parse_yaml(text)
        except (YAMLError, UnicodeError):
            pass
    return text


def _parse_yaml(text: str) -> Any:
    """Built from events, because the text is untrusted: loading it would expand aliases and recurse without limit."""
    stack: list[list[Any]] = [[]]
    for event in _events(_INNER_QUESTION_MARK.sub(_QUESTION_MARK, _INNER_COLON.sub(_COLON, text))):
        if isinstance(event, events.CollectionStartEvent):
            stack.append([])
            if len(stack) > MAX_DEPTH:
                return text
        elif isinstance(event, events.MappingEndEvent):
            items = stack.pop()
            stack[-1].append(dict(zip(map(str, items[::2]), items[1::2], strict=True)))
        elif isinstance(event, events.SequenceEndEvent):
            items = stack.pop()
            stack[-1].append(items)
        elif isinstance(event, events.ScalarEvent):
            stack[-1].append(event.value.replace(_COLON, ":").replace(_QUESTION_MARK, "?"))
        elif isinstance(event, events.AliasEvent):
            stack[-1].append(None)
    return stack[0][0] if stack[0] else text


def _events(text: str) -> Iterator[Any]:
    # The parser written in C exists only for CPython. `YAML.parse` would use it too, but sets up much else first.
    if CParser is None:
        yield from YAML(typ="base").parse(text)
    else:
        yield from iter(CParser(text).get_event, None)
