"""Trees as plain numbers: safe to load, and much quicker on a few rows than scikit-learn's `predict`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator

Floats = NDArray[np.float64]
Rows = NDArray[np.float32]


class Forest(BaseModel):
    """The nodes of all trees in one table. A leaf's children are itself, so every walk can take `depth` steps."""

    depth: int = 0
    roots: list[int] = [0]
    features: list[int] = [0]
    thresholds: list[float] = [0]
    children: list[int] = [0, 0]
    """Left, then right, for each node."""
    at_once: list[float] = [0]
    """The share of a leaf's calls that the agent made before it spoke."""
    after_speaking: list[float] = [0]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        nodes = len(self.features)
        links = self.roots + self.children
        sized = {*map(len, (self.thresholds, self.at_once, self.after_speaking)), len(self.children) / 2} == {nodes}
        if not sized or not self.roots or not 0 <= self.depth <= 32 or min(links) < 0 or max(links) >= nodes:
            raise ValueError("the trees are incomplete")
        return self

    @cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        indexes = (np.array(column, dtype=np.intp) for column in (self.roots, self.features, self.children))
        return *indexes, np.array(self.thresholds, dtype=np.float32), np.array([self.at_once, self.after_speaking])

    def chances(self, rows: Rows) -> Floats:
        """That each row's call is made at once, and that it is made after speaking."""
        roots, features, children, thresholds, shares = self._arrays
        cells = rows.ravel()
        starts = np.arange(0, rows.size, rows.shape[1]).repeat(len(roots))
        nodes = np.tile(roots, len(rows))
        for _ in range(self.depth):
            nodes = children.take(nodes + nodes + (cells.take(starts + features.take(nodes)) > thresholds.take(nodes)))
        chances: Floats = shares.take(nodes, axis=1).reshape(2, len(rows), -1).sum(axis=2) / len(roots)
        return chances
