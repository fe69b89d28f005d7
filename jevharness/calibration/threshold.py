"""Chooses the thresholds that save most while the bound on waste holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from jevharness.calibration.bound import foretold_bound, waste_bound
from jevharness.calibration.cost_benefit import Case, cost_benefit_threshold, estimate_error_cost
from jevharness.config import Calibration
from jevharness.policy.evidence import Evidence, Tally, ThresholdPair

THRESHOLD_PAIRS = (
    *(ThresholdPair(threshold, None) for threshold in (0.95, 0.9, 0.8, 0.7)),
    *(ThresholdPair(0.7, threshold) for threshold in (0.9, 0.8, 0.7)),
    *(ThresholdPair(threshold, threshold) for threshold in (0.6, 0.5, 0.4, 0.3)),
)
"""Each pair admits more calls than the one before. A wasted lookup costs far less than the LLM call that a useful one
saves, so even a call that is more likely wasted than not can pay. The steps are wide, since on small logs each
pair is one more chance for the sequence to stop."""

RESERVE = 0.25
ROOM = 0.8
OPTIMISM = 0.6
"""A threshold passes only where waste came out low, so that is the case to plan for."""
LIKELY = 0.7
MIN_CALLS_GAINED = 3
"""By a threshold under that. Fewer may be luck."""
MAX_TURNS_ADDED = 0.08
"""A local step that saves no LLM call still uses a turn of the host's limit."""


def choose_threshold(replay: Callable[[ThresholdPair], Tally], max_waste: float, risk: float) -> Evidence:
    """The fallback procedure (Wiens, 2003): a test that passes hands its risk on to the next, and one that fails
    loses it. So the risk is spent once, however many thresholds are tried."""
    entries = _entries([replay(pair) for pair in THRESHOLD_PAIRS], max_waste, risk)
    best: Evidence | None = None
    held = 0.0
    for number, pair in enumerate(THRESHOLD_PAIRS):
        held = min(risk, held + entries.get(number, 0))
        if not held:
            continue
        tally = replay(pair)
        bound = waste_bound(tally.clusters, held)
        if bound > max_waste:
            held = 0
        elif pays(tally) and (best is None or _is_better(pair, tally, best.tally)):
            best = Evidence(threshold_pair=pair, tally=tally, bound=bound, max_waste=max_waste, risk=risk)
    return best or _shortfall(replay(THRESHOLD_PAIRS[max(entries)]), max_waste, risk)


def _entries(tallies: Sequence[Tally], max_waste: float, risk: float) -> dict[int, float]:
    """Where testing starts, with how much of the risk. The decider's confidences choose, and waste plays no part.

    Most goes to the pair that is likeliest to pass. If a surer one could pass as well, it gets a little, so that tools
    that are nearly always right do not fall with the others.
    """
    expected = [expected_bound(tally, risk) for tally in tallies]
    main = max(number for number, bound in enumerate(expected) if bound == min(expected))
    reserve = RESERVE * risk
    surer = (number for number in range(main) if expected_bound(tallies[number], reserve) <= ROOM * max_waste)
    if (first := next(surer, None)) is None:
        return {main: risk}
    return {first: reserve, main: risk - reserve}


def expected_bound(tally: Tally, risk: float) -> float:
    """The bound if calls were wasted as often as their confidences say."""
    return foretold_bound([calls for calls, _ in tally.clusters], OPTIMISM * tally.doubt, risk)


def _shortfall(tally: Tally, max_waste: float, risk: float) -> Evidence:
    bound = waste_bound(tally.clusters, risk)
    more_tasks = tasks_needed(tally, max_waste, risk) if bound > max_waste else None
    return Evidence(tally=tally, bound=bound, max_waste=max_waste, risk=risk, more_tasks=more_tasks)


def choose_by_cost(replay: Callable[[ThresholdPair], Tally], wanted: Calibration, risk: float) -> Evidence:
    """The published rule, on every call that the lowest threshold makes. The bound is reported, but decides nothing."""
    lowest = replay(THRESHOLD_PAIRS[-1])
    error_cost = wanted.error_cost or estimate_error_cost(lowest.outcomes)
    threshold = cost_benefit_threshold([Case(*call) for call in lowest.calls], error_cost, wanted.call_cost)
    pair = None if threshold is None else ThresholdPair(threshold, threshold)
    tally = replay(pair) if pair else lowest
    bound = waste_bound(tally.clusters, risk)
    return Evidence(
        threshold_pair=pair, tally=tally, bound=bound, max_waste=wanted.max_waste, risk=risk, rule=wanted.rule
    )


def pays(tally: Tally) -> bool:
    saves = tally.llm_calls < tally.steps and tally.cached_cost < tally.cached_cost_alone
    return saves and tally.turns <= (1 + MAX_TURNS_ADDED) * tally.steps


def _is_better(pair: ThresholdPair, tally: Tally, best: Tally) -> bool:
    """Among equals a lower threshold leaves room for new tasks, down to where a call is still likely."""
    if (pair.other or 1) >= LIKELY:
        return _worth(tally) >= _worth(best)
    return _worth(tally) > _worth(best) and best.llm_calls - tally.llm_calls >= MIN_CALLS_GAINED


def _worth(tally: Tally) -> float:
    """A point of calls is not bought with more than a point of cost."""
    return tally.calls_saved - tally.cached_cost / tally.cached_cost_alone


def tasks_needed(tally: Tally, max_waste: float, risk: float) -> int | None:
    scales = (1.2**power for power in range(1, 27))
    scale = next((scale for scale in scales if waste_bound(tally.clusters, risk, scale) <= max_waste), None)
    return None if scale is None else math.ceil(tally.tasks * (scale - 1) / 5) * 5


def fewest_tasks(max_waste: float, risk: float) -> int:
    """How many tasks it takes to meet the bound if no call is ever wasted."""
    return math.ceil(math.log(risk) / math.log(1 - max_waste))
