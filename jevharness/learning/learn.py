"""Trains and calibrates a decider for each agent in some episodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from jevharness.calibration.certify import certify
from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.training import Trained, idle_decider, train
from jevharness.deciders.registry import Named, make_deciders
from jevharness.errors import JevharnessError
from jevharness.learning.exact import license_tools, train_exact
from jevharness.model.grouping import Cohort, sort_by_agent
from jevharness.model.stored import Agent, Model, Standing, task_mark
from jevharness.policy.rules import Policy, Thresholds, opted_in


class Learned(NamedTuple):
    model: Model | None
    episodes: int
    with_local_steps: int
    """Set aside, because what the agent itself would have done in them is unknown."""
    unlearned: int
    """In profiles with too few tasks, or with no lookup to learn."""


def learn(
    episodes: Sequence[Episode],
    reads: Collection[str],
    config: Config,
    advance: Callable[[float], None] = lambda _: None,
) -> Learned:
    deciders = make_deciders(config)
    usable = [episode for episode in episodes if not episode.has_local_steps]
    agents = [
        agent
        for cohorts in sort_by_agent((episode for episode in usable if episode.steps), {*reads, *opted_in(config)})
        if (agent := _learn_agent(cohorts, reads, config, deciders, lambda share: advance(share / len(usable))))
    ]
    learned = sum(agent_episodes for _, agent_episodes in agents)
    model = Model(agents=[agent for agent, _ in agents]) if agents else None
    return Learned(model, len(episodes), len(episodes) - len(usable), len(usable) - learned)


def _learn_agent(
    cohorts: list[Cohort],
    reads: Collection[str],
    config: Config,
    deciders: Mapping[str, Named],
    advance: Callable[[float], None],
) -> tuple[Agent, int] | None:
    """One decider serves all of an agent's LLMs, but each LLM needs its own evidence."""
    episodes = [episode for _, members in cohorts for episode in members]
    finals = opted_in(config)
    work = len(episodes) * (0.5 if finals else 1)
    lookups = train(episodes, reads, lambda share: advance(0.6 * share * work))
    if lookups is None and not finals:
        return None
    # An agent with nothing but writes to learn still needs a profile and habits.
    trained = lookups or Trained(idle_decider(reads), defaultdict(lambda: idle_decider(reads)))
    standings = []

    def held_out(episode: Episode) -> LearnedDecider:
        return trained.held_out[episode.task]

    for cohort in cohorts:
        try:
            others = [episode for other in cohorts if _differs_by_llm(other, cohort) for episode in other.episodes]
            standings.append(certify(cohort, held_out, reads, config, deciders, config.calibration.risk, others=others))
        except Exception as error:
            if not deciders:
                raise
            raise JevharnessError(f"A decider failed while it was being calibrated: {error}") from None
        advance(0.4 * work * len(cohort[1]) / len(episodes))
    exact = None
    if finals:
        served = [
            _as_served(members, trained, standing, config)
            for (_, members), standing in zip(cohorts, standings, strict=True)
        ]
        rearranged = [after for before, after in zip(episodes, chain(*served), strict=True) if after is not before]
        exact = train_exact([*episodes, *rearranged], finals, reads, lambda share: advance(share * work))
        for (_, members), again, standing in zip(cohorts, served, standings, strict=True):
            standing.licences = license_tools(members, again, exact, config.calibration) if exact else {}
    if lookups is None and exact is None:
        return None
    tasks = {task_mark(episode.task) for episode in episodes}
    agent = Agent(
        decider=trained.decider, standings=standings, exact=exact.decider if exact else None, trained_on=tasks
    )
    return agent, len(episodes)


def _differs_by_llm(first: Cohort, second: Cohort) -> bool:
    return first.profile.prompt is second.profile.prompt and first.profile.llm != second.profile.llm


def _as_served(episodes: list[Episode], lookups: Trained, standing: Standing, config: Config) -> list[Episode]:
    """Local lookups run ahead of the agent, so a write is learned and proved in the states that they leave."""
    reads = frozenset(lookups.decider.reads)
    if (rung := standing.rung(config.calibration)) is None:
        return episodes
    policy = Policy(reads, Thresholds(), config.limits.local_steps, standing.habits)
    return Replay(episodes, lambda episode: lookups.held_out[episode.task], reads).as_served(rung, policy)
