"""A prompt as sentences, without what cannot change its meaning: spacing, case, punctuation, dates and ids."""

from __future__ import annotations

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import regex

from jevharness.text.words import LETTER, UNSPACED, spaced

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\ )?"
_DATE_OR_ID = re.compile(
    rf"""\b{_WEEKDAY}(?:\d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d{{4}}
                      | (?:{_MONTH}\ {_DAY}|{_DAY}\ (?:of\ )?{_MONTH})(?:,?\ \d{{4}})?)
         (?:(?:T|,?\ (?:at\ )?)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AaPp][Mm]\b|Z|[+-]\d\d:?\d\d)?)?
       | \d{{4}}\ ?[年년]\ ?\d\d?\ ?[月월]\ ?\d\d?\ ?[日일]
       | \b\d\d?:\d\d:\d\d(?:\.\d+)?
       | (?<![\w.+-])[\w.+-]{{1,64}}@[\w-]+\.[\w.-]*\w
       | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b
       | (?<![\w$€£.,-])(?:\d{{8,}} | (?=[\w-]{{0,64}}\d)(?:[0-9a-f]{{12,}}|[A-Za-z][\w-]{{0,64}}\d{{3}}[\w-]*))\b
       | (?:(?<=\b[Ii][Dd]:\ )|(?<=\b[Ii][Dd]\ )|(?<=_id:\ )|(?<=_id=))(?=[\w-]{{0,64}}\d)[\w-]+""",
    re.VERBOSE,
)
_MASK = "¤"
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。؟।])")
# Symbols, and the signs within a number, do change the meaning.
_WORD = regex.compile(rf"(?V1)(?:(?<!\S)-(?=\d))?\d+(?:[.,]\d+)+|(?<!\S)-\d+|{LETTER}+|[{UNSPACED}\p{{S}}%]")
_MARKER = re.compile(r"\s*([^\w\s]{0,2})(\d?)")

Words = tuple[str, ...]


class Sentence(NamedTuple):
    words: Words
    marker: str
    """How its line opens: with a bullet, a number, a bracket or nothing."""


def masked(text: str) -> str:
    """Without what is plainly a date or an id."""
    return _DATE_OR_ID.sub(_MASK, " ".join(spaced(text).split()))


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))


@lru_cache(maxsize=256)
def sentences_of(text: str) -> tuple[Sentence, ...]:
    return tuple(sentence for line in text.splitlines() for sentence in _sentences_in(line))


@lru_cache(maxsize=8192)
def _sentences_in(line: str) -> tuple[Sentence, ...]:
    line = masked(line)
    opening = _MARKER.match(line)
    marker = opening[1] + "9" * len(opening[2]) if opening else ""
    parts = map(words_of, _SENTENCE_END.split(line))
    return tuple(Sentence(words, marker) for words in parts if words)


@lru_cache(maxsize=16384)
def salted(words: Words, salt: str) -> int:
    """Stands for these words in a model. It confirms a guess of them all, and gives nothing else away."""
    text = " ".join(words).encode(errors="replace")
    return int.from_bytes(blake2b(text, digest_size=6, key=salt.encode()).digest())
