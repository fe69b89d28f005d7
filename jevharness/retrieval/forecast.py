"""How likely each tool is to be needed after some words, as plain JSON. It holds hashed terms, never a request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import hashed

RANKED = 30
"""How many of the search's results count."""
RARE = 0.01


class Clues(NamedTuple):
    """What a forecast is made from."""

    terms: frozenset[int]
    matches: Mapping[str, float]
    """What a search for the same words returns, best first, with each tool's score."""


def terms_of(text: str) -> frozenset[int]:
    return frozenset(map(hashed, terms(text)))


class TermModel(BaseModel, frozen=True):
    """A linear regression from terms to each tool's use."""

    tools: list[str]
    shares: list[float]
    """Of the examples, those that needed each tool."""
    idf: dict[int, float]
    weights: list[list[float]]
    """A row for each term and a column for each tool."""
    intercepts: list[float]

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {term: row for row, term in enumerate(self.idf)}

    @cached_property
    def _matrix(self) -> Floats:
        return np.array(self.weights).reshape(len(self.idf), len(self.tools))

    def estimates(self, words: frozenset[int]) -> Floats:
        known = sorted(words & self.idf.keys())
        values = np.array([self.idf[term] for term in known])
        rows = self._matrix[[self._rows[term] for term in known]]
        estimates: Floats = self.intercepts + values @ rows / (np.linalg.norm(values) or 1)
        return estimates

    def features(self, clues: Clues, positions: Mapping[str, int]) -> Floats:
        """A row for each tool. No column depends on a tool's name, so tools that were never used have a chance too."""
        estimate, share, match = np.zeros((3, len(positions)))
        own = [column for column, name in enumerate(self.tools) if name in positions]
        rows = [positions[self.tools[column]] for column in own]
        estimate[rows] = self.estimates(clues.terms)[own].clip(0, 1)
        share[rows] = np.array(self.shares)[own]
        rank = np.full(len(positions), float(RANKED))
        for place, (name, score) in enumerate(islice(clues.matches.items(), RANKED)):
            if name in positions:
                rank[positions[name]] = place
                match[positions[name]] = min(score, 1)
        from_usage = 4 * estimate, np.log(estimate + RARE), np.log(share + RARE), share > 0
        from_search = 2 * match, np.log(match + RARE), np.log1p(rank)
        return np.column_stack([*from_usage, *from_search, np.ones(len(positions))])


class Forecast(BaseModel, frozen=True):
    terms: TermModel
    coefficients: list[float]
    """Of a logistic regression on the features, fitted on held-out tasks."""

    def chances(self, clues: Clues, positions: Mapping[str, int]) -> Floats:
        return chances_from(self.terms.features(clues, positions), self.coefficients)


def chances_from(features: Floats, coefficients: Sequence[float]) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-features @ np.array(coefficients)))
    return chances
