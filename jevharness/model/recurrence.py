"""Tells a new rule from data. A rule that is put where a prompt holds data comes back in every conversation."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection

from jevharness.runtime.lru_cache import LRUCache
from jevharness.text.sentences import Words

LOOKS = ((3, 3), (20, 8))
"""A sentence is a rule once it stands in so many of the last so many prompts: all of a few, or a good part of more."""
MAX_REMEMBERED = 1024


class Recurrence:
    """Of one process, which needs only a few conversations to see what the others saw."""

    def __init__(self) -> None:
        self._latest: deque[frozenset[Words]] = deque(maxlen=LOOKS[-1][0])
        self._seen: LRUCache[bool] = LRUCache(MAX_REMEMBERED)
        self._rules: LRUCache[bool] = LRUCache(MAX_REMEMBERED)

    def observe(self, data: Collection[Words]) -> None:
        """The same data again is the same conversation, or the same user."""
        sentences = frozenset(data)
        key = str(hash(sentences))
        if not sentences or self._seen.get(key):
            return
        self._seen.put(key, True)
        self._latest.append(sentences)
        latest = list(self._latest)
        for window, times in LOOKS:
            counts = Counter(words for earlier in latest[-window:] for words in earlier & sentences)
            for words in (words for words, count in counts.items() if count >= times and len(words) > 2):
                self._rules.put(" ".join(words), True)

    def finds_rule(self, data: Collection[Words]) -> bool:
        return any(self._rules.get(" ".join(words)) for words in data)
