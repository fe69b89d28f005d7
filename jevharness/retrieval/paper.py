"""Plan, Retrieve, Select with its published settings (Zhou et al., 2026)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from jevharness.conversation import Tool
from jevharness.errors import ConfigError
from jevharness.retrieval.arrays import best
from jevharness.retrieval.cards import Card, read_catalogue
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.llm import LLMPlanner, LLMSelector
from jevharness.retrieval.stages import Candidate, Step
from jevharness.retrieval.terms import spaced
from jevharness.runtime.background import Background, undisturbed

PRESETS = {"toolbench": (3, 15), "gorilla": (3, 20), "craft": (2, 20), "taskbench": (0, 15)}
"""The score that a candidate must exceed, and how many are kept."""


class PlainBM25:
    """Lucene's BM25 with k1 = 1.8 and b = 1, English stop words and no stemming."""

    def __init__(self, tools: Sequence[Tool], threshold: float, depth: int) -> None:
        self._tools = tools
        self._threshold = threshold
        self._depth = depth
        self._index = Background(self._build)

    def _build(self) -> Any:
        with undisturbed():
            import bm25s

        cards = map(Card.of, self._tools)
        texts = []
        for card in cards:
            parts = [spaced(card.name), card.description]
            for name, note in card.inputs:
                parts.append(f"{spaced(name)} {note}")
            texts.append(" ".join(parts))
        index = bm25s.BM25(method="lucene", k1=1.8, b=1.0)
        index.index([words or [" "] for words in _words(texts)], show_progress=False)
        return index

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        index = self._index.wait()
        queries = _words([step.text for step in steps])
        return [self._search(index, words, k) if words else [] for words in queries]

    def _search(self, index: Any, words: list[str], k: int) -> list[Candidate]:
        scores = index.get_scores(words)
        top = best(scores, min(k, self._depth))
        return [Candidate(self._tools[i].name, float(scores[i])) for i in top if scores[i] > self._threshold]


def _words(texts: list[str]) -> list[list[str]]:
    import bm25s

    return list(bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False))


def preset_of(name: str) -> tuple[float, int]:
    if name not in PRESETS:
        raise ConfigError(f"{name!r} is not a preset. Use {', '.join(PRESETS)}.")
    return PRESETS[name]


def paper_index(
    tools: Iterable[Any], llm: Any, model: str | None = None, *, preset: str = "toolbench", **options: Any
) -> ToolIndex:
    """An index in which one LLM plans and selects around plain BM25. The other arguments are `LLMPlanner`'s."""
    catalogue = read_catalogue(tools)
    (threshold, depth) = preset_of(preset)
    return ToolIndex(
        catalogue,
        embeddings=False,
        planner=LLMPlanner(llm, model, **options),
        retriever=PlainBM25(catalogue, threshold, depth),
        selector=LLMSelector(llm, model, depth=depth, **options),
    )
