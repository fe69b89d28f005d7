"""Logistic models on terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from jevharness.deciders.learned.forest import Floats
from jevharness.deciders.learned.terms import BUCKETS, Terms


class Linear(BaseModel):
    bias: float = 0
    weights: dict[Annotated[int, Field(ge=0, lt=BUCKETS)], float] = {}


class Bag(NamedTuple):
    """Groups of terms, end to end."""

    terms: NDArray[np.int32]
    sizes: list[int]

    @classmethod
    def of(cls, groups: Terms) -> Bag:
        sizes = [len(group) for group in groups if group]
        return cls(np.fromiter(chain(*groups), np.int32, sum(sizes)), sizes)


def shares(sizes: Sequence[int]) -> Floats:
    """What each term of these groups counts for, so that a long group weighs no more than a short one."""
    counts = np.array(sizes, dtype=np.intp)
    return np.asarray(counts**-0.5).repeat(counts)


class Stack:
    """Several models as one table, so that terms are looked up once for all of them."""

    def __init__(self, models: Mapping[str, Linear]) -> None:
        self.columns = {name: column for column, name in enumerate(models)}
        self._terms = np.array(sorted({BUCKETS}.union(*(model.weights for model in models.values()))), dtype=np.int32)
        self._biases = np.array([model.bias for model in models.values()])
        self._table = np.zeros((len(self._terms), len(models)), dtype=np.float32)
        for column, model in enumerate(models.values()):
            self._table[self._terms.searchsorted([*model.weights]), column] = [*model.weights.values()]

    def _look_up(self, groups: Terms) -> tuple[NDArray[np.intp], Floats]:
        terms, sizes = Bag.of(groups)
        rows = self._terms.searchsorted(terms)
        return rows, shares(sizes) * (self._terms.take(rows) == terms)

    def all_of(self, groups: Terms) -> dict[str, float]:
        """Every model's log-odds for one input."""
        rows, counts = self._look_up(groups)
        return dict(zip(self.columns, (self._biases + counts @ self._table.take(rows, axis=0)).tolist(), strict=True))

    def rows_of(self, terms: NDArray[np.int32]) -> Floats:
        """Every model's log-odds for each row of terms, which count 1 each."""
        rows = self._terms.searchsorted(terms)
        rows[self._terms.take(rows) != terms] = len(self._terms) - 1
        return np.asarray(self._biases + self._table.take(rows, axis=0).sum(axis=1))

    def each_of(self, names: Sequence[str], inputs: Sequence[Terms]) -> Floats:
        """For each input, the log-odds of the model that is named for it."""
        rows, counts = self._look_up([group for groups in inputs for group in groups])
        owners = np.arange(len(inputs)).repeat([sum(map(len, groups)) for groups in inputs])
        columns = np.array([self.columns[name] for name in names])
        sums = np.bincount(owners, counts * self._table[rows, columns.take(owners)], len(inputs))
        return np.asarray(self._biases.take(columns) + sums)
