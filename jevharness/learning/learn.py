"""Trains and calibrates a decider for each agent in some episodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jevharness.certify import certify
from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.deciders.learned.training import train
from jevharness.model import Agent, Model
from jevharness.profile import Cohort, sort_by_agent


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
    usable = [episode for episode in episodes if not episode.has_local_steps]
    agents = [
        agent
        for cohorts in sort_by_agent(episode for episode in usable if episode.steps)
        if (agent := _learn_agent(cohorts, reads, config, lambda share: advance(share / len(usable))))
    ]
    learned = sum(agent_episodes for _, agent_episodes in agents)
    model = Model(agents=[agent for agent, _ in agents]) if agents else None
    return Learned(model, len(episodes), len(episodes) - len(usable), len(usable) - learned)


def _learn_agent(
    cohorts: list[Cohort], reads: Collection[str], config: Config, advance: Callable[[float], None]
) -> tuple[Agent, int] | None:
    """One decider serves all of an agent's LLMs, but each LLM needs its own evidence."""
    episodes = [episode for _, members in cohorts for episode in members]
    trained = train(episodes, reads, lambda share: advance(0.7 * share * len(episodes)))
    if trained is None:
        return None
    standings = []
    for cohort in cohorts:
        standings.append(
            certify(cohort, lambda each: trained.held_out[each.task], reads, config, config.calibration.risk)
        )
        advance(0.3 * len(cohort[1]))
    return Agent(decider=trained.decider, standings=standings), len(episodes)
