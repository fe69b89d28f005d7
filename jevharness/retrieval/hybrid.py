"""The built-in retrievers: keywords, vectors and usage in one score, and a plain scan for while they are built."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jevharness.conversation import Tool
from jevharness.retrieval.arrays import Floats, best
from jevharness.retrieval.keywords import Keywords
from jevharness.retrieval.specialist import Specialist
from jevharness.retrieval.stages import Candidate, Step
from jevharness.retrieval.terms import WEAK_TERMS, terms
from jevharness.retrieval.vectors import Vectors

KEYWORDS_ALONE = 0.55
KEYWORDS = 0.5
DENSE = 14.0
UNRELATED = 0.1
"""About the cosine between texts that have nothing to do with each other."""
USAGE_ALONE = 0.6
USAGE = 0.5
WHOLE = 0.25
"""A part leans this much on the whole request, which says what its pronouns mean."""
ALIKE_ALONE = 2.5
ALIKE = 1.0
ALIKE_OF = 3
CONTEXT_PEAK = 6.0
CONTEXT = 0.5
MAX_SCANNED_TERMS = 12


def _candidates(scores: Floats, names: Sequence[str], k: int) -> list[Candidate]:
    top = best(scores, k)
    return [Candidate(names[i], score) for i, score in zip(top.tolist(), scores[top].tolist(), strict=True)]


@dataclass(frozen=True)
class Hybrid:
    names: Sequence[str]
    keywords: Keywords
    vectors: Vectors | None = None
    specialist: Specialist | None = None
    prior: Floats | None = None

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        rows = self._matches(steps)
        whole = next((row for step, row in zip(steps, rows, strict=True) if step.kind == "whole"), None)
        lean = None if whole is None or len(steps) == 1 else WHOLE * whole
        at_home = np.zeros(1)
        for step, row in zip(steps, rows, strict=True):
            if step.kind == "context":
                # A long text matches many tools, and all of them are wanted, not only the best.
                row *= CONTEXT_PEAK / max(row.max(), CONTEXT_PEAK)
                at_home = np.maximum(at_home, CONTEXT * row)
        for step, row in zip(steps, rows, strict=True):
            if step.kind == "part" and lean is not None:
                row *= 1 - WHOLE
                row += lean
            if step.kind != "context":
                if len(at_home) > 1:
                    row += at_home
                if self.prior is not None and row.any():
                    row += self.prior
                self._spread(row)
        return [_candidates(row, self.names, k) for row in rows]

    def _matches(self, steps: Sequence[Step]) -> list[Floats]:
        rows = []
        for step in steps:
            words = terms(step.text)
            row = self.keywords.scores(words)
            row *= KEYWORDS if self.vectors else KEYWORDS_ALONE
            if self.specialist and step.kind != "context":
                row += (USAGE if self.vectors else USAGE_ALONE) * self.specialist.scores(words)
            rows.append(row)
        if self.vectors and steps:
            queries = self.vectors.encoder.queries(step.text for step in steps)
            cosines = (self.vectors.matrix @ queries.T).T
            if self.specialist:
                positions, moved = self.specialist.moved(self.vectors)
                cosines[:, positions] = queries @ moved.T
            for row, cosine in zip(rows, cosines, strict=True):
                row += DENSE * np.maximum(cosine - UNRELATED, 0)
        return rows

    def _spread(self, row: Floats) -> None:
        """Tools that resemble the best matches are likely too, even where they share no word with the request."""
        top = best(row, ALIKE_OF)
        shares = np.exp(row[top] - row[top[:1]])
        shares *= (ALIKE if self.vectors else ALIKE_ALONE) / (shares.sum() or 1)
        for position, share in zip(top.tolist(), shares.tolist(), strict=True):
            others, likeness = self.keywords.alike(position)
            row[others] += share * likeness


class Scan:
    """Looks for the request's terms in each name and description. It needs no index."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._names = [tool.name for tool in tools]
        self._texts = [f"{tool.name} {tool.description[:200]}".casefold() for tool in tools]

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        return [[] if step.kind == "part" and len(steps) > 1 else self._scan(step.text, k) for step in steps]

    def _scan(self, text: str, k: int) -> list[Candidate]:
        scores = np.zeros(len(self._texts))
        # A stem may end in an i where the word has a y.
        for term in [term.removesuffix("i") for term in dict.fromkeys(terms(text)) if term not in WEAK_TERMS][
            :MAX_SCANNED_TERMS
        ]:
            holders = [position for position, held in enumerate(self._texts) if term in held]
            scores[holders] += np.log((1 + len(scores)) / (1 + len(holders)))
        return _candidates(scores, self._names, k)
