"""Words and facts as numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from zlib import crc32

MAX_PROSE = 20_000
BUCKETS = 2**20

Terms = Sequence[Collection[int]]
"""In groups, such as one for each message."""

_WORD = re.compile(r"[^\W_]+")


def words_in_order(text: str) -> list[str]:
    """Lower-case words with a plural's ending cut."""
    return [word.removesuffix("s") or word for word in _WORD.findall(text[:MAX_PROSE].lower())]


def words(text: str) -> frozenset[str]:
    return frozenset(words_in_order(text))


name_words = lru_cache(maxsize=16384)(words)


def hashed(text: str) -> int:
    return crc32(text.encode(errors="replace"))


def term(text: str) -> int:
    """Words are hashed, so that the model holds none of the logs' text."""
    return hashed(text) % BUCKETS


def crossed(first: Iterable[int], second: Collection[int]) -> set[int]:
    """A term for each pair."""
    return {(a * 7919 + b * 104_729 + a * b) % 1_048_573 for a in first for b in second}
