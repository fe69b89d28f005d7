"""Words and facts as numbers, and a logistic model on them."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from zlib import crc32

from pydantic import BaseModel

MAX_PROSE = 20_000
BUCKETS = 2**20

Terms = Sequence[Collection[int]]
"""Groups of terms. Each group weighs the same, however long it is."""

_WORD = re.compile(r"[^\W_]+")


def words_in_order(text: str) -> list[str]:
    """Lower-case words with a plural's ending cut."""
    return [word.removesuffix("s") or word for word in _WORD.findall(text[:MAX_PROSE].lower())]


def words(text: str) -> frozenset[str]:
    return frozenset(words_in_order(text))


name_words = lru_cache(maxsize=16384)(words)


def term(text: str) -> int:
    """Words are hashed, so that the model holds none of the logs' text."""
    return crc32(text.encode(errors="replace")) % BUCKETS


def crossed(first: Iterable[int], second: Collection[int]) -> set[int]:
    """A term for each pair."""
    return {(a * 7919 + b * 104_729 + a * b) % 1_048_573 for a in first for b in second}


class Linear(BaseModel):
    bias: float = 0
    weights: dict[int, float] = {}

    def score(self, terms: Terms) -> float:
        """As log-odds."""
        total = self.bias
        for group in terms:
            if group:
                shared = self._terms.intersection(group)
                total += math.fsum(map(self.weights.__getitem__, shared)) / len(group) ** 0.5
        return total

    @cached_property
    def _terms(self) -> frozenset[int]:
        return frozenset(self.weights)
