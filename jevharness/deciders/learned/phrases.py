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
from jevharness.deciders.learned.terms import term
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


class Phrase(NamedTuple):
    text: str
    start: int
    """The number of its first token."""
    words: int


class Phrases(NamedTuple):
    phrases: list[Phrase]
    terms: NDArray[np.int32]
    """A row for each phrase."""


def _kind(token: str) -> str:
    if is_unspaced(token):
        script = _SCRIPTS(token)
        return f"u{script.lastindex if script else ''}"
    if not token[0].isalnum():
        return token
    if any(map(str.isdigit, token)):
        return "9" if token.isdigit() else "A9"
    return "AA" if token.isupper() and len(token) > 1 else "A" if token[0].isupper() else "a"


_term = lru_cache(maxsize=65536)(term)


@lru_cache(maxsize=512)
def phrases_in(text: str) -> Phrases:
    text = normalised(text)
    found = list(islice(_TOKEN.finditer(text), MAX_TOKENS))
    words = ["^", "^", *(token[0].casefold() for token in found), "$", "$"]
    kinds = ["^", "^", *(_kind(token[0]) for token in found), "$", "$"]
    is_word = [kind[0] in "Aa9u" for kind in kinds]
    is_name = [kind[0] in "A9u" for kind in kinds]
    phrases = []
    rows = []
    names_before = 0
    for first in range(2, len(words) - 2):
        if not is_word[first]:
            continue
        opening = _opening_terms(words, kinds, first, names_before)
        names_before += is_name[first] and not is_name[first - 1] and first > 2
        for last in range(first, min(first + MAX_NAME, len(words) - 2)):
            if words[last] in _STOPS:
                break
            is_whole_name = is_name[first] and (is_name[last] or not is_word[last + 1])
            if is_word[last] and (last - first < MAX_WORDS or is_whole_name):
                phrase = text[found[first - 2].start() : found[last - 2].end()]
                phrases.append(Phrase(phrase, first, last - first + 1))
                rows.append([*opening, *_other_terms(words, kinds, first, last)])
    return Phrases(phrases, np.array(rows, dtype=np.int32))


def _opening_terms(words: list[str], kinds: list[str], first: int, names_before: int) -> list[int]:
    terms = (
        f"before {words[first - 1]}",
        f"two before {words[first - 2]} {words[first - 1]}",
        f"earlier {words[first - 2]}",
        f"first {words[first]}",
        f"opens {kinds[first - 1]} {kinds[first]}",
        f"names before {min(names_before, 3)} {kinds[first]}",
    )
    return [*map(_term, terms)]


def _other_terms(words: list[str], kinds: list[str], first: int, last: int) -> list[int]:
    inside = kinds[first : last + 1]
    shape = " ".join(dict.fromkeys(inside))
    terms = (
        f"after {words[last + 1]}",
        f"two after {words[last + 1]} {words[last + 2]}",
        f"last {words[last]}",
        f"closes {kinds[last]} {kinds[last + 1]}",
        f"length {len(inside)}",
        f"shape {shape} {min(inside.count('a'), 3)} {kinds[last]}",
        f"framed {kinds[first - 1]} {shape} {kinds[last + 1]}",
        f"between {words[first - 1]} {words[last + 1]}",
        f"lower word {next((words[at] for at in range(first + 1, last) if kinds[at] == 'a'), '')}",
        f"whole {' '.join(words[first : last + 1])}",
    )
    return [*map(_term, terms)]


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
        phrases, terms = phrases_in(text)
        if not phrases:
            return {}
        chances = 0.5 + 0.5 * np.tanh(self._stack.rows_of(terms) / 2)
        ranked = {}
        for name, column in self._stack.columns.items():
            best = np.argsort(-chances[:, column], kind="stable")[:MAX_RANKED].tolist()
            ranked[name] = [
                (phrases[at], float(chances[at, column])) for at in best if chances[at, column] > MIN_CHANCE
            ]
        return ranked
