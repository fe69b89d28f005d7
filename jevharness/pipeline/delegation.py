"""Whether a step is answered locally: find the profile, draw the control group, ask the decider, and rule."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from jevharness.config import Config
from jevharness.conversation import Call, Conversation, Json, Message, new_local_id
from jevharness.deciders import FINISH, Decider, Proposal
from jevharness.deciders.question import Question
from jevharness.errors import ConfigError
from jevharness.formats.caveats import blocker_of
from jevharness.monitoring.drift import WHOLE, facts_of
from jevharness.pipeline.control import ControlGroup
from jevharness.pipeline.hooks import Hooks
from jevharness.pipeline.providers import Providers
from jevharness.pipeline.verdict import Verdict
from jevharness.points.calls import tool_options
from jevharness.points.modes import Decision
from jevharness.points.proposing import CheckedProposer
from jevharness.points.questions import ask
from jevharness.policy.rules import Ruling, Thresholds, obstacle, opted_in, rule
from jevharness.reasons import Reason
from jevharness.runtime.deadline import Deadline
from jevharness.runtime.failures import Failures
from jevharness.storage.installation import Brief, Installation
from jevharness.storage.journal import Journal
from jevharness.storage.steps import Step

if TYPE_CHECKING:
    from jevharness.deciders.learned.exact import Licence


class Delegation:
    def __init__(
        self, journal: Journal, failures: Failures, providers: Providers, hooks: Hooks, decider: Decider | None
    ) -> None:
        self._journal, self._failures, self._providers, self._hooks = journal, failures, providers, hooks
        self._decider, self._deadline = decider, Deadline(0)
        self.control = ControlGroup(journal)

    def check(self, config: Config) -> None:
        if self._decider and None in config.points.overrides:
            raise ConfigError(
                "Your own decider is not calibrated. Set points.tool.threshold and points.argument.threshold."
            )

    def decide(
        self, installed: Installation, verdict: Verdict, step: Step, shadow: bool
    ) -> tuple[Reason, Message | None]:
        config = installed.config
        step.config, step.model = config.hash, installed.version
        if (conversation := step.conversation) is None:
            return Reason.UNKNOWN_CHAIN, None
        brief = self._brief(installed, conversation)
        if isinstance(brief, Reason):
            return brief, None
        step.unproven, step.changed = brief.unproven, " and ".join(brief.match.differences if brief.match else ())
        scope = brief.match.agent.scope(brief.match.standing) if brief.match and not step.changed else ""
        demoted = frozenset(tool for each, tool in self._journal.setbacks().demoted if each == scope)
        brief = brief._replace(policy=replace(brief.policy, demoted=demoted)) if demoted else brief
        licences = {name: licence for name, licence in _licences(brief, config).items() if name not in demoted}
        barred = Reason.SHADOW if shadow or config.shadow else Reason.DEMOTED if WHOLE in demoted else None
        if not barred and (blocker := blocker_of(conversation, config.providers, usual_caveats(brief))):
            barred, step.blocked_by = blocker.reason, blocker.name
        barred = barred or self._providers.objection(conversation.llm)
        # A chain is continued from the stored text, which must be the real one.
        barred = barred or (Reason.REDACTED_CHAIN if verdict.link and self._journal.redact else None)
        step.live = not barred and bool(licences or not brief.withheld)
        if step.live and scope:
            cut = bool(demoted) or not brief.policy.permitted.issuperset(
                brief.match.agent.decider.tools if brief.match else ()
            )
            step.facts = partial(facts_of, step, scope, conversation, cut)
        if step.live and self.control.holds(conversation, config.control):
            barred, step.control = Reason.CONTROL, True
        withheld = barred or brief.withheld
        if reason := obstacle(conversation, brief.policy):
            return withheld or reason, None
        if withheld and not licences and installed.asks_others:
            step.aside = partial(self._rule, step, conversation, brief)
            return withheld, None
        question = ask("tool", config.points.tool, conversation, tool_options(conversation))[0] if self._hooks else None
        if question and not self._hooks.allow(self._hooks.before, question):
            return Reason.VETOED, None
        ruling = self._rule(step, conversation, brief)
        unanswered = licences and (brief.withheld or not ruling.accepted)
        if unanswered and (exact := _exact(conversation, brief, licences)):
            ruling, withheld, step.answer = exact, barred, describe(exact)
        if question and not self._hooks.allow(self._hooks.after, _decision(question, config, ruling, withheld)):
            return Reason.VETOED, None
        verdict.confidence = 0 if withheld else min((each.confidence for each in ruling.accepted), default=0)
        return withheld or ruling.reason, None if withheld or not ruling.accepted else _message(ruling.accepted)

    def _rule(self, step: Step, conversation: Conversation, brief: Brief) -> Ruling:
        ruling = rule(conversation, brief.decider.propose(conversation), brief.policy)
        step.answer = describe(ruling)
        return ruling

    def _brief(self, installed: Installation, conversation: Conversation) -> Brief | Reason:
        if self._decider is None:
            return installed.brief(conversation, self._failures)
        self._deadline.seconds = installed.config.limits.deadline_ms / 1000
        policy = installed.policy(installed.config.tools.permitted(conversation.tools))
        return Brief(CheckedProposer(self._decider, self._deadline), policy, None)


def usual_caveats(brief: Brief) -> Collection[str]:
    return brief.match.standing.profile.usual_caveats if brief.match else ()


def _licences(brief: Brief, config: Config) -> dict[str, Licence]:
    """The writes, and the ending, that are opted in and meet the bound as it is configured now."""
    if not brief.match or brief.match.differences:
        return {}
    opted = opted_in(config)
    return {
        name: licence
        for name, licence in brief.match.standing.licences.items()
        if name in opted and licence.threshold and licence.error_bound <= config.calibration.max_write_error
    }


def _exact(conversation: Conversation, brief: Brief, licences: dict[str, Licence]) -> Ruling | None:
    from jevharness.deciders.learned.exact import propose_exact  # Recording alone should not import NumPy.

    decider = brief.match.agent.exact if brief.match else None
    if not decider or not (proposal := propose_exact(decider, licences, conversation)):
        return None
    if proposal.name == FINISH:
        return Ruling(Reason.ACCEPTED, (proposal,), ((proposal, Reason.ACCEPTED),))
    policy = replace(brief.policy, permitted=frozenset(licences), thresholds=Thresholds(None, 0, 0))
    ruling = rule(conversation, [proposal], policy)
    return ruling if ruling.accepted else None


def _message(accepted: Sequence[Proposal]) -> Message:
    if accepted[0].name == FINISH:
        return Message("assistant", accepted[0].arguments["text"])
    return Message("assistant", calls=tuple(Call(new_local_id(), *proposal.key) for proposal in accepted))


def _decision(question: Question, config: Config, ruling: Ruling, withheld: Reason | None) -> Decision:
    """For hooks. Its answer is the list of accepted proposals."""
    decision = Decision("", question, config.points.tool.mode, withheld or ruling.reason, list(question.options))
    decision.probabilities = {proposal.name: proposal.tool_confidence for proposal, _ in ruling.judged}
    if ruling.accepted and not withheld:
        decision.decided, decision.answer = True, list(ruling.accepted)
    return decision


def describe(ruling: Ruling) -> Json:
    proposals = [
        {
            "name": proposal.name,
            "arguments": dict(proposal.arguments),
            "tool_confidence": round(proposal.tool_confidence, 4),
            "argument_confidence": round(proposal.argument_confidence, 4),
            "sources": dict(proposal.sources),
            "ruling": reason.value,
        }
        for proposal, reason in ruling.judged
    ]
    return {"ruling": ruling.reason.value, "proposals": proposals}
