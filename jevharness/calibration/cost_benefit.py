"""The published rule: accept where the expected cost of errors is under that of the LLM's errors and its call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

BIN = 20
MIN_ERROR_COST = 0.01


class Case(NamedTuple):
    confidence: float
    right: bool
    llm_right: bool = True


def cost_benefit_threshold(cases: Sequence[Case], error_cost: float, call_cost: float) -> float | None:
    """The lowest confidence from which its bin, and every bin above it, does no worse than the LLM."""
    ordered = sorted(cases, key=lambda case: -case.confidence)
    threshold = None
    start = 0
    while len(ordered) - start >= BIN:
        end = start + BIN if len(ordered) - start >= 2 * BIN else len(ordered)
        # A threshold cannot part equal confidences.
        while end < len(ordered) and ordered[end].confidence == ordered[end - 1].confidence:
            end += 1
        if fmean(case.right - case.llm_right for case in ordered[start:end]) * error_cost + call_cost < 0:
            break
        threshold = ordered[end - 1].confidence
        start = end
    return threshold


def estimate_error_cost(episodes: Iterable[tuple[bool, bool | None]]) -> float:
    """From whether each episode had an error, and succeeded: the gap in success. Unknown, an error costs a success."""
    known = [(erred, success) for erred, success in episodes if success is not None]
    clean, flawed = ([success for erred, success in known if erred == kind] for kind in (False, True))
    return max(MIN_ERROR_COST, fmean(clean) - fmean(flawed)) if min(len(clean), len(flawed)) >= 5 else 1.0
