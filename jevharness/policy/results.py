"""A tool's result as the checks see it: its traits, and the values at each path."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import Any

import regex

from jevharness.conversation import Message
from jevharness.deciders.learned.reading import MAX_RESULT, keys_are_data
from jevharness.policy.forms import Traits, traits_of
from jevharness.text.documents import parse_document
from jevharness.text.markup import MAX_DEPTH, Repeated
from jevharness.text.words import letters_of, normalised, split_words

MAX_NODES = 6000
MAX_DESCRIBED = 300
"""Of the nodes nearest the top, where a status stands."""
MAX_CHARACTERS = 600
"""Of a text's opening and of its end, which say how the call went."""
MAX_VALUE = 400

_MARK = regex.compile(r"[\p{P}\p{S}]")


class ToolResult:
    def __init__(self, text: str, flagged: bool) -> None:
        self._flagged = flagged
        self.nodes = _nodes(parse_document(text) if len(text) <= MAX_RESULT else _ends(text))

    @cached_property
    def traits(self) -> Traits:
        traits = traits_of("marked as an error", [self._flagged])
        for path, node in self.nodes[:MAX_DESCRIBED]:
            if isinstance(node, dict):
                traits |= _traits_at(path, type=["object"], field=() if keys_are_data(node) else node)
            elif isinstance(node, list):
                traits |= _traits_at(path, type=["list" if node else "empty list"])
            elif not path.endswith("*key"):
                traits |= _leaf_traits(path, type(node).__name__, _ends(str(node)))
        return traits

    @cached_property
    def letters(self) -> str:
        return letters_of(" ".join(str(node) for _, node in self.nodes if not isinstance(node, dict | list)))

    @cached_property
    def paths(self) -> dict[str, set[str]]:
        """Where each value stands, by its letters."""
        paths = defaultdict(set)
        for path, node in self.nodes:
            if isinstance(node, str | int | float) and len(value := str(node)) <= MAX_VALUE:
                paths[_letters(value)].add(path)
        return dict(paths)

    @cached_property
    def prose(self) -> list[tuple[str, str]]:
        """The texts that may have a value inside them, with their paths."""
        texts = ((path, node) for path, node in self.nodes if isinstance(node, str))
        return [(path, normalised(text)) for path, text in texts if not (text.isascii() and text.isalnum())]

    def count(self, path: str) -> int:
        return len({node for at, node in self.nodes if at == path and not isinstance(node, dict | list)})


_letters = lru_cache(maxsize=16384)(letters_of)
_short_result = lru_cache(maxsize=4096)(ToolResult)
_long_result = lru_cache(maxsize=64)(ToolResult)


def read_result(message: Message) -> ToolResult:
    """Each is read once, though every request repeats the history."""
    read = _short_result if len(message.text) < 8000 else _long_result
    return read(message.text, message.flagged)


def _nodes(document: Any) -> list[tuple[str, Any]]:
    """Breadth first, so that a long list cannot push a status out."""
    nodes: list[tuple[str, Any]] = []
    waiting = deque([("", document, 0)])
    while waiting:
        path, node, depth = waiting.popleft()
        nodes.append((path, node))
        room = MAX_NODES - len(nodes) - len(waiting) if depth < MAX_DEPTH else 0
        children = islice(_children(path, node), max(0, room))
        waiting.extend((at, child, depth + 1) for at, child in children)
    return nodes


def _children(path: str, node: Any) -> list[tuple[str, Any]]:
    if isinstance(node, list):
        return [(path if type(node) is Repeated else f"{path}[]", item) for item in node]
    if not isinstance(node, dict):
        return []
    if keys_are_data(node):
        return [child for key, item in node.items() for child in ((f"{path}.*key", key), (f"{path}.*", item))]
    return [
        (f"{path}.{key}", item) for key, held in node.items() for item in (held if type(held) is Repeated else [held])
    ]


def _ends(text: str) -> str:
    if len(text) <= 2 * MAX_CHARACTERS:
        return text
    return f"{text[:MAX_CHARACTERS]} {text[-MAX_CHARACTERS:]}"


def _sign(number: str) -> str:
    return "zero" if number in ("0", "0.0") else "negative" if number.startswith("-") else "positive"


def _traits_at(path: str, **aspects: Iterable[object]) -> dict[int, int]:
    is_item = "[]" in path or ".*" in path
    traits: dict[int, int] = {}
    for aspect, values in aspects.items():
        traits |= traits_of(f"{path} {aspect}", values, mostly_data=is_item)
    return traits


def _outline(path: str, **aspects: object) -> dict[int, int]:
    """What tells a refusal from a success when both hold names or numbers that vary."""
    traits: dict[int, int] = {}
    for aspect, value in aspects.items():
        traits |= traits_of(f"{path} {aspect}", [value], mostly_data=True)
    return traits


def _number_traits(path: str, number: str) -> dict[int, int]:
    traits = _traits_at(path, type=["number"], value=[number], sign=[_sign(number)])
    if number.startswith("0."):
        # A fraction may be a score, which decides as a status does.
        traits |= _outline(path, third=int(3 * float(number)))
    return traits


@lru_cache(maxsize=8192)
def _leaf_traits(path: str, kind: str, value: str) -> dict[int, int]:
    if kind in ("int", "float"):
        return _number_traits(path, value)
    traits = _traits_at(path, type=[kind if value else "empty text"], value=[value])
    if kind != "str":
        return traits
    words = split_words(normalised(value))
    plain = [word if word.isalpha() else "9" for word in words]
    is_phrase = " " in value.strip() or not value.isascii()
    # A result that is a bare id has nothing but its digits to tell it from a refusal in one word.
    is_bare_id = not path and "9" in plain
    traits |= _traits_at(path, shape=["phrase" if is_phrase else "id" if is_bare_id else "word"])
    cases = sorted({(word.islower(), word.istitle(), word.isupper()) for word in plain})
    traits |= _outline(path, marks="".join(_MARK.findall(value)), length=len(words), cases=cases)
    if not is_phrase:
        return traits | _traits_at(path, part=(word for word in words if word.isalpha()))
    # Names and numbers are apart from the other words, since they vary in a message that is otherwise fixed.
    return traits | _traits_at(
        path,
        word=(word for word in plain if not word[0].isupper()),
        name=(word for word in plain if word[0].isupper()),
        number=(word for word in words if word.isdigit()),
        pair=pairwise(["^", *plain, "$"]),
    )
