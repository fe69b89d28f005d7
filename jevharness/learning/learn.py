"""Trains and calibrates a decider for each agent in some episodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from jevharness.calibration.certify import certify
from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import CallKey, Episode
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.training import Trained, idle_decider, train
from jevharness.deciders.registry import Named, make_deciders
from jevharness.errors import JevharnessError
from jevharness.learning.coverage import HeldOut
from jevharness.learning.exact import calibrate_writes, train_exact
from jevharness.learning.slips import find_slips
from jevharness.learning.stretches import between_compactions
from jevharness.model.grouping import Cohort, sort_by_agent
from jevharness.model.stored import Agent, CalibratedProfile, Model, Outcomes, Slips, task_mark
from jevharness.policy.rules import Policy, Thresholds, opted_in

TRAINING_SHARE = 0.6
"""Of the time, for the progress bar. The rest is calibration."""

Advance = Callable[[float], None]


class Learned(NamedTuple):
    model: Model | None
    episodes: int
    with_local_steps: int
    """Set aside, because what the agent itself would have done in them is unknown."""
    unlearned: int
    """In profiles with too few tasks, or with no lookup to learn."""
    held_out: Mapping[int, HeldOut]
    """By the identity of each episode that was learned from."""


def learn(
    episodes: Sequence[Episode], reads: Collection[str], config: Config, advance: Advance = lambda _: None
) -> Learned:
    usable = [episode for episode in episodes if not episode.has_local_steps]
    learner = _Learner(reads, config, make_deciders(config), lambda done: advance(done / len(usable)))
    agents = []
    for cohorts in sort_by_agent((episode for episode in usable if episode.steps), {*reads, *opted_in(config)}):
        if agent := learner.learn_agent(cohorts):
            agents.append(agent)
    return Learned(
        model=Model(agents=agents) if agents else None,
        episodes=len(episodes),
        with_local_steps=len(episodes) - len(usable),
        unlearned=len(usable) - len(learner.held_out),
        held_out=learner.held_out,
    )


@dataclass(frozen=True)
class _Learner:
    reads: Collection[str]
    config: Config
    deciders: Mapping[str, Named]
    advance: Advance
    """Takes a number of episodes."""
    held_out: dict[int, HeldOut] = field(default_factory=dict)

    def learn_agent(self, logged: list[Cohort]) -> Agent | None:
        """One decider serves all of an agent's LLMs, but each LLM needs its own evidence."""
        slips = find_slips([episode for cohort in logged for episode in cohort.episodes], self.reads, self.config)
        logged = [cohort for cohort in logged if _what_worked(cohort, slips).episodes]
        cohorts = [_what_worked(cohort, slips) for cohort in logged]
        episodes = [episode for cohort in cohorts for episode in cohort.episodes]
        has_writes = bool(opted_in(self.config))
        weight = 0.5 if has_writes else 1
        lookups = train(
            between_compactions(episodes),
            self.reads,
            lambda share: self.advance(TRAINING_SHARE * weight * share * len(episodes)),
        )
        if lookups is None and not has_writes:
            return None
        # An agent with nothing but writes to learn still needs a profile and habits.
        trained = lookups or Trained(idle_decider(self.reads), {})
        profiles = []
        for cohort in cohorts:
            profiles.append(self._calibrate(cohort, cohorts, trained, slips))
            self.advance((1 - TRAINING_SHARE) * weight * len(cohort.episodes))
        # A write in a failed episode counts against the bound, so none of those may be left out.
        exact = self._learn_writes(logged, profiles, trained) if has_writes else None
        if lookups is None and exact is None:
            return None
        for cohort, calibrated in zip(logged, profiles, strict=True):
            calibrated.outcomes = Outcomes.of(cohort.episodes)
            is_blocked = sum(calibrated.profile.blockers(self.config.providers).values()) > 0.5
            threshold_pair = None if is_blocked else calibrated.threshold_pair(self.config.calibration)
            for episode in cohort.episodes:
                self.held_out[id(episode)] = HeldOut(trained.decider_for(episode), calibrated.habits, threshold_pair)
        return Agent(
            name=episodes[0].conversation.agent,
            decider=trained.decider,
            profiles=profiles,
            exact=exact,
            trained_on={task_mark(episode.task) for episode in episodes},
            slips=slips,
        )

    def _calibrate(
        self, cohort: Cohort, cohorts: list[Cohort], trained: Trained, slips: Slips | None
    ) -> CalibratedProfile:
        others = [episode for other in cohorts if _differs_by_llm(other, cohort) for episode in other.episodes]
        risk = self.config.calibration.risk
        try:
            return certify(
                cohort, trained.decider_for, self.reads, self.config, self.deciders, risk, others=others, slips=slips
            )
        except Exception as error:
            if not self.deciders:
                raise
            raise JevharnessError(f"A decider failed while it was being calibrated: {error}") from None

    def _learn_writes(
        self, cohorts: list[Cohort], profiles: list[CalibratedProfile], lookups: Trained
    ) -> LearnedDecider | None:
        """Also gives each profile its evidence for them."""
        logged = [episode for cohort in cohorts for episode in cohort.episodes]
        served = [
            self._as_served(cohort.episodes, lookups, calibrated)
            for cohort, calibrated in zip(cohorts, profiles, strict=True)
        ]
        rearranged = [after for before, after in zip(logged, chain(*served), strict=True) if after is not before]
        tools = opted_in(self.config)
        exact = train_exact(
            [*logged, *rearranged], tools, self.reads, lambda share: self.advance(share * len(logged) / 2)
        )
        if exact is None:
            return None
        for cohort, episodes, calibrated in zip(cohorts, served, profiles, strict=True):
            calibrated.writes = calibrate_writes(cohort.episodes, episodes, exact, self.config.calibration)
        return exact.decider

    def _as_served(self, episodes: list[Episode], lookups: Trained, calibrated: CalibratedProfile) -> list[Episode]:
        """Local lookups run ahead of the agent, so a write is learned and proved in the states that they leave."""
        reads = frozenset(self.reads)
        if (threshold_pair := calibrated.threshold_pair(self.config.calibration)) is None:
            return episodes
        policy = Policy(reads, Thresholds(), self.config.limits.local_steps, calibrated.habits)
        replay = Replay(episodes, lookups.decider_for, reads)
        pairs = zip(episodes, replay.as_served(threshold_pair, policy), strict=True)
        return [served if _order(served) != _order(logged) else logged for logged, served in pairs]


def _what_worked(cohort: Cohort, slips: Slips | None) -> Cohort:
    if slips is None:
        return cohort
    kept = (True,) if slips.needs_success else (True, None)
    return cohort._replace(episodes=[episode for episode in cohort.episodes if episode.success in kept])


def _order(episode: Episode) -> list[list[CallKey]]:
    return [[call.key for call in message.calls] for message in episode.conversation.messages]


def _differs_by_llm(first: Cohort, second: Cohort) -> bool:
    return first.profile.prompt is second.profile.prompt and first.profile.llm != second.profile.llm
