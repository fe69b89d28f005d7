"""Tests a decider on a profile's episodes, which it must not have been trained on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from jevharness.calibration.evidence import Rung, Tally
from jevharness.calibration.threshold import LADDER, choose_threshold
from jevharness.config import Config
from jevharness.conversation import Episode, digest
from jevharness.deciders import Decider
from jevharness.habits import learn_habits
from jevharness.model import Standing
from jevharness.profile import Cohort
from jevharness.replay import Replay
from jevharness.step import USUALLY, Policy, Thresholds

MAX_EPISODES = 1000
"""More would narrow the bound very little."""


def certify(
    cohort: Cohort, decider_for: Callable[[Episode], Decider], reads: Collection[str], config: Config, risk: float
) -> Standing:
    profile, episodes = cohort
    policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps, learn_habits(episodes))
    replay = Replay(sorted(episodes, key=lambda episode: digest(episode.task))[:MAX_EPISODES], decider_for, reads)

    @cache
    def tally_at(rung: Rung) -> Tally:
        return replay.at(rung, policy)

    # The decider's own sense of when the agent asks first is out of date if the profile has changed.
    tools = tally_at(LADDER[-1]).tools
    if early := [name for name, tool in tools.items() if tool.early > USUALLY * (tool.local_calls - tool.wasted)]:
        policy = replace(policy, habits=policy.habits.model_copy(update={"asks_first": early}))
        tally_at.cache_clear()
    evidence = choose_threshold(tally_at, config.calibration.max_waste, risk)
    return Standing(profile=profile, habits=policy.habits, evidence=evidence)
