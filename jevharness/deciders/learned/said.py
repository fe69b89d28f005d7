"""What the user has said so far, and which of it is about a value."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from jevharness.deciders.learned.spellings import LIST_MARK
from jevharness.deciders.learned.terms import crossed, name_words, term, words, words_in_order
from jevharness.text.words import normalised, spaced

MAX_SENTENCES = 100
MAX_WORDS = 60
"""Of one sentence."""
NEAR = 5

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n+|(?<=。)")
_CODE = re.compile(r"\w(?:[\w.@+-]*\w)?")
_BEFORE = (term("just before"),)


class UserSentence(NamedTuple):
    text: str
    order: list[str]
    words: frozenset[str]
    terms: frozenset[int]


class About(NamedTuple):
    sentences: frozenset[int]
    terms: frozenset[int]
    """Of those sentences, and apart from them, of the words just before the thing."""


class Utterance(NamedTuple):
    sentences: list[UserSentence]
    words: frozenset[str]
    word_terms: frozenset[int]
    codes: frozenset[str]


@lru_cache(maxsize=1024)
def _utterance(text: str) -> Utterance:
    sentences = []
    for part in _SENTENCE_END.split(normalised(text).lower())[-MAX_SENTENCES:]:
        if order := words_in_order(part)[:MAX_WORDS]:
            sentences.append(
                UserSentence(part, order, frozenset(order), frozenset(map(term, filter(str.isalpha, order))))
            )
    said = words(text)
    codes = frozenset(
        code for code in _CODE.findall(spaced(text)) if len(code) > 2 and (code.isupper() or not code.isalpha())
    )
    return Utterance(sentences, said, frozenset(map(term, filter(str.isalpha, said))), codes)


class Said:
    """The same for every step between two of the user's messages, so its answers are kept."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        utterances = [_utterance(text) for text in texts]
        self.text = normalised("\n".join(texts)).lower()
        self.sentences = [sentence for utterance in utterances for sentence in utterance.sentences][-MAX_SENTENCES:]
        self.words = frozenset[str]().union(*(utterance.words for utterance in utterances))
        self.terms = frozenset[int]().union(*(utterance.word_terms for utterance in utterances))
        self.codes = frozenset[str]().union(*(utterance.codes for utterance in utterances))
        self.last_words = utterances[-1].words if utterances else frozenset()
        # Not methods, whose caches would make a cycle and leave the object to the garbage collector.
        self.holds = holds = lru_cache(256)(partial(_holds, self.text))
        self.count = lru_cache(64)(lambda values: sum(map(holds, values)))
        self.about = lru_cache(128)(partial(_about, self.sentences, self.words, holds))


def _holds(text: str, value: str) -> bool:
    return _bare(value) in text


def _about(
    sentences: list[UserSentence],
    said: frozenset[str],
    holds: Callable[[str], bool],
    values: tuple[str, ...],
    names: tuple[str, ...],
) -> About:
    """The sentences that hold one of the values, or half of a name."""
    needles = [_bare(value) for value in values if holds(value)]
    proper = (name_words(name) for name in names if is_proper(name))
    wanted = [name for name in proper if name and 2 * len(name & said) >= len(name)]
    numbers: set[int] = set()
    terms: set[int] = set()
    for number, sentence in enumerate(sentences) if needles or wanted else ():
        found = [name for name in wanted if 2 * len(name & sentence.words) >= len(name)]
        found += [name_words(needle) for needle in needles if needle in sentence.text]
        if found:
            own = frozenset[str]().union(*found)
            at = next((at for at, word in enumerate(sentence.order) if word in own), 0)
            numbers.add(number)
            terms |= sentence.terms - set(map(term, own))
            terms |= crossed(map(term, filter(str.isalpha, sentence.order[max(0, at - NEAR) : at])), _BEFORE)
    return About(frozenset(numbers), frozenset(terms))


def is_proper(name: str) -> bool:
    """Many scripts have no capitals."""
    return name[0].isalpha() and not name[0].islower()


def _bare(value: str) -> str:
    return value.lstrip("#@" + LIST_MARK).lower()


said_in = lru_cache(maxsize=128)(Said)


@lru_cache(maxsize=2048)
def overlap(names: tuple[str, ...], said: frozenset[str]) -> float:
    """The largest share of one name's words that were said. People also run a name's words together."""
    best = -1.0
    for name in names:
        if own := name_words(name):
            joined = len(own) > 1 and name_words(name.replace(" ", "").replace("-", "")) <= said
            best = max(best, 1.0 if joined else len(own & said) / len(own))
    return best
