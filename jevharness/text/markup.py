"""XML, tables and Python's reprs as plain data. Each reader gives None for a text that is not in its format."""

from __future__ import annotations

import ast
import csv
import re
from typing import Any
from xml.etree import ElementTree

MAX_DEPTH = 16
MAX_HEADING = 30

_RULE = re.compile(r"[\s|:+=-]*")
_HEADING = re.compile(r"[^\W\d][\w.#/()-]*(?: [\w.#/()-]+){0,2}")
_PROLOG = re.compile(r"^(?:<[?!][^<>]*>\s*)+")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_FIELD = re.compile(r"\w+=")
_NOT_PYTHON = re.compile(rf"(?P<kept>{_QUOTED})|<[\w.]+: (?P<member>{_QUOTED}|\d+)>|(?<!,) (?=\w+=)")
"""Outside strings: an enum's member, and the space between the fields of a pydantic model."""
# Python warns on the host's terminal about these, in any text that it parses.
_WARNS = re.compile(r"""\\[^\\'"ntrx0]""")


class Repeated(list[Any]):
    """Elements with one tag, or lines of JSON. They stand at the same path as a single one would."""


def parse_xml(text: str) -> Any:
    if "<!ENTITY" in text:
        return None
    try:
        root = ElementTree.fromstring(f"<root>{_BARE_AMPERSAND.sub('&amp;', _PROLOG.sub('', text))}</root>")
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    is_one_element = len(root) == 1 and not _own_text(root)
    return _element(root[0] if is_one_element else root, 0)


def _own_text(element: ElementTree.Element) -> str:
    return " ".join(filter(None, [element.text, *(child.tail for child in element)])).strip()


def _element(element: ElementTree.Element, depth: int) -> Any:
    text = _own_text(element)
    if depth > MAX_DEPTH or (not len(element) and not element.attrib):
        return text
    children: dict[str, Repeated] = {}
    for child in element:
        children.setdefault(child.tag.rpartition("}")[2], Repeated()).append(_element(child, depth + 1))
    record: dict[str, Any] = {**element.attrib, **({"#text": text} if text else {})}
    return record | {tag: items if len(items) > 1 else items[0] for tag, items in children.items()}


def parse_table(text: str) -> Any:
    """With bars, tabs or commas. The lines round a table are kept as its text."""
    lines = text.splitlines()
    piped = [line for line in lines if "|" in line and not _RULE.fullmatch(line)]
    if rows := _records([line.strip().strip("|").split("|") for line in piped]):
        others = [line for line in lines if "|" not in line and not _RULE.fullmatch(line)]
        return {"text": "\n".join(others), "rows": rows} if others else rows
    delimiter = "\t" if "\t" in lines[0] else ","
    if delimiter == "," and ", " in lines[0]:
        return None
    try:
        return _records([row for row in csv.reader(lines, delimiter=delimiter) if row])
    except csv.Error:
        return None


def _records(rows: list[list[str]]) -> list[dict[str, str]] | None:
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return None
    headings = [cell.strip() for cell in rows[0]]
    if not all(len(heading) <= MAX_HEADING and _HEADING.fullmatch(heading) for heading in filter(None, headings)):
        return None
    return [dict(zip(headings, map(str.strip, row), strict=True)) for row in rows[1:]]


def parse_repr(text: str) -> Any:
    """Nothing is evaluated: a call such as Order(id=7) is read as a record."""
    if _WARNS.search(text.replace("\\\\", "")) or re.search(r"\d(?:if|in|is|or|and|not|else|for)", _unquoted(text)):
        return None
    text = _NOT_PYTHON.sub(lambda found: found["kept"] or found["member"] or ", ", text)
    if _FIELD.match(text):
        text = f"Record({text})"
    try:
        return _literal(ast.parse(text, mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _unquoted(text: str) -> str:
    return re.sub(_QUOTED, "", text)


def _literal(node: ast.expr | None, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError("too deep")
    match node:
        case ast.Constant(value=bytes(value)):
            return value.decode(errors="replace")
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Attribute(attr=name):
            return name
        case ast.Name(id="nan" | "inf" | "NaT"):
            return None
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {str(_literal(key, depth + 1)): _literal(value, depth + 1) for key, value in pairs}
        case ast.Tuple(elts=items) if depth:
            # A row of a query's result, whose columns differ.
            return {f"_{column}": _literal(item, depth + 1) for column, item in enumerate(items)}
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_literal(item, depth + 1) for item in items]
        case ast.Call(args=[only], keywords=[]):
            return _literal(only, depth + 1)
        case ast.Call(args=positional, keywords=named):
            record = {f"_{column}": _literal(item, depth + 1) for column, item in enumerate(positional)}
            return record | {str(field.arg): _literal(field.value, depth + 1) for field in named}
    raise ValueError("not data")
