"""Tool results as data: JSON, YAML, XML, tables or Python's reprs, alone, inside one another or amid prose."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.main import CParser  # type: ignore[attr-defined]

from jevharness.text.markup import MAX_DEPTH, Repeated, parse_repr, parse_table, parse_xml

MAX_YAML = 32_000
NESTING_COST = 6
"""Levels of depth that a document inside a string counts for, which bounds how often a text is parsed."""

MAX_FALSE_STARTS = 20
"""Of JSON amid prose. Each can cost a pass over the rest of the text."""

_MCP_FIELDS = {"content", "isError", "is_error", "structuredContent", "_meta", "meta"}
_LOOKS_LIKE_REPR = re.compile(r"""[\[{(]|b['"]|[A-Z]\w*\(|\w+=""")
_OPENS_JSON = re.compile(r'\[\s*\{\s*"|[\[{]\s*"')
_LOOKS_LIKE_YAML = re.compile(r"[\[{]|- |[\w.-]{1,40}:\s")
# The parser written in C takes a bare word's own colon or question mark, as in [12:30], for syntax. They are hidden
# from it behind two of the code points that Unicode keeps for such use.
_INNER_COLON = re.compile(r""":(?<=[^\s'"\]}]:)(?=[^\s,\[\]{}])""")
_INNER_QUESTION_MARK = re.compile(r"\?(?<=[^\s,\[{]\?)")
_COLON = "\ufdd0"
_QUESTION_MARK = "\ufdd1"


def parse_document(text: str, depth: int = 0) -> Any:
    """The structure in a tool result, or the text itself if it has none. Documents inside its strings are read too."""
    document = _parse(text.strip())
    if document is None or document == text:
        return None if text.strip() == "null" else text
    return _without_envelope(_unnested(document, depth))


def _parse(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    if text.startswith("<") and (document := parse_xml(text)) is not None:
        return document
    if _LOOKS_LIKE_REPR.match(text) and (document := parse_repr(text)) is not None:
        return document
    if len(text) <= MAX_YAML and _LOOKS_LIKE_YAML.match(text):
        with suppress(YAMLError, UnicodeError):
            return _parse_yaml(text)
    if "\n" in text and (document := parse_table(text)) is not None:
        return document
    return _json_amid_prose(text)


def _json_amid_prose(text: str) -> Any:
    """Each document gets a field of its own, so that one which is planted in the prose cannot pass for the tool's."""
    documents = []
    prose = []
    end = 0
    false_starts = 0
    for opening in _OPENS_JSON.finditer(text):
        if false_starts > MAX_FALSE_STARTS:
            return None
        if opening.start() < end:
            continue
        try:
            _, document_end = json.JSONDecoder().raw_decode(text, opening.start())
            # Only the standard library finds a document's end, but it lets broken characters through.
            documents.append(orjson.loads(text[opening.start() : document_end]))
        except (ValueError, RecursionError):
            false_starts += 1
            continue
        prose.append(text[end : opening.start()].strip())
        end = document_end
    if not documents:
        return None
    around = "\n".join(filter(None, [*prose, text[end:].strip()]))
    if not around:
        return Repeated(documents)
    return {"text": around} | {f"data{number}": document for number, document in enumerate(documents)}


def _unnested(node: Any, depth: int) -> Any:
    if type(node) is str:
        is_document = len(node) > 1 and (node[0] in '{[<"' or "\n" in node)
        inner = parse_document(node, depth + NESTING_COST) if is_document and depth < MAX_DEPTH else node
        return inner if isinstance(inner, dict | list) or node[:1] == '"' else node
    if depth < MAX_DEPTH and isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            if isinstance(node[key], str | dict | list):
                node[key] = _unnested(node[key], depth + 1)
    return node


def _without_envelope(document: Any) -> Any:
    """What MCP's text blocks hold. A failure stays as it is, so that it looks like no success."""
    is_envelope = isinstance(document, dict) and "content" in document and document.keys() <= _MCP_FIELDS
    if is_envelope and (document.get("isError") or document.get("is_error")):
        return document
    blocks = document["content"] if is_envelope else document
    if not isinstance(blocks, list) or not blocks or not all(map(_is_text_block, blocks)):
        return document
    contents = [block["text"] for block in blocks]
    return contents[0] if len(contents) == 1 else contents


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and "text" in block and len(block) <= 4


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
