"""Values that the agent takes from a recurring place in its prompt.

The model holds only a hash of the place and the value together. So it has none of the prompt's text, and the value can
be passed only in a conversation whose own prompt holds it there.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson
import regex

from jevharness.deciders.learned.spellings import AS_IT_IS, CASES, respell
from jevharness.text.words import LETTER, UNSPACED, normalised

MARK = "@"
MAX_WORDS = 12
MIN_PART = 4
"""Letters of a value, if only part of it stands in the prompt."""
MAX_ANCHORS = 5

_WORD = regex.compile(rf"(?V1){LETTER}+|[{UNSPACED}]")


class Anchor(NamedTuple):
    words: int
    place: str
    spelling: str
    prefix: str
    suffix: str
    is_number: bool

    @property
    def key(self) -> str:
        return MARK + orjson.dumps(tuple(self)).decode()

    @classmethod
    def of(cls, key: str) -> Anchor:
        return cls(*orjson.loads(key.removeprefix(MARK)))


def _place(before: str, text: str, after: str) -> str:
    return blake2b(f"{before}|{text}|{after}".casefold().encode(errors="replace"), digest_size=4).hexdigest()


@lru_cache(maxsize=8192)
def _spans(line: str, words: int) -> dict[str, str]:
    """Each run of this many words, by its place."""
    found = list(_WORD.finditer(line))
    padded = ["", *(word[0] for word in found), ""]
    spans = {}
    for start in range(len(found) - words + 1):
        text = line[found[start].start() : found[start + words - 1].end()]
        spans[_place(padded[start], text, padded[start + words + 1])] = text
    return spans


@lru_cache(maxsize=4096)
def anchors_of(value: str, is_number: bool, prompt: str) -> tuple[Anchor, ...]:
    """Of the longest part of the value that the prompt holds."""
    found = list(_WORD.finditer(value))[:MAX_WORDS]
    text = normalised(prompt)
    lowered = text.casefold()
    for words in range(len(found), 0, -1):
        for start in range(len(found) - words + 1):
            begins = found[start].start()
            ends = found[start + words - 1].end()
            part = value[begins:ends]
            if (words == len(found) or len(part) >= MIN_PART) and part.casefold() in lowered:
                places = list(_places_of(part, words, text))[:MAX_ANCHORS]
                if places:
                    return tuple(Anchor(words, *place, value[:begins], value[ends:], is_number) for place in places)
    return ()


def _places_of(part: str, words: int, prompt: str) -> Iterator[tuple[str, str]]:
    wanted = part.casefold()
    for line in (line for line in prompt.splitlines() if wanted in line.casefold()):
        for place, text in _spans(line, words).items():
            if text.casefold() == wanted:
                spellings = (spelling for spelling in (AS_IT_IS, *CASES) if respell(text, spelling) == part)
                yield from ((place, spelling) for spelling in list(spellings)[:1])


@lru_cache(maxsize=4096)
def resolve(key: str, prompt: str) -> Any:
    """The value at an anchor, or None if this prompt lacks it."""
    anchor = Anchor.of(key)
    for line in normalised(prompt).splitlines():
        if text := _spans(line, anchor.words).get(anchor.place):
            value = anchor.prefix + respell(text, anchor.spelling) + anchor.suffix
            return orjson.loads(value) if anchor.is_number else value
    return None
