"""Whether a step is answered locally: find the profile, draw the control group, ask the decider, and rule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jevharness.config import Config
from jevharness.conversation import Conversation, Json, Message
from jevharness.deciders import FINISH, Decider, Proposal
from jevharness.deciders.question import Question
from jevharness.errors import ConfigError
from jevharness.formats import Format
from jevharness.formats.caveats import Blocker, blocker_of
from jevharness.pipeline.chains import Chains
from jevharness.pipeline.decision import StepDecision
from jevharness.pipeline.episodes import objection_out_of_sight
from jevharness.pipeline.oversight import Oversight
from jevharness.pipeline.parsing import Incoming
from jevharness.pipeline.repair import Refusals
from jevharness.points.calls import tool_options
from jevharness.points.modes import Decision
from jevharness.points.proposing import CheckedProposer
from jevharness.points.questions import ask
from jevharness.policy.rules import PolicyResult, Thresholds, obstacle, opted_in, rule
from jevharness.reasons import Reason
from jevharness.runtime.deadline import Deadline
from jevharness.runtime.failures import Failures
from jevharness.storage.installation import Installation, ResolvedPolicy
from jevharness.storage.journal import Journal

if TYPE_CHECKING:
    from jevharness.deciders.learned.exact import WriteCalibration

IsAuthorised = Callable[[], bool]


@dataclass(frozen=True)
class Assessment:
    """All that is known of a step before its decider is asked."""

    incoming: Incoming
    conversation: Conversation
    resolved: ResolvedPolicy
    writes: dict[str, WriteCalibration]
    shadow_reason: Reason | None
    """Why no answer may be given, however good the decider's evidence."""
    decision: StepDecision
    """As it stands if the decider fails."""

    @property
    def withheld(self) -> Reason | None:
        return self.shadow_reason or self.resolved.withheld


class Proposed(NamedTuple):
    policy_result: PolicyResult
    withheld: Reason | None


class Delegation:
    def __init__(
        self,
        journal: Journal,
        failures: Failures,
        oversight: Oversight,
        refusals: Refusals,
        chains: Chains,
        decider: Decider | None,
    ) -> None:
        self._journal = journal
        self._failures = failures
        self._oversight = oversight
        self._refusals = refusals
        self._chains = chains
        self._decider = decider
        self._deadline = Deadline(0)

    def check(self, config: Config) -> None:
        if self._decider and None in config.points.overrides:
            raise ConfigError(
                "Your own decider is not calibrated. Set points.tool.threshold and points.argument.threshold."
            )

    def decide(self, incoming: Incoming, is_authorised: IsAuthorised | None) -> StepDecision:
        """Never raises."""
        if incoming.is_off:
            return StepDecision(Reason.OFF)
        if incoming.conversation is None:
            return StepDecision(incoming.unreadable, error=incoming.error)
        decision = StepDecision(Reason.FAILURE)
        try:
            resolved = self._resolve(incoming.installed, incoming.conversation)
            if isinstance(resolved, Reason):
                return StepDecision(resolved)
            assessment = self._assess(incoming, incoming.conversation, resolved)
            decision = assessment.decision
            decision = self._ask(assessment)
            return self._with_reply(incoming, decision, is_authorised)
        except Exception as error:
            self._failures.note("decision", error)
            return replace(_passed_on(decision, Reason.FAILURE), error=type(error).__name__)

    def _resolve(self, installed: Installation, conversation: Conversation) -> ResolvedPolicy | Reason:
        if self._decider is None:
            return installed.resolve(conversation, self._failures)
        self._deadline.seconds = installed.config.limits.deadline_ms / 1000
        policy = installed.policy(installed.config.tools.permitted(conversation.tools))
        return ResolvedPolicy(CheckedProposer(self._decider, self._deadline), policy, None)

    def _assess(self, incoming: Incoming, conversation: Conversation, resolved: ResolvedPolicy) -> Assessment:
        config = incoming.installed.config
        match = resolved.match
        changed = " and ".join(match.differences) if match else ""
        scope = match.agent.scope(match.calibrated) if match and not changed else ""
        demoted = self._oversight.demoted(scope)
        if demoted:
            resolved = resolved._replace(policy=replace(resolved.policy, demoted=demoted))
        writes = {name: write for name, write in _proven_writes(resolved, config).items() if name not in demoted}
        blocker = blocker_of(conversation, config.providers, usual_caveats(resolved))
        own_reason = self._shadow_reason(incoming, conversation, blocker)
        is_able = own_reason is None and bool(writes or not resolved.withheld)
        # Only a step that could be local counts towards the control group.
        control_share = resolved.control_share(config) if is_able else 0
        reason = self._oversight.shadow_reason(scope, control_share, conversation) or own_reason
        decision = StepDecision(
            Reason.FAILURE,
            blocked_by=blocker.name if blocker else None,
            changed=changed,
            is_unproven=resolved.unproven,
            is_live=is_able and reason is not Reason.DEMOTED,
            is_control=reason is Reason.CONTROL,
            scope=scope,
            has_fewer_tools=resolved.has_fewer_tools,
            habits=resolved.policy.habits,
        )
        return Assessment(incoming, conversation, resolved, writes, reason, decision)

    def _shadow_reason(self, incoming: Incoming, conversation: Conversation, blocker: Blocker | None) -> Reason | None:
        """From the settings, the request and the provider."""
        if incoming.is_shadow or incoming.installed.config.shadow:
            return Reason.SHADOW
        if blocker:
            return blocker.reason
        if self._refusals.is_refusing(conversation.llm):
            return Reason.PROVIDER_REFUSED
        # A chain is continued from the stored text, which must be the real one.
        if incoming.chain and self._journal.redact:
            return Reason.REDACTED_CHAIN
        return None

    def _ask(self, assessment: Assessment) -> StepDecision:
        decision = assessment.decision
        installed = assessment.incoming.installed
        if reason := obstacle(assessment.conversation, assessment.resolved.policy):
            return replace(decision, reason=assessment.withheld or reason)
        if assessment.withheld and not assessment.writes and installed.asks_others:
            return replace(decision, reason=assessment.withheld, answer_later=lambda: describe(_rule(assessment)))
        proposed, is_vetoed = self._oversight.between_hooks(
            partial(_question, assessment), partial(_propose, assessment), partial(_for_hooks, installed.config)
        )
        if proposed is None:
            return replace(decision, reason=Reason.VETOED)
        policy_result = proposed.policy_result
        reason = Reason.VETOED if is_vetoed else proposed.withheld or policy_result.reason
        if reason is Reason.ACCEPTED:
            limit = assessment.resolved.policy.max_local_steps
            reason = (
                objection_out_of_sight(assessment.conversation, policy_result.accepted, limit, self._journal) or reason
            )
        decision = replace(decision, reason=reason, answer=describe(policy_result))
        if reason is not Reason.ACCEPTED:
            return decision
        confidence = min(proposal.confidence for proposal in policy_result.accepted)
        message = _message(policy_result.accepted, assessment.incoming.format)
        return replace(decision, message=message, confidence=confidence)

    def _with_reply(
        self, incoming: Incoming, decision: StepDecision, is_authorised: IsAuthorised | None
    ) -> StepDecision:
        if decision.message is None:
            return decision
        if is_authorised and not is_authorised():
            return _passed_on(decision, Reason.UNCHECKED_KEY)
        reply: Json | None = incoming.format.render(incoming.asked, decision.message)
        if reply and incoming.chain and not incoming.chain.chaining.is_best_effort:
            reply = self._chains.add_local(incoming.chain, decision.message, reply)
        if reply is None:
            return _passed_on(decision, Reason.LONG_CHAIN)
        return replace(decision, reply=reply)


