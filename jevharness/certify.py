"""Tests a decider on a profile's episodes, which it must not have been trained on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from itertools import groupby
from statistics import fmean

from jevharness.calibration.evidence import Bin, CurvePoint, Rung, Tally
from jevharness.calibration.threshold import LADDER, choose_by_cost, choose_threshold
from jevharness.config import LEARNED, Config
from jevharness.conversation import Episode, digest
from jevharness.deciders import Decider
from jevharness.deciders.registry import Named
from jevharness.habits import learn_habits
from jevharness.model import Standing
from jevharness.points.proposing import proposer, signature_of
from jevharness.profile import Cohort
from jevharness.replay import Replay
from jevharness.step import USUALLY, Policy, Thresholds

MAX_EPISODES = 1000
"""More would narrow the bound very little."""
MAX_REMOTE_EPISODES = 150
"""Each state is a request to the decider."""


def certify(
    cohort: Cohort,
    learned_for: Callable[[Episode], Decider],
    reads: Collection[str],
    config: Config,
    deciders: Mapping[str, Named],
    risk: float,
) -> Standing:
    profile, episodes = cohort
    policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps, learn_habits(episodes))
    signature = signature_of(config.points, deciders)
    most = MAX_EPISODES if signature == f"{LEARNED} {LEARNED}" else MAX_REMOTE_EPISODES
    sample = sorted(episodes, key=lambda episode: digest(episode.task))[:most]
    replay = Replay(sample, lambda episode: proposer(config.points, deciders, reads, learned_for(episode)), reads)

    @cache
    def tally_at(rung: Rung) -> Tally:
        return replay.at(rung, policy)

    # The decider's own sense of when the agent asks first is out of date if the profile has changed.
    tools = tally_at(LADDER[-1]).tools
    if early := [name for name, tool in tools.items() if tool.early > USUALLY * (tool.local_calls - tool.wasted)]:
        policy = replace(policy, habits=policy.habits.model_copy(update={"asks_first": early}))
        tally_at.cache_clear()
    if config.calibration.rule == "cost_benefit":
        evidence = choose_by_cost(tally_at, config.calibration, risk)
    else:
        evidence = choose_threshold(tally_at, config.calibration.max_waste, risk)
    evidence.curve = [
        CurvePoint(rung=rung, calls_saved=tally_at(rung).calls_saved, waste=tally_at(rung).waste) for rung in LADDER
    ]
    evidence.reliability = _bins(tally_at(LADDER[-1]).calls)
    return Standing(profile=profile, habits=policy.habits, evidence=evidence, deciders=signature)


def _bins(calls: list[tuple[float, bool]]) -> list[Bin]:
    groups = (list(group) for _, group in groupby(sorted(calls), lambda call: min(9, int(call[0] * 10))))
    return [
        Bin(confidence=fmean(c for c, _ in each), useful=fmean(u for _, u in each), calls=len(each)) for each in groups
    ]
