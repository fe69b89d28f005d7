"""The bound, by simulation. Tasks differ in how much they waste, so the calls of one task are correlated."""

from functools import reduce

import numpy as np
import pytest

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.threshold import THRESHOLD_PAIRS, choose_threshold
from jevharness.monitoring.promotion import LOOKS, SHARES
from jevharness.policy.evidence import Tally

PAIRS = len(THRESHOLD_PAIRS)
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


def simulated_replay(rng, tasks, added_waste, foretold=None):
    """Each threshold adds calls that are wasted at its own rate. A bad task is bad at every threshold.

    The decider's confidences foretell the true rates, unless others are given.
    """
    doubts = added_waste if foretold is None else foretold
    badness = task_rates(rng, 0.5, 0.5, tasks) * 2
    calls = rng.poisson(1.0, (len(THRESHOLD_PAIRS), tasks))
    wasted = rng.binomial(calls, np.outer(added_waste, badness))

    def replay(pair):
        made, lost = (each[: THRESHOLD_PAIRS.index(pair) + 1].sum(axis=0).tolist() for each in (calls, wasted))
        return Tally(
            tasks=tasks,
            steps=10_000,
            llm_calls=10_000 - sum(made) + sum(lost),
            local_calls=sum(made),
            cached_cost_alone=1,
            doubt=float((calls.sum(axis=1) * doubts)[: THRESHOLD_PAIRS.index(pair) + 1].sum()),
            clusters=list(zip(made, lost, strict=True)),
        )

    return replay


@pytest.mark.parametrize("added_waste", [np.linspace(0.05, 0.5, PAIRS), np.full(PAIRS, 0.201)], ids=["rising", "flat"])
@pytest.mark.parametrize("tasks", [30, 100])
def test_trying_many_thresholds_keeps_the_bound(added_waste, tasks):
    rng, true_waste = np.random.default_rng(1), np.cumsum(added_waste) / np.arange(1, PAIRS + 1)
    pairs = [choose_threshold(simulated_replay(rng, tasks, added_waste), 0.2, RISK).threshold_pair for _ in range(600)]
    assert (
        np.mean([pair is not None and true_waste[THRESHOLD_PAIRS.index(pair)] > 0.2 for pair in pairs]) <= RISK + SLACK
    )


def test_a_good_policy_passes_and_a_small_sample_says_how_much_more_it_needs():
    rng, waste = np.random.default_rng(2), np.full(PAIRS, 0.05)
    assert choose_threshold(simulated_replay(rng, 70, waste), 0.2, RISK).threshold_pair == THRESHOLD_PAIRS[-1]
    scant = [choose_threshold(simulated_replay(rng, 6, waste), 0.2, RISK) for _ in range(21)]
    assert {each.threshold_pair for each in scant} == {None}
    assert 5 <= np.median([each.more_tasks or np.inf for each in scant]) <= 40


@pytest.mark.parametrize("tasks", [30, 100])
def test_confidences_that_mislead_do_not_weaken_the_bound(tasks):
    rng = np.random.default_rng(3)
    replays = (simulated_replay(rng, tasks, np.full(PAIRS, 0.201), np.linspace(0, 0.1, PAIRS)) for _ in range(600))
    assert (
        np.mean([choose_threshold(replay, 0.2, RISK).threshold_pair is not None for replay in replays]) <= RISK + SLACK
    )


def test_sure_calls_go_live_although_the_others_are_worse_than_they_seem():
    rng = np.random.default_rng(4)
    waste = np.array([0.01] + [0.45] * (PAIRS - 1))
    replays = (simulated_replay(rng, 80, waste, np.full(PAIRS, 0.02)) for _ in range(50))
    assert (
        np.mean([choose_threshold(replay, 0.2, RISK).threshold_pair == THRESHOLD_PAIRS[0] for replay in replays]) > 0.8
    )


@pytest.mark.parametrize("logged_tasks", [0, 30])
def test_looking_again_as_episodes_come_keeps_the_bound(logged_tasks):
    rng = np.random.default_rng(5)
    waste = np.full(PAIRS, 0.201)

    def goes_live():
        replays = [simulated_replay(rng, logged_tasks, waste)]
        for earlier, size, share in zip((0, *LOOKS), LOOKS[:4], SHARES, strict=False):
            replays.append(simulated_replay(rng, size - earlier, waste))
            pooled = {pair: reduce(Tally.plus, (replay(pair) for replay in replays)) for pair in THRESHOLD_PAIRS}
            if choose_threshold(pooled.__getitem__, 0.2, RISK * share).threshold_pair:
                return True
        return False

    assert np.mean([goes_live() for _ in range(200)]) <= RISK + SLACK
