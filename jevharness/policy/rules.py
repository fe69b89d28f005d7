"""Accept a decider's proposals or pass the request on. No I/O: serving and replay both run this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jevharness.config import Config
from jevharness.conversation import Conversation
from jevharness.deciders import FINISH, Proposal
from jevharness.policy.arguments import fits_schema, is_untrusted
from jevharness.policy.evidence import ThresholdPair
from jevharness.policy.habits import Habits
from jevharness.reasons import UNFAMILIAR, Reason

MAX_PARALLEL_CALLS = 8
MAX_ASKS_FIRST = 0.6
"""Above this chance that the agent would speak first, a call is left to it."""


class Thresholds(NamedTuple):
    calibrated: ThresholdPair | None = None
    tool: float | None = None
    argument: float | None = None
    """The user's own numbers. With neither, the calibrated threshold applies to the confidence of the whole call."""

    def doubt(self, proposal: Proposal) -> Reason | None:
        calibrated = self.calibrated and (self.calibrated.routine if proposal.routine else self.calibrated.other)
        tool = calibrated if self.tool is None else self.tool
        argument = calibrated if self.argument is None else self.argument
        if tool is None or argument is None:
            return Reason.NOT_CALIBRATED
        if proposal.tool_confidence < tool:
            return Reason.TOOL_UNSURE
        whole = self.tool is None and self.argument is None
        sure = proposal.confidence if whole else proposal.argument_confidence
        return Reason.ARGUMENT_UNSURE if sure < argument else None


@dataclass(frozen=True)
class Policy:
    permitted: frozenset[str]
    thresholds: Thresholds
    max_local_steps: int
    habits: Habits = field(default_factory=Habits)
    demoted: frozenset[str] = frozenset()
    suspended: frozenset[str] = frozenset()
    """The tools that a change in this request may bear on."""


class PolicyResult(NamedTuple):
    reason: Reason
    accepted: tuple[Proposal, ...] = ()
    judged: tuple[tuple[Proposal, Reason], ...] = ()


def opted_in(config: Config) -> list[str]:
    """The writes, and the ending, that the user lets be local once they are proved."""
    ends = config.points.terminate.mode in ("cascade", "replace")
    return [*config.tools.local_writes, *[FINISH] * ends]


def obstacle(conversation: Conversation, policy: Policy) -> Reason | None:
    """What rules out any local reply, so that the decider need not be asked."""
    messages = conversation.messages
    if conversation.choices == frozenset() or not conversation.tools:
        return Reason.REQUEST_FORBIDS
    if conversation.last < 0 or messages[conversation.last].role == "assistant":
        return Reason.NOT_OUR_TURN
    local_steps = 0
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if message.role == "user":
            break
        if any(index + 1 + i not in conversation.answers for i in range(len(message.calls))):
            return Reason.NOT_OUR_TURN
        local_steps += message.local
    return Reason.STEP_LIMIT if local_steps >= policy.max_local_steps else None


def rule(conversation: Conversation, proposals: Sequence[Proposal], policy: Policy) -> PolicyResult:
    if not proposals:
        return PolicyResult(Reason.NO_CANDIDATE)
    room = MAX_PARALLEL_CALLS if policy.habits.parallel and conversation.parallel else 1
    accepted: list[Proposal] = []
    judged = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.confidence):
        reason = policy.thresholds.doubt(proposal) or _objection(conversation, proposal, policy, accepted)
        if reason is None and len(accepted) < room:
            accepted.append(proposal)
            reason = Reason.ACCEPTED
        judged.append((proposal, reason or Reason.NO_ROOM))
    if accepted and _is_part_of_a_step(judged, policy.habits):
        judged = [(call, Reason.PART_OF_A_STEP if reason is Reason.ACCEPTED else reason) for call, reason in judged]
        accepted = []
    first = next((reason for _, reason in judged if reason in UNFAMILIAR), judged[0][1])
    return PolicyResult(Reason.ACCEPTED if accepted else first, tuple(accepted), tuple(judged))


def _is_part_of_a_step(judged: Sequence[tuple[Proposal, Reason]], habits: Habits) -> bool:
    """If the LLM still has to be asked for the rest of a parallel step, a local reply only adds a turn."""
    if habits.max_left_out is None:
        return False
    left_out = (call for call, reason in judged if reason is not Reason.ACCEPTED)
    return sum(call.confidence * (1 - call.asks_first) for call in left_out) > habits.max_left_out


def _objection(
    conversation: Conversation, proposal: Proposal, policy: Policy, accepted: list[Proposal]
) -> Reason | None:
    tool = conversation.tools.get(proposal.name)
    if tool is None or (conversation.choices is not None and tool.name not in conversation.choices):
        return Reason.REQUEST_FORBIDS
    if tool.name not in policy.permitted:
        return Reason.NOT_READ_ONLY
    if tool.name in policy.demoted:
        return Reason.DEMOTED
    if tool.name in policy.suspended:
        return Reason.SUSPENDED
    if proposal.confidence < policy.habits.min_confidence:
        return Reason.TOOL_UNSURE
    if proposal.asks_first > MAX_ASKS_FIRST or tool.name in policy.habits.asks_first:
        return Reason.ASKS_FIRST
    key = proposal.key
    if any(key == call.key for call in conversation.calls) or any(key == other.key for other in accepted):
        return Reason.REPEAT
    if is_untrusted(tool, proposal, conversation):
        return Reason.UNTRUSTED_VALUE
    if not fits_schema(tool, proposal.arguments):
        return Reason.SCHEMA
    return policy.habits.objection(proposal, conversation, accepted)
