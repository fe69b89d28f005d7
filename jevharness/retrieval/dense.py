"""Search by meaning: of whole cards, and of their single words."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from jevharness.retrieval.arrays import Floats, Positions, unit
from jevharness.retrieval.cards import Card
from jevharness.retrieval.encoder import Encoder
from jevharness.retrieval.terms import spaced, subjects

CAPABILITY = 0.35
"""The share of a tool's vector that comes from its capability alone, which a long list of inputs would drown."""
ASKING = 0.5
MAX_WORDS = 24
UNRELATED_WORDS = 0.35
"""About the cosine between words that have nothing to do with each other."""
MAX_PASSAGES = 32
BEST_PASSAGES = 3

_REQUESTS = (
    "Can you help me with this?",
    "I need some information, please.",
    "Could you provide me with the details?",
    "I want to find something for my project.",
    "Please get it for me.",
)
_WORD = re.compile(r"\b[^\W\d_]{3,20}\b")


def _words(text: str) -> list[str]:
    return [word for word in dict.fromkeys(_WORD.findall(text.lower())) if subjects(word)][:MAX_WORDS]


class Dense:
    def __init__(self, cards: Sequence[Card], encoder: Encoder, embed: Callable[[Sequence[str]], Floats]) -> None:
        self.encoder = encoder
        self.matrix = (1 - CAPABILITY) * embed([card.text for card in cards])
        self.matrix += CAPABILITY * embed([card.capability or spaced(card.name) for card in cards])
        self._asking = unit(encoder.queries(_REQUESTS).mean(axis=0))
        self._ids: dict[str, int] = {}
        # A row for each tool: its words, padded with a word that weighs nothing.
        self._held = np.zeros((len(cards), MAX_WORDS), np.intp)
        for row, card in zip(self._held, cards, strict=True):
            words = _words(f"{spaced(card.name)} {card.description}")
            row[: len(words)] = [self._ids.setdefault(word, len(self._ids) + 1) for word in words]
        self._vocabulary = np.vstack([np.zeros((1, encoder.width), np.float32), embed(list(self._ids))])
        rarity = np.log1p(len(cards) / np.maximum(np.bincount(self._held.ravel()), 1))[self._held] * (self._held > 0)
        self._rarity = rarity / np.sqrt(np.maximum(rarity.sum(axis=1, keepdims=True), 1))
        self.topics = lru_cache(maxsize=16)(self._topics)

    def queries(self, texts: Sequence[str]) -> Floats:
        """Less of what all requests share, which would favour tools that are described as if chatting."""
        vectors = self.encoder.queries(texts)
        shared = ASKING * np.maximum(vectors @ self._asking + 0.3, 0)
        return vectors - np.outer(shared, self._asking)

    def echoes(self, text: str, tools: Positions) -> Floats:
        """How much of each tool's wording the text has a near synonym for. One vector for a whole text blurs that."""
        if not (words := _words(text)):
            return np.zeros(len(tools))
        asked = np.array(
            [self._vocabulary[self._ids[w]] if w in self._ids else self.encoder.queries([w])[0] for w in words]
        )
        distinct, places = np.unique(self._held[tools].ravel(), return_inverse=True)
        nearest = (self._vocabulary[distinct] @ asked.T).max(axis=1)
        likeness = np.maximum(nearest - UNRELATED_WORDS, 0) / (1 - UNRELATED_WORDS)
        echoed: Floats = (likeness[places].reshape(-1, MAX_WORDS) * self._rarity[tools]).sum(axis=1)
        return echoed

    def _topics(self, text: str) -> Floats:
        """How near each tool is to the passages of a long text that are nearest to it."""
        lines = [line for line in re.split(r"\n|(?<=[.。])\s", text) if subjects(line)] or [text]
        cuts = np.linspace(0, len(lines), min(len(lines), MAX_PASSAGES) + 1).astype(int)
        cosines = self.matrix @ self.encoder.queries(" ".join(lines[a:b]) for a, b in pairwise(cuts)).T
        nearness: Floats = np.sort(cosines, axis=1)[:, -BEST_PASSAGES:].mean(axis=1)
        return nearness
