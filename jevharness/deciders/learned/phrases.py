"""Phrases in the user's words, such as a name or a title, ranked as arguments by a logistic model.

Every run of a few words is a candidate. In a script without spaces so is every run of a few characters, which finds
names that a dictionary would split.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from pydantic import BaseModel

from jevharness.deciders.learned.linear import Linear, Stack
from jevharness.deciders.learned.terms import BUCKETS, LARGEST_PRIME, term
from jevharness.text.words import LETTER, UNSPACED, is_unspaced, normalised

MAX_TOKENS = 150
MAX_WORDS = 4
MAX_NAME = 8
"""Tokens of a phrase that opens with a capital, a digit or an unspaced script, and closes with one or at a mark."""
MAX_RANKED = 3
MIN_CHANCE = 0.02

_TOKEN = regex.compile(rf"(?V1){LETTER}+(?:(?:[-.&@_/]|['’](?!s\b)){LETTER}+)*|['’]s\b|[{UNSPACED}]\p{{M}}*|\S")
_SCRIPTS = regex.compile(r"(\p{Han})|(\p{Hiragana})|(\p{Katakana}|ー)|.").match
_STOPS = frozenset("?!;。、\n")


Numbers = NDArray[np.int64]

_PADDING = 2
_MIXERS = np.array([1_000_003, 998_244_353, 19_260_817, 805_306_457, 402_653_189, 50_331_653, 12_582_917, 786_433])
"""Primes, one for each position in a term or in a phrase."""


class Phrase(NamedTuple):
    text: str
    start: int
    """The number of its first token."""


def _kind(token: str) -> str:
    if is_unspaced(token):
        script = _SCRIPTS(token)
        return f"u{script.lastindex if script else ''}"
    if not token[0].isalnum():
        return token
    if any(map(str.isdigit, token)):
        return "9" if token.isdigit() else "A9"
    return "AA" if token.isupper() and len(token) > 1 else "A" if token[0].isupper() else "a"


class _Token(NamedTuple):
    word: int
    kind: int
    """Both are hashes."""
    is_word: bool = False
    is_name: bool = False
    is_lower: bool = False
    is_stop: bool = False


_EDGE = [_Token(term("edge"), term("edge"))] * _PADDING


@lru_cache(maxsize=65536)
def _token(text: str) -> _Token:
    kind = _kind(text)
    return _Token(
        word=term(text.casefold()),
        kind=term(kind),
        is_word=kind[0] in "Aa9u",
        is_name=kind[0] in "A9u",
        is_lower=kind == "a",
        is_stop=text in _STOPS,
    )


class Phrases:
    """Those of one text. There are hundreds, so they are described in arrays."""

    def __init__(self, text: str) -> None:
        self._text = normalised(text)
        self._found = list(islice(_TOKEN.finditer(self._text), MAX_TOKENS))
        tokens = [*_EDGE, *(_token(found[0]) for found in self._found), *_EDGE]
        words, kinds, is_word, is_name, is_lower, is_stop = np.array(tokens, dtype=np.int64).T
        self._first, self._last = _spans(is_word, is_name, is_stop)
        self.terms = _terms(words, kinds, is_name, is_lower, self._first, self._last)
        """A row for each phrase."""

    def __len__(self) -> int:
        return len(self.terms)

    def at(self, row: int) -> Phrase:
        first = int(self._first[row])
        begins = self._found[first - _PADDING].start()
        ends = self._found[self._last[row] - _PADDING].end()
        return Phrase(self._text[begins:ends], first)


phrases_in = lru_cache(maxsize=512)(Phrases)


def _spans(is_word: Numbers, is_name: Numbers, is_stop: Numbers) -> tuple[Numbers, Numbers]:
    """The first and the last token of each phrase."""
    starts = np.flatnonzero(is_word)
    first = starts.repeat(MAX_NAME)
    last = (starts[:, None] + np.arange(MAX_NAME)).ravel().clip(max=len(is_word) - _PADDING)
    stops = is_stop.cumsum()
    is_whole_name = is_name[first] & (is_name[last] | (1 - is_word[last + 1]))
    fits = (last - first < MAX_WORDS) | (is_whole_name == 1)
    kept = fits & (is_word[last] == 1) & (stops[last] == stops[first])
    return first[kept], last[kept]


def _terms(
    words: Numbers, kinds: Numbers, is_name: Numbers, is_lower: Numbers, first: Numbers, last: Numbers
) -> NDArray[np.int32]:
    tokens = first[:, None] + np.arange(MAX_NAME)
    is_inside = tokens <= last[:, None]
    tokens = np.minimum(tokens, last[:, None])
    shape = np.bitwise_or.reduce(1 << kinds[tokens] % 29, axis=1) + kinds[first]
    lower_words = (is_lower[tokens] * is_inside).sum(axis=1)
    inner_lower = is_lower[tokens[:, 1:]] * (tokens[:, 1:] < last[:, None])
    first_inner_lower = words[first + 1 + inner_lower.argmax(axis=1)] * inner_lower.any(axis=1)
    opens_name = np.diff(is_name, prepend=0) == 1
    opens_name[_PADDING] = False
    names_before = opens_name.cumsum()[first - 1]
    parts = [
        [words[first - 1]],
        [words[first - 2], words[first - 1]],
        [words[first - 2]],
        [words[first]],
        [kinds[first - 1], kinds[first]],
        [names_before.clip(max=3), kinds[first]],
        [words[last + 1]],
        [words[last + 1], words[last + 2]],
        [words[last]],
        [kinds[last], kinds[last + 1]],
        [last - first],
        [shape, lower_words.clip(max=3), kinds[last]],
        [kinds[first - 1], shape, kinds[last + 1]],
        [words[first - 1], words[last + 1]],
        [first_inner_lower],
        [(words[tokens] * is_inside) @ _MIXERS % BUCKETS],
    ]
    columns = [_MIXERS[: len(part)] @ np.array(part) + 65_537 * number for number, part in enumerate(parts)]
    return np.asarray(np.array(columns).T % LARGEST_PRIME, dtype=np.int32)


class PhraseRanker(BaseModel):
    models: dict[str, Linear] = {}
    """By tool and parameter, with a space between them."""
    spellings: dict[str, str] = {}

    @cached_property
    def _stack(self) -> Stack:
        return Stack(self.models)

    def rank(self, text: str) -> dict[str, list[tuple[Phrase, float]]]:
        """For each parameter, the likeliest phrases with their chances."""
        if not self.models:
            return {}
        phrases = phrases_in(text)
        if not phrases:
            return {}
        chances = 0.5 + 0.5 * np.tanh(self._stack.rows_of(phrases.terms) / 2)
        ranked = {}
        for name, column in self._stack.columns.items():
            best = np.argsort(-chances[:, column], kind="stable")[:MAX_RANKED].tolist()
            ranked[name] = [
                (phrases.at(at), float(chances[at, column])) for at in best if chances[at, column] > MIN_CHANCE
            ]
        return ranked
