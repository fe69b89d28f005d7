"""The default decider for any question: a softmax over the options, on hashed words of the state and the option."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from jevharness.deciders.learned.forest import Floats
from jevharness.deciders.learned.reading import shape
from jevharness.deciders.question import Question
from jevharness.text.privacy import hashed

BUCKETS = 2**18
WORDS_OF_A_LINE = 40
RECENT_LINES = 4

Features = tuple[NDArray[np.int64], Floats]
_WORD = re.compile(r"[^\W\d]\w*|\d+|[^\w\s'\"(){}\[\],:.]")


def _words(text: str) -> list[str]:
    return ["9" if word.isdigit() and len(word) > 1 else word for word in _WORD.findall(text[:2000].lower())]


@lru_cache(maxsize=4096)
def _line_terms(tag: str, line: str) -> list[int]:
    words = _words(line)
    half = WORDS_OF_A_LINE // 2
    words = words if len(words) <= WORDS_OF_A_LINE else words[:half] + words[-half:]
    return [hashed(f"{tag} {term}") for term in dict.fromkeys([*words, *map(" ".join, pairwise(words))])]


def features(question: Question) -> list[Features]:
    """For each option: the state's words crossed with the option's, and how the option stands in the state."""
    lines = [line[:2000] for line in question.state.splitlines() if line.strip()] or [""]
    groups = [_line_terms("first", lines[0]), [hashed(question.text), hashed(f"lines {min(len(lines), 12)}")]]
    groups += [_line_terms(str(age), line) for age, line in enumerate(lines[: -RECENT_LINES - 1 : -1])]
    groups.append([hashed(" ".join(_words(line[:80])[:3])) for line in lines[-40:]])
    terms = np.array([term for group in groups for term in group], dtype=np.int64)
    values = np.array([len(group) ** -0.5 for group in groups for _ in group])
    places = {"first": lines[0], "last": lines[-1], "before": " ".join(lines[-2:-1]), "all": question.state[-8000:]}
    said = {place: set(re.findall(r"\w+", text.lower())) for place, text in places.items()}
    found = []
    for option, description in question.options.items():
        words = _words(option)
        handles = [hashed(handle) | 1 for handle in dict.fromkeys([option, *words[:1], *words[-1:]])]
        own = [hashed(trait) for trait in _option_traits(option, description, words, places["all"], said)]
        crossed = np.concatenate([(terms >> 3) * (handle >> 1 | 1) >> 7 for handle in handles])
        weights = np.concatenate([np.tile(values, len(handles)) / len(handles) ** 0.5, np.ones(len(own))])
        found.append((np.concatenate([crossed, np.array(own, dtype=np.int64)]) % BUCKETS, weights))
    return found


def _option_traits(
    option: str, description: str, words: list[str], state: str, said: dict[str, set[str]]
) -> Iterator[str]:
    kind = words[0] if words else ""
    yield from (f"word {word}" for word in words[:8])
    own = set(re.findall(r"\w+", f"{option} {description[:300]}".lower()))
    for place, there in said.items():
        shared = len(own & there)
        yield from (
            f"{place} shares {min(shared, 6)}",
            f"{place} {kind} {min(shared, 6)} lacks {min(len(own) - shared, 3)}",
        )
    at = state.rfind(option)
    yield f"shape {shape(option[:60])} {at >= 0}"
    if at >= 0:
        yield f"{kind} stands {min(state.count(option), 3)} times"
        yield f"{kind} line {min(state.count(chr(10), at), 6)}"
        yield from (f"after {word}" for word in _words(state[max(0, at - 30) : at])[-2:])


def softmax(scores: Floats) -> Floats:
    powers: Floats = np.exp(scores - scores.max())
    return powers / float(powers.sum())


class Chooser(BaseModel):
    buckets: list[int]
    weights: list[float]

    @cached_property
    def _table(self) -> Floats:
        table = np.zeros(BUCKETS)
        table[self.buckets] = self.weights
        return table

    def answer(self, questions: Sequence[Question]) -> list[dict[str, float]]:
        answers = []
        for question in questions:
            scores = np.array([self._table[buckets] @ values for buckets, values in features(question)])
            answers.append(dict(zip(question.options, softmax(scores).tolist(), strict=True)))
        return answers
