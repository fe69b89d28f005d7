"""Arguments as text, and the ways in which an agent respells a value before it passes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from jevharness.conversation import Json

LIST_MARK = "\x1f"
"""Opens and separates the items of a value that is a list."""
PATH_MARK = "\x1e"
"""Joins the names that lead to a field of a nested argument."""
AS_IT_IS = ""
SEPARATORS = (", ", ",", "|", ";", " ")
"""Of a list that is passed as one text."""

_SIGN = re.compile(r"[^\W_]")
_LETTERS_BEFORE = re.compile(r"^\D+(?=\d{2,}$)")
_OTHER = re.compile(r"[\W_]+")
CASES: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "title": str.title,
    "snake": lambda text: "_".join(text.lower().split()),
    "kebab": lambda text: "-".join(text.lower().split()),
    "plus": lambda text: "+".join(text.split()),
}


def spell(value: Any) -> str | None:
    """An argument as the text that a mention of it would have; None if no mention could supply it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        items = [None if isinstance(item, list) else spell(item) for item in value]
        return "".join(LIST_MARK + item for item in items if item) if items and all(items) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    # Beyond 2**53 a float no longer holds the digits that were written.
    return None if isinstance(value, float) and not abs(value) < 2**53 else str(value)


def fields(arguments: Json, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each parameter, with a nested object's fields as parameters of their own."""
    for name, argument in arguments.items():
        if isinstance(argument, dict) and argument and path.count(PATH_MARK) < 4:
            yield from fields(argument, path + name + PATH_MARK)
        else:
            yield path + name, argument


def nested(flat: Json) -> Json:
    """The inverse of `fields`."""
    arguments: Json = {}
    for path, argument in flat.items():
        *parents, name = path.split(PATH_MARK)
        node = arguments
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = argument
    return arguments


def essence(value: str) -> str:
    """What every spelling of a value shares."""
    return _OTHER.sub("", value).lower()


def number_in(code: str) -> str:
    """INV-1042 as 1042."""
    return _LETTERS_BEFORE.sub("", code)


def respell(value: str, spelling: str) -> str:
    kind, _, detail = spelling.partition(" ")
    if kind == "prefix":
        return value if value.startswith(detail) else detail + value
    if kind == "number":
        return number_in(value)
    if kind == "join":
        return detail.join(value.split(LIST_MARK)[1:])
    if kind == "form":
        signs = essence(value).upper() if "X" in detail else essence(value)
        parts = _SIGN.split(detail)
        return "".join(map("".join, zip(parts, [*signs, ""], strict=True))) if len(signs) + 1 == len(parts) else value
    return CASES[kind](value) if kind else value


def spellings(value: str, argument: str) -> list[str]:
    """Each way to turn a value into this argument. The prefix of a list makes a list of one item."""
    tried = [AS_IT_IS, *CASES]
    if not argument[:1].isalnum():
        tried.append(f"prefix {argument[:1]}")
    if argument.isdigit():
        tried.append("number")
    if len(argument) <= 40 and any(map(str.isdigit, argument)):
        tried.append(f"form {_SIGN.sub('x' if argument.islower() else 'X', argument)}")
    return [spelling for spelling in tried if respell(value, spelling) == argument]
