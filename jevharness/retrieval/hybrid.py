"""The built-in retrievers: keywords, vectors and usage in one score, and a plain scan for while they are built."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jevharness.conversation import Tool
from jevharness.retrieval.arrays import Floats, Positions, best
from jevharness.retrieval.dense import DenseIndex
from jevharness.retrieval.keywords import MAX_BREADTH, KeywordIndex
from jevharness.retrieval.specialist import Bias, Specialist
from jevharness.retrieval.stages import Candidate, Step
from jevharness.retrieval.terms import WEAK_TERMS, subjects, terms

# What each kind of evidence adds to a score. ALONE is without vectors.
KEYWORD_WEIGHT_ALONE = 0.55
KEYWORD_WEIGHT = 0.5
DENSE_WEIGHT = 14.0
UNRELATED_COSINE = 0.07
"""About the cosine between texts that have nothing to do with each other."""
FAIR_MATCH = MAX_BREADTH + 0.5
"""A tool's breadth counts in full from this score on, so it neither makes a match nor undoes one."""
USAGE_WEIGHT_ALONE = 0.6
USAGE_WEIGHT = 0.5
WHOLE_REQUEST_WEIGHT = 0.25
"""A part leans this much on the whole request, which says what its pronouns mean."""
NEIGHBOUR_WEIGHT_ALONE = 2.5
NEIGHBOUR_WEIGHT = 1.0
NEIGHBOUR_SEEDS = 3
"""How many of a step's best matches lift the tools that resemble them."""
MIN_LIFT = 0.1
"""A smaller one is not worth finding them for."""
TOPIC_Z_SCORE = 4.0
"""Standard deviations above the usual tool at which a system prompt plainly talks about one."""
HALF_WEIGHT_SUBJECTS = 10
"""A system prompt with this many subjects counts for half."""
CONTEXT_WEIGHT = 0.5
"""How much a match grows if the system prompt talks about the tool too."""
MAX_SCANNED_TERMS = 12

_candidate = partial(tuple.__new__, Candidate)
"""Twice as fast as the constructor, and a search makes a hundred."""


def _candidates(scores: Floats, names: Sequence[str], k: int, floor: float = 0) -> list[Candidate]:
    top = best(scores, k, floor)
    return list(map(_candidate, zip([names[i] for i in top.tolist()], scores[top].tolist(), strict=True)))


@dataclass(frozen=True)
class HybridRetriever:
    names: Sequence[str]
    keywords: KeywordIndex
    dense: Sequence[DenseIndex] = ()
    """Their cosines are averaged. The first reads system prompts."""
    specialist: Specialist | None = None
    bias: Bias | None = None

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        asked = [step for step in steps if step.kind != "context"]
        rows = dict(zip(asked, self._matches(asked), strict=True))
        context = {step: self._topics(step.text) for step in steps if step.kind == "context"}
        lean = next((WHOLE_REQUEST_WEIGHT * row for step, row in rows.items() if step.kind == "whole"), None)
        found = {step: _candidates(topics, self.names, k) for step, topics in context.items()}
        for step, row in rows.items():
            if step.kind == "part" and lean is not None:
                row *= 1 - WHOLE_REQUEST_WEIGHT
                row += lean
            if self.bias and row.any():
                row += self.bias.prior
            for topics in context.values():
                row *= 1 + CONTEXT_WEIGHT * topics
            top = best(row, max(k, NEIGHBOUR_SEEDS))
            floor = row[top[-1]] if len(top) >= k else 0
            self._spread(row, top[:NEIGHBOUR_SEEDS])
            found[step] = _candidates(row, self.names, k, floor)
        return [found[step] for step in steps]

    def _matches(self, steps: Sequence[Step]) -> list[Floats]:
        rows = []
        keyword_weight = KEYWORD_WEIGHT if self.dense else KEYWORD_WEIGHT_ALONE
        usage_weight = USAGE_WEIGHT if self.dense else USAGE_WEIGHT_ALONE
        mask = self.bias.mask if self.bias else None
        for step in steps:
            words = terms(step.text)
            row = self.keywords.scores(words)
            row *= keyword_weight
            if self.specialist:
                learned = usage_weight * self.specialist.scores(words, lenient=bool(self.dense))
                row += learned if mask is None else mask * learned
            rows.append(row)
        if self.dense and steps:
            cosines = np.mean([self._cosines(dense, steps) for dense in self.dense], axis=0)
            breadth = self.dense[0].legibility * self.keywords.breadth
            for row, cosine in zip(rows, cosines, strict=True):
                row += DENSE_WEIGHT * np.maximum(cosine - UNRELATED_COSINE, 0)
                row += breadth * np.minimum(row / FAIR_MATCH, 1)
        return rows

    def _cosines(self, dense: DenseIndex, steps: Sequence[Step]) -> Floats:
        queries = dense.queries([step.text for step in steps])
        cosines: Floats = (dense.matrix @ queries.T).T
        if self.specialist and self.specialist.usage.encoder == dense.encoder.fingerprint:
            positions, moved = self.specialist.moved(dense)
            kept: Any = slice(None)
            if self.bias and self.bias.mask is not None:
                kept = self.bias.mask[positions] > 0
            cosines[:, positions[kept]] = queries @ moved[kept].T
        return cosines

    def _topics(self, text: str) -> Floats:
        """All the tools that a system prompt talks about are wanted, so its scores level off, at 1."""
        views = [self.keywords.topics(text), *(dense.topics(text) for dense in self.dense[:1])]
        z_scores = [(view - np.median(view)) / (view.std() or 1) for view in views]
        standing = np.maximum(np.mean(z_scores, axis=0), 0)
        # "You are a helpful assistant" is nearer to some tools than to others, and means nothing by it.
        substance = len(subjects(text[:1000]))
        levelled: Floats = substance / (substance + HALF_WEIGHT_SUBJECTS) * np.tanh(standing / TOPIC_Z_SCORE)
        return levelled

    def _spread(self, row: Floats, top: Positions) -> None:
        """Tools that resemble the best matches are likely too, even where they share no word with the request."""
        scores = row[top].tolist()
        odds = [math.exp(score - scores[0]) for score in scores]
        scale = (NEIGHBOUR_WEIGHT if self.dense else NEIGHBOUR_WEIGHT_ALONE) / (sum(odds) or 1)
        for position, tool_odds in zip(top.tolist(), odds, strict=True):
            if (lift := tool_odds * scale) >= MIN_LIFT:
                others, similarity = self.keywords.alike(position)
                row[others] += lift * similarity


class ScanRetriever:
    """Looks for the request's terms in each name and description. It needs no index."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._names = [tool.name for tool in tools]
        self._texts = [f"{tool.name} {tool.description[:200]}".casefold() for tool in tools]

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        found: list[list[Candidate]] = []
        for step in steps:
            if step.kind == "part" and len(steps) > 1:
                found.append([])
            else:
                found.append(self._scan(step.text, k))
        return found

    def _scan(self, text: str, k: int) -> list[Candidate]:
        scores = np.zeros(len(self._texts))
        # A stem may end in an i where the word has a y.
        stems = [term.removesuffix("i") for term in dict.fromkeys(terms(text)) if term not in WEAK_TERMS]
        for stem in stems[:MAX_SCANNED_TERMS]:
            holders = [position for position, held in enumerate(self._texts) if stem in held]
            scores[holders] += np.log((1 + len(scores)) / (1 + len(holders)))
        return _candidates(scores, self._names, k)
