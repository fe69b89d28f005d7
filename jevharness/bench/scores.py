"""The figures that every level of benchmark reports."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

BINS = 10


def score(
    confidences: Sequence[float], rights: Sequence[bool], delegated: Sequence[bool], milliseconds: Sequence[float]
) -> dict[str, float | None]:
    """Shares are in percent. The calibration error is the expected one, over bins of equal width."""
    if not len(confidences) == len(rights) == len(delegated) == len(milliseconds):
        raise ValueError("each answer needs a confidence, a result, a decision and a time")
    if not len(rights):
        return dict.fromkeys(("accuracy", "calibration_error", "delegated", "latency_ms", "latency_p99_ms"))
    sure = np.array(confidences, dtype=float)
    right = np.array(rights, dtype=float)
    gaps = np.bincount(np.minimum((sure * BINS).astype(int), BINS - 1), weights=sure - right)
    return {
        "accuracy": round(100 * float(right.mean()), 1),
        "calibration_error": round(100 * float(np.abs(gaps).sum()) / len(right), 1),
        "delegated": round(100 * float(np.mean(delegated)), 1),
        "latency_ms": round(float(np.median(milliseconds)), 2),
        "latency_p99_ms": round(float(np.percentile(milliseconds, 99)), 2),
    }
