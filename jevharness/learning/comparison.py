"""Whether new deciders would do worse than the installed ones, on episodes that neither was trained on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from jevharness.calibration.certify import MAX_EPISODES
from jevharness.calibration.replay import Replay
from jevharness.config import LEARNED, Config
from jevharness.conversation import Episode
from jevharness.model.stored import Agent, Model, Standing, task_mark
from jevharness.policy.rules import Policy, Thresholds

TOLERANCE = 0.01
"""Of LLM calls: folds alone move a result by about this much."""


def regressions(
    new: Model, current: Model, episodes: Sequence[Episode], config: Config, demoted: Collection[str]
) -> Iterator[str]:
    """A sentence for each live profile that would save less. One whose permissions changed is not comparable."""
    for agent in current.agents:
        for standing in agent.standings:
            own = [e for e in episodes if _is_from(e, agent, standing)]
            match = new.match(own[-1].conversation, config.calibration) if own else None
            comparable = standing.deciders == f"{LEARNED} {LEARNED}" and agent.scope(standing) not in demoted
            if not match or not comparable or match.agent.decider.reads != agent.decider.reads:
                continue
            before = _saved(agent, standing, own, config)
            after = match.standing.evidence.tally.calls_saved if match.standing.rung(config.calibration) else 0
            if match.standing.deciders == standing.deciders and after < before - TOLERANCE:
                llm = standing.profile.llm or "the agent"
                yield f"On held-out episodes of {llm}, it saves {before:.1%} of calls and the new one {after:.1%}."


def _is_from(episode: Episode, agent: Agent, standing: Standing) -> bool:
    conversation = episode.conversation
    return not episode.has_local_steps and agent.wrote(conversation) and not standing.profile.differences(conversation)


def _saved(agent: Agent, standing: Standing, episodes: list[Episode], config: Config) -> float:
    rung = standing.rung(config.calibration)
    unseen = [episode for episode in episodes if task_mark(episode.task) not in agent.trained_on][-MAX_EPISODES:]
    if rung is None:
        return 0
    if 4 * len(unseen) < len(episodes):
        # These are mostly the logs that it was calibrated on.
        return standing.evidence.tally.calls_saved
    policy = Policy(frozenset(agent.decider.reads), Thresholds(), config.limits.local_steps, standing.habits)
    tally = Replay(unseen, lambda _: agent.decider, agent.decider.reads).at(rung, policy)
    return tally.calls_saved if tally.waste <= config.calibration.max_waste else 0