def _passed_on(decision: StepDecision, reason: Reason) -> StepDecision:
    return replace(decision, reason=reason, message=None, confidence=0)


def _rule(assessment: Assessment) -> PolicyResult:
    conversation = assessment.conversation
    return rule(conversation, assessment.resolved.decider.propose(conversation), assessment.resolved.policy)


def _propose(assessment: Assessment) -> Proposed:
    policy_result = _rule(assessment)
    is_unanswered = assessment.resolved.withheld or not policy_result.accepted
    if assessment.writes and is_unanswered:
        exact = _exact(assessment.conversation, assessment.resolved, assessment.writes)
        if exact:
            return Proposed(exact, assessment.shadow_reason)
    return Proposed(policy_result, assessment.withheld)


def usual_caveats(resolved: ResolvedPolicy) -> Collection[str]:
    return resolved.match.calibrated.profile.usual_caveats if resolved.match else ()


def _proven_writes(resolved: ResolvedPolicy, config: Config) -> dict[str, WriteCalibration]:
    """The writes, and the ending, that are opted in and meet the bound as it is configured now."""
    if not resolved.match or resolved.match.differences:
        return {}
    opted = opted_in(config)
    return {
        name: write
        for name, write in resolved.match.calibrated.writes.items()
        if name in opted and write.threshold and write.error_bound <= config.calibration.max_write_error
    }


def _exact(
    conversation: Conversation, resolved: ResolvedPolicy, writes: dict[str, WriteCalibration]
) -> PolicyResult | None:
    from jevharness.deciders.learned.exact import propose_exact  # Recording alone should not import NumPy.

    decider = resolved.match.agent.exact if resolved.match else None
    if not decider or not (proposal := propose_exact(decider, writes, conversation)):
        return None
    if proposal.name == FINISH:
        return PolicyResult(Reason.ACCEPTED, (proposal,), ((proposal, Reason.ACCEPTED),))
    policy = replace(resolved.policy, permitted=frozenset(writes), thresholds=Thresholds(None, 0, 0))
    policy_result = rule(conversation, [proposal], policy)
    return policy_result if policy_result.accepted else None


def _message(accepted: Sequence[Proposal], format: Format) -> Message:
    if accepted[0].name == FINISH:
        return Message("assistant", accepted[0].arguments["text"])
    return Message("assistant", calls=tuple(format.local_call(*proposal.key) for proposal in accepted))


def _question(assessment: Assessment) -> Question:
    conversation = assessment.conversation
    point = assessment.incoming.installed.config.points.tool
    return ask("tool", point, conversation, tool_options(conversation))[0]


def _for_hooks(config: Config, question: Question, proposed: Proposed) -> Decision:
    """Its answer is the list of accepted proposals."""
    policy_result = proposed.policy_result
    is_decided = bool(policy_result.accepted) and not proposed.withheld
    return Decision(
        id="",
        question=question,
        mode=config.points.tool.mode,
        reason=proposed.withheld or policy_result.reason,
        options=list(question.options),
        decided=is_decided,
        answer=list(policy_result.accepted) if is_decided else None,
        probabilities={proposal.name: proposal.tool_confidence for proposal, _ in policy_result.judged},
    )


def describe(policy_result: PolicyResult) -> Json:
    proposals = [
        {
            "name": proposal.name,
            "arguments": dict(proposal.arguments),
            "tool_confidence": round(proposal.tool_confidence, 4),
            "argument_confidence": round(proposal.argument_confidence, 4),
            "sources": dict(proposal.sources),
            "ruling": reason.value,
        }
        for proposal, reason in policy_result.judged
    ]
    return {"ruling": policy_result.reason.value, "proposals": proposals}
