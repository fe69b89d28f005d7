"""The shell round `step`: loads the model, runs the decider and writes the journal."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from jevharness.chains import Chains
from jevharness.config import Config, switch
from jevharness.control import ControlGroup
from jevharness.conversation import Call, Conversation, Message, Reply, new_local_id
from jevharness.deciders import Decider
from jevharness.deciders.deadline import Supervised
from jevharness.errors import ConfigError, HomeError
from jevharness.failures import Failures
from jevharness.home import ConfigSource, Home, PathLike
from jevharness.home.journal import Journal
from jevharness.home.records import Records, Step
from jevharness.installation import Brief, Installation
from jevharness.providers import Providers, may_be_our_fault
from jevharness.reasons import Reason
from jevharness.step import Ruling, obstacle, rule
from jevharness.verdict import Verdict
from jevharness.wire import CHAT, FORMATS, RESPONSES, FormatName, format_of


class Harness:
    """Decides, for each request of an agent loop, whether the LLM is needed. Safe to share between threads.

    `config` is a YAML file or a mapping that is used instead of the home's `jevharness.yaml`. A bad one raises
    ConfigError here. `decider` replaces the learned one, and needs numbers for both thresholds.
    """

    def __init__(self, home: PathLike | None = None, config: ConfigSource = None, decider: Decider | None = None):
        self._home = Home(home, config)
        self._failures = Failures()
        self._journal = Journal(self._home, self._failures, self._review)
        self._control = ControlGroup(self._journal)
        self._chains = Chains(self._journal)
        self._providers = Providers(self._journal, self._failures)
        self._decider = None if decider is None else Supervised(decider)
        self._installed = Installation((), Config())
        if switch() == "off":
            return
        self._installed = Installation.load(self._home, self._failures)
        points = self._installed.config.points
        if decider and None in (points.tool.threshold, points.argument.threshold):
            raise ConfigError(
                "Your own decider is not calibrated. Set points.tool.threshold and points.argument.threshold."
            )
        try:
            self._home.create()
        except HomeError as error:
            self._failures.note("journal", error)

    @property
    def failures(self) -> dict[str, int]:
        """How often each part of jevharness has failed in this process."""
        return dict(self._failures.counts)

    def before_llm(self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = "") -> Verdict:
        """Answer a provider request locally, or say what to send. Never raises and never changes `request`.

        `format` is told from the request's shape unless given. `served_at` is the provider's URL, for its rules.
        """
        started = time.perf_counter()
        step = Step(time.time(), self._installed.config.hash)
        verdict = Verdict(request, Reason.FAILURE, CHAT, step=step)
        try:
            if (mode := switch()) == "off":
                verdict.step = None
            verdict.format = FORMATS[format] if format else format_of(request)
            # Even when switched off: conversations under way may hold local steps.
            step.conversation = self._observe(verdict, served_at)
            if mode == "off":
                verdict.reason = Reason.OFF
                return verdict
            step.reason, calls = self._decide(verdict, step, served_at, shadow=mode == "shadow")
            if calls:
                self._answer_locally(verdict, step, request, calls)
        except Exception as error:
            step.reason, step.error = Reason.FAILURE, type(error).__name__
            self._failures.note("decision", error)
        verdict.reason, step.decide_ms = step.reason, 1000 * (time.perf_counter() - started)
        if verdict.local:
            self._journal.record(step)
        return verdict

    async def abefore_llm(
        self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = ""
    ) -> Verdict:
        """`before_llm` for an event loop."""
        may_store = "messages" not in request and request.get("store") is not False
        if may_store or self._decider or self._home.stamp() != self._installed.stamp:
            return await asyncio.to_thread(self.before_llm, request, format, served_at)
        return self.before_llm(request, format, served_at)

    def recover(self, verdict: Verdict, error: BaseException) -> bool:
        """If the provider may have rejected a local step, change `verdict.request` and say to send it again."""
        if verdict.retelling and not verdict.retold and may_be_our_fault(error):
            with self._failures.caught("recovery"):
                retold = verdict.retelling()
                if retold != verdict.request:
                    verdict.request, verdict.retold = retold, True
                    return True
        return False

    def after_llm(self, verdict: Verdict, reply: Any) -> None:
        """Record the LLM's reply: an SDK object, a dict, a list of stream events, or the exception. Never raises."""
        step, verdict.step = verdict.step, None
        if step is None:
            return
        step.llm_ms = 1000 * (time.time() - step.at) - step.decide_ms
        drawn, step.control = step.control, False
        if isinstance(reply, BaseException):
            # An error's text can quote a key.
            step.error = type(reply).__name__
        else:
            with self._failures.caught("reading of a reply"):
                step.reply = verdict.format.read_reply(reply)
            if verdict.retold and step.conversation:
                self._providers.note_refusal(step.conversation.llm)
        if step.conversation and step.reply:
            step.control = drawn and self._control.admit(step.conversation, step.reply.message)
            if verdict.link and step.reply.id:
                step.link = self._chains.add_reply(verdict.link, step.reply)
        self._journal.record(step)

    def flush(self) -> None:
        """Wait until the journal holds every step so far. This also happens when the process exits."""
        self._journal.flush()

    def _observe(self, verdict: Verdict, served_at: str) -> Conversation | None:
        """Read the request, and put in the verdict a form of it that the provider will accept."""
        format = verdict.format
        if format is RESPONSES:
            conversation, verdict.request, verdict.link = self._chains.follow(verdict.request)
        else:
            conversation = format.parse(verdict.request)
        if conversation and conversation.has_local_steps:
            verdict.retelling = partial(format.without_local_steps, verdict.request)
            verdict.request = self._providers.outgoing(verdict.request, format, conversation, served_at)
        return conversation

    def _decide(self, verdict: Verdict, step: Step, served_at: str, shadow: bool) -> tuple[Reason, tuple[Call, ...]]:
        if (conversation := step.conversation) is None:
            return Reason.UNKNOWN_CHAIN, ()
        installed = self._refreshed()
        config = installed.config
        step.config, step.model = config.hash, installed.version
        brief = self._brief(installed, conversation)
        if isinstance(brief, Reason):
            return brief, ()
        step.unproven = brief.unproven
        withheld = Reason.SHADOW if shadow or config.shadow else brief.withheld
        withheld = withheld or self._providers.objection(verdict.request, verdict.format, served_at, config)
        if not withheld and self._control.holds(conversation, config.control):
            withheld, step.control = Reason.CONTROL, True
        if reason := obstacle(conversation, brief.policy):
            return withheld or reason, ()
        ruling = rule(conversation, brief.decider.propose(conversation), brief.policy)
        step.answer = _answer(ruling)
        if withheld:
            return withheld, ()
        return ruling.reason, tuple(Call(new_local_id(), *proposal.key) for proposal in ruling.accepted)

    def _answer_locally(self, verdict: Verdict, step: Step, asked: Mapping[str, Any], calls: tuple[Call, ...]) -> None:
        message, body = Message("assistant", calls=calls), verdict.format.render(asked, calls)
        if verdict.link and not self._chains.add_local(verdict.link, message, body):
            raise HomeError("a local response could not be stored for the request that continues it")
        verdict.reply, verdict.step, step.reply = body, None, Reply(message)

    def _brief(self, installed: Installation, conversation: Conversation) -> Brief | Reason:
        if self._decider is None:
            return installed.brief(conversation, self._failures)
        policy = installed.policy(installed.config.tools.permitted(conversation.tools))
        return Brief(self._decider.within(installed.config.limits.deadline_ms / 1000), policy, None)

    def _refreshed(self) -> Installation:
        if (stamp := self._home.stamp()) != self._installed.stamp:
            try:
                self._installed = Installation.load(self._home, self._failures)
            except ConfigError as error:
                # The broken edit may have been meant to take a permission away, so nothing is permitted.
                self._installed = Installation(stamp, Config())
                self._failures.note("configuration", error)
        return self._installed

    def _review(self, records: Records, steps: list[Step]) -> None:
        installed = self._installed
        if installed.model and installed.version and any(step.unproven for step in steps):
            from jevharness.promotion import promote

            promote(self._home, installed.config, records, installed.version, installed.model)


def _answer(ruling: Ruling) -> dict[str, Any]:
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
