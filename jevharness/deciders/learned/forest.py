"""Boosted trees as plain numbers: safe to load, and much quicker on a few rows than scikit-learn's `predict`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator

Floats = NDArray[np.float64]


class Forest(BaseModel):
    """The nodes of all trees in one table. A leaf's children are itself, so every walk can take `depth` steps."""

    bias: float
    depth: int = 0
    roots: list[int] = []
    features: list[int] = []
    thresholds: list[float] = []
    children: list[int] = []
    """Left, then right, for each node."""
    values: list[float] = []

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        nodes = len(self.values)
        sized = len(self.features) == len(self.thresholds) == nodes and len(self.children) == 2 * nodes
        if not sized or not 0 <= self.depth <= 32 or not all(0 <= node < nodes for node in self.roots + self.children):
            raise ValueError("the trees are incomplete")
        return self

    @cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        indexes = (np.array(each, dtype=np.intp) for each in (self.roots, self.features, self.children))
        return *indexes, np.array(self.thresholds), np.array(self.values)

    def probabilities(self, rows: Floats) -> Floats:
        roots, features, children, thresholds, values = self._arrays
        cells = rows.ravel()
        starts = np.arange(0, rows.size, rows.shape[1])[:, None]
        nodes = np.broadcast_to(roots, (len(rows), len(roots)))
        for _ in range(self.depth):
            nodes = children.take(2 * nodes + (cells.take(starts + features.take(nodes)) > thresholds.take(nodes)))
        return sigmoid(self.bias + values.take(nodes).sum(axis=1))


def sigmoid(scores: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(scores / 2)
