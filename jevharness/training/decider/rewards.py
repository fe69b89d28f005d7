"""The published reward of an episode, and the advantage of each choice within its group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean, pstdev

DISCOUNT = 0.95
STEP_WEIGHT = 1.0


def reward(success: bool, llm_calls: int, irreversible: bool) -> float:
    return success * (1 - 0.5 * min(llm_calls, 10) / 10) - 0.2 * irreversible


def advantages(rewards: Sequence[float], states: Sequence[Sequence[Hashable]]) -> list[list[float]]:
    """For episodes of one task, and the state at each of their choices.

    The episode's standardised reward, plus a step-level term: the discounted return from a state, standardised among
    all the group's visits to that state.
    """
    found = [[whole] * len(visited) for whole, visited in zip(_standardised(rewards), states, strict=True)]
    visits = defaultdict(list)
    for episode, visited in enumerate(states):
        for step, state in enumerate(visited):
            visits[state].append((episode, step))
    for alike in visits.values():
        returns = [rewards[episode] * DISCOUNT ** (len(states[episode]) - 1 - step) for episode, step in alike]
        for (episode, step), term in zip(alike, _standardised(returns), strict=True):
            found[episode][step] += STEP_WEIGHT * term
    return found


def _standardised(values: Sequence[float]) -> list[float]:
    mean = fmean(values)
    spread = pstdev(values)
    if spread <= 1e-9:
        return [0.0] * len(values)
    return [(value - mean) / spread for value in values]
