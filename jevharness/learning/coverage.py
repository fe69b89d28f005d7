"""How many of an agent's LLM calls are lookups, how many of those a decider can reach, and why not the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from jevharness.calibration.certify import across_tasks
from jevharness.calibration.threshold import THRESHOLD_PAIRS
from jevharness.conversation import Call, CallKey, Conversation, Episode, Json
from jevharness.deciders import Decider
from jevharness.learning.findings import percent
from jevharness.policy.evidence import ThresholdPair
from jevharness.policy.habits import Habits
from jevharness.policy.origins import COMPUTED, placed_values
from jevharness.policy.rules import Policy, Thresholds, rule
from jevharness.reasons import Reason

MAX_EPISODES = 300
_SURE = (Reason.ACCEPTED, Reason.NO_ROOM, Reason.PART_OF_A_STEP)
_UNSURE = (Reason.TOOL_UNSURE, Reason.ARGUMENT_UNSURE, Reason.NOT_CALIBRATED)


class LookupOutcome(StrEnum):
    """From the nearest miss to the furthest. A step of several calls has that of its furthest."""

    REACHED = "reached"
    HELD_BACK = "held_back"
    UNSURE = "unsure"
    UNREAD = "unread"
    REPEAT = "repeat"
    WRITTEN = "written"


class HeldOut(NamedTuple):
    """What judges an episode: a decider that never saw its task, and its profile's habits."""

    decider: Decider
    habits: Habits
    threshold_pair: ThresholdPair | None
    """None if its lookups are left to the LLM."""


def coverage(episodes: Sequence[Episode], reads: Collection[str], held_out: Mapping[int, HeldOut]) -> Json:
    """In percent of LLM calls. `held_out` is by the episode's identity, and lacks those that taught nothing."""
    outcomes: Counter[LookupOutcome] = Counter()
    steps = 0
    for episode in across_tasks(episodes)[:MAX_EPISODES]:
        for step in episode.steps:
            steps += 1
            calls = episode.conversation.messages[step].calls
            if calls and all(call.name in reads for call in calls):
                state = episode.conversation.before(step)
                reasons = _reasons(state, reads, held_out.get(id(episode)))
                own = (_outcome(call, state, reasons.get(call.key)) for call in calls)
                outcomes[max(own, key=list(LookupOutcome).index)] += 1
    shares = {outcome.value: percent(outcomes[outcome], steps) for outcome in LookupOutcome}
    return {"lookups": percent(outcomes.total(), steps), **shares}


def _reasons(state: Conversation, reads: Collection[str], judge: HeldOut | None) -> dict[CallKey, Reason]:
    if judge is None:
        return {}
    policy = Policy(frozenset(reads), Thresholds(THRESHOLD_PAIRS[-1]), max_local_steps=1)
    result = rule(state, judge.decider.propose(state), replace(policy, habits=judge.habits))
    return {proposal.key: reason for proposal, reason in result.judged}


def _outcome(call: Call, state: Conversation, reason: Reason | None) -> LookupOutcome:
    if any(call.key == earlier.key for earlier in state.calls):
        return LookupOutcome.REPEAT
    if reason in _SURE:
        return LookupOutcome.REACHED
    if reason is not None:
        return LookupOutcome.UNSURE if reason in _UNSURE else LookupOutcome.HELD_BACK
    values = placed_values(call.name, call.parsed, state, lambda *_: True)
    is_written = any(COMPUTED in places for _, _, places in values)
    return LookupOutcome.WRITTEN if is_written else LookupOutcome.UNREAD
