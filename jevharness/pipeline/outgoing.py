"""Prepares a request that goes to the LLM: narrowed, steered, and with a history that the provider accepts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from jevharness.config import switch
from jevharness.conversation import Conversation, Reply
from jevharness.formats.caveats import needs_provider
from jevharness.pipeline.deciding import Deciding
from jevharness.pipeline.guarding import Guards, is_guarded
from jevharness.pipeline.narrowing.narrower import Narrower
from jevharness.pipeline.providers import Providers
from jevharness.pipeline.steering import route, steer_tools
from jevharness.pipeline.verdict import Trial, Verdict
from jevharness.policy.habits import Habits
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage.installation import Installation
from jevharness.storage.steps import Step

_UNSTEERED = (Reason.OFF, Reason.CONTROL, Reason.DEMOTED, Reason.OTHER_AGENT, Reason.VETOED)


@dataclass(frozen=True)
class Outgoing:
    narrower: Narrower
    deciding: Deciding
    providers: Providers
    failures: Failures

    def prepare(self, installed: Installation, verdict: Verdict, step: Step, conversation: Conversation) -> None:
        config, format, model = installed.config, verdict.format, installed.model
        # What was calibrated on one agent says nothing about another, or about this one after a change.
        steered = verdict.reason not in _UNSTEERED and not step.changed
        with self.failures.caught("narrowing"):
            guarded = steered and is_guarded(config) and switch() != "shadow"
            if verdict.step and (plan := self.narrower.plan(conversation, config.retrieval, format, guarded)):
                step.listed = plan.listed
                if config.retrieval.mode == "shadow" or switch() == "shadow":
                    plan = plan._replace(listed=None)
                if plan.listed or guarded:
                    verdict.request, verdict.exchange = self.narrower.apply(verdict.request, format, conversation, plan)
                    verdict.exchange.guard = Guards(self.deciding, installed, conversation) if guarded else None
        cheap = None
        with self.failures.caught("steering"):
            if steered:
                match = model.match(conversation, config.calibration) if model and config.points.tool.force else None
                habits, plain = match.standing.habits if match else Habits(), verdict.request
                if steer_tools(self.deciding, installed, verdict, conversation, habits):
                    step.assisted, verdict.fallback = True, plain
                cheap = route(self.deciding, installed, verdict, conversation)
        # Even when switched off: conversations under way may hold local steps.
        with self.failures.caught("repair of a history"):
            repaired = partial(
                self.providers.outgoing, format=format, conversation=conversation, served_at=verdict.served_at
            )
            base = verdict.request
            if conversation.has_local_steps:
                verdict.retelling = partial(format.without_local_steps, verdict.fallback or base)
            verdict.request, verdict.fallback = repaired(base), verdict.fallback and repaired(verdict.fallback)
            if not cheap:
                return
            switched = {**base, "model": config.points.route.cheap_model}
            if cheap.answer:
                step.assisted, step.routed_to = True, switched["model"]
                verdict.request, verdict.fallback = repaired(switched), verdict.fallback or verdict.request
            elif cheap.sampled and not verdict.exchange and not any(map(needs_provider, conversation.caveats)):
                unstreamed = {key: value for key, value in repaired(switched).items() if not key.startswith("stream")}
                verdict.trial = Trial(cheap.id, unstreamed)

    def compare(self, verdict: Verdict, trial: Trial, strong: Reply) -> None:
        """The cheap model was enough if it made the same calls. Two texts cannot be compared."""
        if trial.send and strong.message.calls and (body := verdict.format.body_of(trial.send(trial.request))):
            calls = [{call.key for call in reply.message.calls} for reply in (strong, verdict.format.parse_reply(body))]
            self.deciding.label(trial.decision, "right", calls[0] == calls[1])
