"""Search by meaning: a vector for each tool, to compare with those of requests and of system prompts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from jevharness.retrieval.arrays import Floats, unit
from jevharness.retrieval.cards import Card
from jevharness.retrieval.clauses import sentences
from jevharness.retrieval.encoder import Encoder
from jevharness.retrieval.terms import spaced, subjects
from jevharness.runtime.pacing import paced

CAPABILITY_WEIGHT = 0.35
"""The share of a tool's vector that comes from its capability alone, which a long list of inputs would drown."""
REQUEST_WEIGHT = 0.5
MAX_PASSAGES = 96
BEST_PASSAGES = 3

_REQUESTS = (
    "Can you help me with this?",
    "I need some information, please.",
    "Could you provide me with the details?",
    "I want to find something for my project.",
    "Please get it for me.",
)


class DenseIndex:
    def __init__(self, cards: Sequence[Card], encoder: Encoder, embed: Callable[[Sequence[str]], Floats]) -> None:
        self.encoder = encoder
        self.matrix = (1 - CAPABILITY_WEIGHT) * embed([card.text for card in paced(cards)])
        self.matrix += CAPABILITY_WEIGHT * embed([card.capability or spaced(card.name) for card in cards])
        self._asking = unit(encoder.queries(_REQUESTS).mean(axis=0))
        self.topics = lru_cache(maxsize=16)(self._topics)

    def queries(self, texts: Sequence[str]) -> Floats:
        """Less of what all requests share, which would favour tools that are described as if chatting."""
        vectors = self.encoder.queries(texts)
        shared = REQUEST_WEIGHT * np.maximum(vectors @ self._asking + 0.3, 0)
        return vectors - np.outer(shared, self._asking)

    def _topics(self, text: str) -> Floats:
        """How near each tool is to the passages of a long text that are nearest to it."""
        lines = [line for line in sentences(text) if subjects(line)] or [text]
        cuts = np.linspace(0, len(lines), min(len(lines), MAX_PASSAGES) + 1).astype(int)
        cosines = self.matrix @ self.encoder.queries(" ".join(lines[a:b]) for a, b in pairwise(cuts)).T
        nearness: Floats = np.sort(cosines, axis=1)[:, -BEST_PASSAGES:].mean(axis=1)
        return nearness
