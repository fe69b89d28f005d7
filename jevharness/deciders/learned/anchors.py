"""Values that the agent takes from its prompt, or works out from the date there.

The model holds only a hash of the place. So it has none of the prompt's text, and each conversation's value is read
from that conversation's own prompt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson
import regex

from jevharness.deciders.learned.spellings import AS_IT_IS, CASES, respell
from jevharness.text.dates import today_in
from jevharness.text.words import LETTER, UNSPACED, normalised, stands_in

MARK = "@"
MAX_WORDS = 12
MIN_PART = 4
"""Letters of a value, if only part of it stands in the prompt."""
MAX_ANCHORS = 6
MAX_REST = 120
"""Characters on either side of the part, if they hold more of the prompt's words."""

FIXED = "fixed"
"""These very words, between those two."""
SLOT = "slot"
"""Whatever follows those two words."""
DAYS = "days"
"""So many days after today."""

_WORD = regex.compile(rf"(?V1){LETTER}+|[{UNSPACED}]")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Piece = str | Sequence[Any]
"""Text as it is, or the fields of the anchor that gives it."""


class Anchor(NamedTuple):
    kind: str
    size: int
    """Words, or days."""
    place: str = ""
    spelling: str = AS_IT_IS
    prefix: Piece = ""
    suffix: Piece = ""
    is_number: bool = False

    @property
    def key(self) -> str:
        return MARK + orjson.dumps(tuple(self)).decode()

    @classmethod
    def of(cls, key: str) -> Anchor:
        return cls(*orjson.loads(key.removeprefix(MARK)))


def _place(*parts: str) -> str:
    return blake2b("|".join(parts).casefold().encode(errors="replace"), digest_size=4).hexdigest()


@lru_cache(maxsize=16384)
def _spans(line: str, kind: str, words: int) -> dict[str, set[str]]:
    """Each run of this many words, by its place."""
    found = list(_WORD.finditer(line))
    padded = ["", "", *(word[0] for word in found), ""]
    spans: dict[str, set[str]] = {}
    for start in range(len(found) - words + 1):
        begins = found[start].start()
        ends = found[start + words - 1].end()
        text = line[begins:ends]
        if kind == FIXED:
            place = _place(padded[start + 1], text, padded[start + words + 2])
        else:
            # A number before the label, as in {"month": 2, "day": 26}, is another slot.
            labels = ("9" if word.isdigit() else word for word in padded[start : start + 2])
            place = _place(*labels, line[begins - 1 : begins], line[ends : ends + 1])
        spans.setdefault(place, set()).add(text)
    return spans


@lru_cache(maxsize=4096)
def _texts_at(prompt: str, kind: str, words: int, place: str) -> set[str]:
    lines = normalised(prompt).splitlines()
    return {text for line in lines for text in _spans(line, kind, words).get(place, ())}


def is_date(value: str) -> bool:
    return _ISO_DATE.match(value) is not None


@lru_cache(maxsize=4096)
def anchors_of(value: str, is_number: bool, prompt: str) -> tuple[Anchor, ...]:
    """Of the longest part of the value that the prompt holds."""
    if is_date(value):
        return tuple(_days_from_today(value, prompt))
    found = list(_WORD.finditer(value))[:MAX_WORDS]
    lowered = _lowered(prompt)
    for words in range(len(found), 0, -1):
        for start in range(len(found) - words + 1):
            begins = found[start].start()
            ends = found[start + words - 1].end()
            part = value[begins:ends]
            if (words < len(found) and len(part) < MIN_PART) or part.casefold() not in lowered:
                continue
            places = [*_places_of(part, SLOT, words, prompt), *_places_of(part, FIXED, words, prompt)]
            if not places:
                continue
            prefix = _piece(value[:begins], prompt)
            suffix = _piece(value[ends:], prompt)
            if prefix is None or suffix is None:
                return ()
            return tuple(Anchor(kind, words, place, way, prefix, suffix, is_number) for kind, place, way in places)
    return ()


def fixed_anchor(text: str, prompt: str) -> Anchor | None:
    return next((anchor for anchor in anchors_of(text, False, prompt) if anchor.kind == FIXED), None)


def _piece(text: str, prompt: str) -> Piece | None:
    if not holds_prompt_text(text, prompt):
        return text
    anchor = fixed_anchor(text, prompt) if len(text) <= MAX_REST else None
    return anchor and tuple(anchor)


def holds_prompt_text(text: str, prompt: str) -> bool:
    return any(len(word) >= MIN_PART and stands_in(word, prompt) for word in _WORD.findall(text))


@lru_cache(maxsize=64)
def _lowered(prompt: str) -> str:
    return normalised(prompt).casefold()


def _days_from_today(value: str, prompt: str) -> Iterator[Anchor]:
    if today := today_in(prompt):
        with suppress(ValueError):
            yield Anchor(DAYS, (date.fromisoformat(value[:10]) - today).days, suffix=value[10:])


def _places_of(part: str, kind: str, words: int, prompt: str) -> Iterator[tuple[str, str, str]]:
    wanted = part.casefold()
    found = 0
    for line in (line for line in normalised(prompt).splitlines() if wanted in line.casefold()):
        for place in _places_in(line, kind, words).get(wanted, ()):
            # A place that holds several values does not say which is meant.
            text, *others = _texts_at(prompt, kind, words, place)
            spelling = next((way for way in (AS_IT_IS, *CASES) if respell(text, way) == part), None)
            if not others and spelling is not None:
                yield kind, place, spelling
                found += 1
            if found == MAX_ANCHORS:
                return


@lru_cache(maxsize=16384)
def _places_in(line: str, kind: str, words: int) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for place, texts in _spans(line, kind, words).items():
        for text in texts:
            places.setdefault(text.casefold(), []).append(place)
    return places


@lru_cache(maxsize=4096)
def resolve(key: str, prompt: str) -> Any:
    """The value at an anchor, or None if this prompt lacks it."""
    anchor = Anchor.of(key)
    value = _text_of(anchor, prompt)
    if value is None or not anchor.is_number:
        return value
    return orjson.loads(value) if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?", value, re.ASCII) else None


def _text_of(piece: Piece, prompt: str) -> str | None:
    if isinstance(piece, str):
        return piece
    anchor = Anchor(*piece)
    prefix = _text_of(anchor.prefix, prompt)
    middle = _read(anchor, prompt)
    suffix = _text_of(anchor.suffix, prompt)
    if prefix is None or middle is None or suffix is None:
        return None
    return prefix + middle + suffix


def _read(anchor: Anchor, prompt: str) -> str | None:
    if anchor.kind == DAYS:
        today = today_in(prompt)
        return (today + timedelta(anchor.size)).isoformat() if today else None
    texts = _texts_at(prompt, anchor.kind, anchor.size, anchor.place)
    return respell(next(iter(texts)), anchor.spelling) if len(texts) == 1 else None
