"""Logged episodes as they would have gone with local lookups, for what is calibrated after those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import Episode, Message
from jevharness.learning.coverage import HeldOut
from jevharness.policy.evidence import ThresholdPair
from jevharness.policy.rules import Policy, Thresholds

Serve = Callable[[Sequence[Episode]], list[Episode]]
Played = TypeVar("Played")


@dataclass(frozen=True)
class Serving:
    """Each episode is played by a decider that never saw its task."""

    held_out: Mapping[int, HeldOut]
    reads: Collection[str]
    config: Config

    def __call__(self, episodes: Sequence[Episode]) -> list[Episode]:
        """In the same order. A share stays as it is, for the control group."""
        control = self.config.control
        treated = [
            episode
            for number, episode in enumerate(episodes)
            if int((number + 1) * control) == int(number * control) and not self.config.shadow
        ]
        served = self._played(treated, Replay.as_served)
        return [served.get(id(episode), episode) for episode in episodes]

    def histories(self, episodes: Sequence[Episode]) -> list[Sequence[Message]]:
        """As they would go once live, with every wasted call."""
        played = self._played(episodes, Replay.histories)
        return [played.get(id(episode), episode.conversation.messages) for episode in episodes]

    def _played(
        self, episodes: Sequence[Episode], play: Callable[[Replay, ThresholdPair, Policy], list[Played]]
    ) -> dict[int, Played]:
        """By the identity of each episode whose profile is proved."""
        by_profile = defaultdict(list)
        for episode in episodes:
            if judge := self.held_out.get(id(episode)):
                by_profile[id(judge.habits)].append(episode)
        played: dict[int, Played] = {}
        for members in by_profile.values():
            judge = self.held_out[id(members[0])]
            if judge.threshold_pair:
                policy = Policy(frozenset(self.reads), Thresholds(), self.config.limits.local_steps, judge.habits)
                replay = Replay(members, lambda episode: self.held_out[id(episode)].decider, self.reads)
                played.update(zip(map(id, members), play(replay, judge.threshold_pair, policy), strict=True))
        return played
