"""Whether a step is answered locally: find the profile, draw the control group, ask the decider, and rule."""

from __future__ import annotations

from jevharness.config import Config
from jevharness.control import ControlGroup
from jevharness.conversation import Call, Conversation, Json, new_local_id
from jevharness.deciders import Decider
from jevharness.deciders.deadline import Supervised
from jevharness.errors import ConfigError
from jevharness.failures import Failures
from jevharness.home.journal import Journal
from jevharness.home.records import Step
from jevharness.installation import Brief, Installation
from jevharness.providers import Providers
from jevharness.reasons import Reason
from jevharness.step import Ruling, obstacle, rule
from jevharness.verdict import Verdict


class Delegation:
    def __init__(self, journal: Journal, failures: Failures, providers: Providers, decider: Decider | None) -> None:
        self._failures, self._providers = failures, providers
        self._decider = None if decider is None else Supervised(decider)
        self.control = ControlGroup(journal)
        self.may_block = decider is not None

    def check(self, config: Config) -> None:
        if self._decider and None in (config.points.tool.threshold, config.points.argument.threshold):
            raise ConfigError(
                "Your own decider is not calibrated. Set points.tool.threshold and points.argument.threshold."
            )

    def decide(
        self, installed: Installation, verdict: Verdict, step: Step, served_at: str, shadow: bool
    ) -> tuple[Reason, tuple[Call, ...]]:
        config = installed.config
        step.config, step.model = config.hash, installed.version
        if (conversation := step.conversation) is None:
            return Reason.UNKNOWN_CHAIN, ()
        brief = self._brief(installed, conversation)
        if isinstance(brief, Reason):
            return brief, ()
        step.unproven = brief.unproven
        withheld = Reason.SHADOW if shadow or config.shadow else brief.withheld
        withheld = withheld or self._providers.objection(verdict.request, verdict.format, served_at, config)
        if not withheld and self.control.holds(conversation, config.control):
            withheld, step.control = Reason.CONTROL, True
        if reason := obstacle(conversation, brief.policy):
            return withheld or reason, ()
        ruling = rule(conversation, brief.decider.propose(conversation), brief.policy)
        step.answer = _answer(ruling)
        if withheld:
            return withheld, ()
        return ruling.reason, tuple(Call(new_local_id(), *proposal.key) for proposal in ruling.accepted)

    def _brief(self, installed: Installation, conversation: Conversation) -> Brief | Reason:
        if self._decider is None:
            return installed.brief(conversation, self._failures)
        policy = installed.policy(installed.config.tools.permitted(conversation.tools))
        return Brief(self._decider.within(installed.config.limits.deadline_ms / 1000), policy, None)


def _answer(ruling: Ruling) -> Json:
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
