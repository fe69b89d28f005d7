"""Chooses the thresholds that save most while the bound on waste holds."""

from __future__ import annotations

import math
from collections.abc import Callable

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.cost_benefit import Case, cost_benefit_threshold, estimate_error_cost
from jevharness.config import Calibration
from jevharness.policy.evidence import Evidence, Rung, Tally

ALL_ROUTINE = Rung(0.6, None)
EVEN = Rung(0.5, 0.5)
LADDER = (
    *(Rung(threshold, None) for threshold in (0.95, 0.9, 0.8, 0.6)),
    *(Rung(0.6, threshold) for threshold in (0.9, 0.8, 0.7, 0.6)),
    *(Rung(threshold, threshold) for threshold in (0.5, 0.4)),
)
"""Each rung admits more calls than the one before. A wasted lookup costs far less than the LLM call that a useful one
saves, so even a call that is more likely wasted than not can pay. The steps are wide, since on small logs each
rung is one more chance for the sequence to stop."""

LIKELY = 0.7
MAX_TURNS_ADDED = 0.08
"""A local step that saves no LLM call still uses a turn of the host's limit."""


def choose_threshold(replay: Callable[[Rung], Tally], max_waste: float, risk: float) -> Evidence:
    """Fixed-sequence testing: go down the ladder and stop at the first failure, so that the risk is spent once."""
    best: Evidence | None = None
    for rung in LADDER[_start(replay, fewest_tasks(max_waste, risk)) :]:
        tally = replay(rung)
        evidence = Evidence(tally=tally, bound=waste_bound(tally.clusters, risk), max_waste=max_waste, risk=risk)
        if evidence.bound > max_waste:
            return best or evidence.model_copy(update={"more_tasks": _more_tasks(tally, max_waste, risk)})
        if _pays(tally) and (best is None or _is_better(rung, tally, best.tally)):
            best = evidence.model_copy(update={"rung": rung})
    return best or evidence


def choose_by_cost(replay: Callable[[Rung], Tally], wanted: Calibration, risk: float) -> Evidence:
    """The published rule, on every call that the lowest rung makes. The bound is reported, but decides nothing."""
    lowest = replay(LADDER[-1])
    error_cost = wanted.error_cost or estimate_error_cost(lowest.outcomes)
    threshold = cost_benefit_threshold([Case(*call) for call in lowest.calls], error_cost, wanted.call_cost)
    rung = None if threshold is None else Rung(threshold, threshold)
    tally = replay(rung) if rung else lowest
    bound = waste_bound(tally.clusters, risk)
    return Evidence(rung=rung, tally=tally, bound=bound, max_waste=wanted.max_waste, risk=risk, rule=wanted.rule)


def _start(replay: Callable[[Rung], Tally], fewest: int) -> int:
    """Rungs that make few calls fail for want of data, which would end the sequence at once. Waste plays no part."""

    def tasks(rung: Rung) -> int:
        return sum(calls > 0 for calls, _ in replay(rung).clusters)

    enough_calls, enough_tasks = replay(ALL_ROUTINE).local_calls / 2, min(6 * fewest, 0.8 * tasks(EVEN))
    if tasks(ALL_ROUTINE) >= 2 * fewest:
        enough_tasks = min(enough_tasks, 0.95 * tasks(ALL_ROUTINE))
    starts = (
        i for i, rung in enumerate(LADDER) if replay(rung).local_calls >= enough_calls and tasks(rung) >= enough_tasks
    )
    return next(starts)


def _pays(tally: Tally) -> bool:
    saves = tally.llm_calls < tally.steps and tally.cached_cost < tally.cached_cost_alone
    return saves and tally.turns <= (1 + MAX_TURNS_ADDED) * tally.steps


def _is_better(rung: Rung, tally: Tally, best: Tally) -> bool:
    """Among equals a lower threshold leaves room for new tasks, down to where a call is still likely."""
    return _worth(tally) > _worth(best) or (_worth(tally) == _worth(best) and (rung.other or 1) >= LIKELY)


def _worth(tally: Tally) -> float:
    """A point of calls is not bought with more than a point of cost."""
    return tally.calls_saved - tally.cached_cost / tally.cached_cost_alone


def _more_tasks(tally: Tally, max_waste: float, risk: float) -> int | None:
    scales = (1.2**power for power in range(1, 27))
    scale = next((scale for scale in scales if waste_bound(tally.clusters, risk, scale) <= max_waste), None)
    return None if scale is None else math.ceil(tally.tasks * (scale - 1) / 5) * 5


def fewest_tasks(max_waste: float, risk: float) -> int:
    """How many tasks it takes to meet the bound if no call is ever wasted."""
    return math.ceil(math.log(risk) / math.log(1 - max_waste))
