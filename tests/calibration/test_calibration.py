"""The bound, by simulation. Tasks differ in how much they waste, so the calls of one task are correlated."""

import numpy as np
import pytest

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.threshold import LADDER, choose_threshold
from jevharness.policy.evidence import Tally

RUNGS = len(LADDER)
RISK, SLACK = 0.1, 0.03


def task_rates(rng, mean, correlation, tasks):
    if correlation == 1:
        return (rng.random(tasks) < mean).astype(float)
    spread = 1 / correlation - 1
    return rng.beta(mean * spread, (1 - mean) * spread, tasks)


@pytest.mark.parametrize("tasks", [15, 30, 100])
@pytest.mark.parametrize("correlation", [0.01, 0.3, 0.7, 1])
@pytest.mark.parametrize("sizes", ["even", "skewed"])
def test_the_bound_is_exceeded_no_more_often_than_its_confidence_allows(tasks, correlation, sizes):
    rng, exceeded, runs = np.random.default_rng(0), 0, 2000
    for _ in range(runs):
        calls = 1 + rng.poisson(4, tasks) if sizes == "even" else rng.geometric(0.15, tasks)
        wasted = rng.binomial(calls, task_rates(rng, 0.2, correlation, tasks))
        exceeded += waste_bound(list(zip(calls.tolist(), wasted.tolist(), strict=True)), RISK) < 0.2
    assert exceeded / runs <= RISK + SLACK


def simulated_replay(rng, tasks, added_waste):
    """Each rung adds calls that are wasted at its own rate. A bad task is bad on every rung."""
    badness = task_rates(rng, 0.5, 0.5, tasks) * 2
    calls = rng.poisson(1.0, (len(LADDER), tasks))
    wasted = rng.binomial(calls, np.outer(added_waste, badness))

    def replay(rung):
        made, lost = (each[: LADDER.index(rung) + 1].sum(axis=0).tolist() for each in (calls, wasted))
        return Tally(
            tasks=tasks,
            steps=10_000,
            llm_calls=10_000 - sum(made) + sum(lost),
            local_calls=sum(made),
            cached_cost_alone=1,
            clusters=list(zip(made, lost, strict=True)),
        )

    return replay


@pytest.mark.parametrize("added_waste", [np.linspace(0.05, 0.5, RUNGS), np.full(RUNGS, 0.201)], ids=["rising", "flat"])
@pytest.mark.parametrize("tasks", [30, 100])
def test_trying_many_thresholds_keeps_the_bound(added_waste, tasks):
    rng, true_waste = np.random.default_rng(1), np.cumsum(added_waste) / np.arange(1, RUNGS + 1)
    rungs = [choose_threshold(simulated_replay(rng, tasks, added_waste), 0.2, RISK).rung for _ in range(600)]
    assert np.mean([rung is not None and true_waste[LADDER.index(rung)] > 0.2 for rung in rungs]) <= RISK + SLACK


def test_a_good_policy_passes_and_a_small_sample_says_how_much_more_it_needs():
    rng, waste = np.random.default_rng(2), np.full(RUNGS, 0.05)
    assert choose_threshold(simulated_replay(rng, 70, waste), 0.2, RISK).rung == LADDER[-1]
    scant = [choose_threshold(simulated_replay(rng, 6, waste), 0.2, RISK) for _ in range(21)]
    assert {each.rung for each in scant} == {None}
    assert 5 <= np.median([each.more_tasks or np.inf for each in scant]) <= 40
