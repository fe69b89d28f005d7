"""Search by meaning: a vector for each tool, to compare with those of requests and of system prompts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean

import numpy as np

from jevharness.retrieval.arrays import Floats, unit
from jevharness.retrieval.cards import Card
from jevharness.retrieval.clauses import sentences
from jevharness.retrieval.encoder import Encoder
from jevharness.retrieval.terms import spaced, subjects
from jevharness.runtime.pacing import paced

CAPABILITY_WEIGHT = 0.35
"""The share of a tool's vector that comes from its capability alone, which a long list of inputs would drown."""
NAME_WEIGHT = 0.26
"""The share from its name alone, which is often all that a loosely worded request has in common with it."""
WORDS_PER_TOKEN = (0.5, 0.75)
"""Names count for nothing up to the first, where they are codes such as `zmm_rfc_0042`, and in full from the last."""
SAMPLED_NAMES = 200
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
        names = [spaced(card.name) for card in paced(cards)]
        self.legibility = _legibility(names, encoder)
        """How far the names are words, from 0 to 1. It is one figure for all tools, so that their scores compare."""
        if self.legibility:
            self.matrix += NAME_WEIGHT * self.legibility * (embed(names) - self.matrix)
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


def _legibility(names: Sequence[str], encoder: Encoder) -> float:
    if not names:
        return 0
    sample = names[:: math.ceil(len(names) / SAMPLED_NAMES)]
    words_per_token = fmean(len(name.split()) / max(encoder.count_tokens(name), 1) for name in sample)
    return float(np.interp(words_per_token, WORDS_PER_TOKEN, (0, 1)))
