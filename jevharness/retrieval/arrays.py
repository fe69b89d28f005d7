"""Scores and vectors as arrays, with a column or a row for each tool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Positions = NDArray[np.integer[Any]]
Postings = tuple[Positions, Floats]
"""The tools that a term points to, and how strongly."""


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled.astype(np.float32)


def summed(postings: Sequence[Postings], size: int) -> Floats:
    if not postings:
        return np.zeros(size)
    positions, weights = zip(*postings, strict=True)
    return np.bincount(np.concatenate(positions), np.concatenate(weights), size).astype(float, copy=False)


def best(scores: Floats, k: int, floor: float = 0) -> Positions:
    """Where the k highest positive scores are, highest first. Ties go to the earlier tool on every machine.

    `floor` is a score that k are known to reach.
    """
    if floor <= 0:
        # The k-th best of a sample is a floor for the k-th best of all, and far cheaper than partitioning all.
        sample = scores[:: max(1, len(scores) // (16 * k))].copy()
        sample.sort()
        floor = sample[-k] if len(sample) >= k else 0
    (kept,) = (scores >= floor if floor > 0 else scores > 0).nonzero()
    values = scores[kept]
    if len(kept) > 3 * k:
        values.sort()
        kept = kept[scores[kept] >= values[-k]]
        values = scores[kept]
    return kept[(-values).argsort(kind="stable")[:k]]
