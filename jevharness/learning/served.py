"""Logged episodes as they would have gone with local lookups, for what is calibrated after those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.learning.coverage import HeldOut
from jevharness.policy.rules import Policy, Thresholds

Serve = Callable[[Sequence[Episode]], list[Episode]]


def as_served(
    episodes: Sequence[Episode], held_out: Mapping[int, HeldOut], reads: Collection[str], config: Config
) -> list[Episode]:
    """In the same order, each by a decider that never saw its task. A share stays as it is, for the control group."""
    by_profile = defaultdict(list)
    for number, episode in enumerate(episodes):
        is_control = int((number + 1) * config.control) > int(number * config.control)
        if (judge := held_out.get(id(episode))) and not is_control and not config.shadow:
            by_profile[id(judge.habits)].append(episode)
    served: dict[int, Episode] = {}
    for members in by_profile.values():
        judge = held_out[id(members[0])]
        if judge.threshold_pair:
            policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps, judge.habits)
            replay = Replay(members, lambda episode: held_out[id(episode)].decider, reads)
            served.update(zip(map(id, members), replay.as_served(judge.threshold_pair, policy), strict=True))
    return [served.get(id(episode), episode) for episode in episodes]
