"""Whether new deciders would do worse than the installed ones, on episodes that neither was trained on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from jevharness.calibration.certify import MAX_EPISODES
from jevharness.calibration.replay import Replay
from jevharness.config import LEARNED, Config
from jevharness.conversation import Conversation, Episode
from jevharness.model.stored import Agent, CalibratedProfile, Model, task_mark
from jevharness.policy.rules import Policy, Thresholds

TOLERANCE = 0.01
"""Of LLM calls: folds alone move a result by about this much."""
RETIRED_AFTER = 20
"""Episodes of an agent in a row that are not a profile's."""


def regressions(
    new: Model,
    current: Model,
    episodes: Sequence[Episode],
    config: Config,
    demoted: Collection[str],
    is_unattended: bool = False,
) -> Iterator[str]:
    """A sentence for each live profile that would save less. One whose permissions changed is not comparable."""
    usable = [episode for episode in episodes if not episode.has_local_steps]
    for agent in current.agents:
        for calibrated in agent.profiles:
            if is_unattended:
                own = _in_use(agent, calibrated, new, current, usable, config)
            else:
                own = [episode for episode in usable if _is_from(episode.conversation, agent, calibrated)]
            match = new.match(own[-1].conversation, config.calibration) if own else None
            comparable = calibrated.deciders == f"{LEARNED} {LEARNED}" and agent.scope(calibrated) not in demoted
            if not match or not comparable or not _keeps_reads(match.agent, agent, own[-1]):
                continue
            if not is_unattended and match.agent.decider.reads != agent.decider.reads:
                continue
            before = _saved(agent, calibrated, match.agent.worth_imitating(own), config)
            after = (
                match.calibrated.evidence.tally.calls_saved
                if match.calibrated.threshold_pair(config.calibration)
                else 0
            )
            if match.calibrated.deciders == calibrated.deciders and after < before - TOLERANCE:
                llm = calibrated.profile.llm or "the agent"
                yield f"On held-out episodes of {llm}, it saves {before:.1%} of calls and the new one {after:.1%}."


def _is_from(conversation: Conversation, agent: Agent, calibrated: CalibratedProfile) -> bool:
    return agent.wrote(conversation) and not calibrated.profile.differences(conversation)


def _keeps_reads(new: Agent, old: Agent, latest: Episode) -> bool:
    """No permission was taken away."""
    offered = latest.conversation.tools
    return all(tool in new.decider.reads for tool in old.decider.reads if tool in offered)


def _in_use(
    agent: Agent, calibrated: CalibratedProfile, new: Model, current: Model, episodes: list[Episode], config: Config
) -> list[Episode]:
    """A profile's episodes, unless the agent has moved on from it.

    Those since a change count too while the new decider has seen fewer tasks, since promotion will prove the old one.
    """
    own = []
    since_last = 0
    for episode in episodes:
        match = current.match(episode.conversation, config.calibration)
        if not match or match.agent is not agent:
            continue
        since_last += 1
        if match.calibrated is not calibrated:
            continue
        successor = new.match(episode.conversation, config.calibration) if match.differences else None
        if not match.differences or (successor and len(successor.agent.trained_on) < len(agent.trained_on)):
            own.append(episode)
            since_last = 0
    return own if since_last < RETIRED_AFTER else []


def _saved(agent: Agent, calibrated: CalibratedProfile, episodes: list[Episode], config: Config) -> float:
    threshold_pair = calibrated.threshold_pair(config.calibration)
    unseen = [episode for episode in episodes if task_mark(episode.task) not in agent.trained_on][-MAX_EPISODES:]
    if threshold_pair is None:
        return 0
    if 4 * len(unseen) < len(episodes):
        # These are mostly the logs that it was calibrated on.
        return calibrated.evidence.tally.calls_saved
    policy = Policy(frozenset(agent.decider.reads), Thresholds(), config.limits.local_steps, calibrated.habits)
    tally = Replay(unseen, lambda _: agent.decider, agent.decider.reads).at(threshold_pair, policy)
    return tally.calls_saved if tally.waste <= config.calibration.max_waste else 0
