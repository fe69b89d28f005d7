"""The shell round `step`: loads the model, runs the decider and writes the journal."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from typing import Any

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
from jevharness.reasons import Reason
from jevharness.step import Ruling, obstacle, rule
from jevharness.verdict import Verdict
from jevharness.wire.chat import CHAT
from jevharness.wire.format import Format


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

    def before_llm(self, request: Mapping[str, Any], format: Format = CHAT) -> Verdict:
        """Answer a provider request locally, or say what to send. Never raises and never changes `request`."""
        started = time.perf_counter()
        step = Step(time.time(), self._installed.config.hash)
        verdict = Verdict(request, Reason.FAILURE, format, step=step)
        try:
            if (mode := switch()) == "off":
                return Verdict(request, Reason.OFF, format)
            step.conversation = format.parse(request)
            step.reason, calls = self._decide(step, step.conversation, shadow=mode == "shadow")
            if calls:
                verdict.reply, verdict.step = format.render(request, calls), None
                step.reply = Reply(Message("assistant", calls=calls))
        except Exception as error:
            step.reason, step.error = Reason.FAILURE, type(error).__name__
            self._failures.note("decision", error)
        verdict.reason, step.decide_ms = step.reason, 1000 * (time.perf_counter() - started)
        if verdict.local:
            self._journal.record(step)
        return verdict

    async def abefore_llm(self, request: Mapping[str, Any], format: Format = CHAT) -> Verdict:
        """`before_llm` for an event loop."""
        if self._decider or self._home.stamp() != self._installed.stamp:
            return await asyncio.to_thread(self.before_llm, request, format)
        return self.before_llm(request, format)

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
        if drawn and step.conversation and step.reply:
            step.control = self._control.admit(step.conversation, step.reply.message)
        self._journal.record(step)

    def flush(self) -> None:
        """Wait until the journal holds every step so far. This also happens when the process exits."""
        self._journal.flush()

    def _decide(self, step: Step, conversation: Conversation, shadow: bool) -> tuple[Reason, tuple[Call, ...]]:
        installed = self._refreshed()
        config = installed.config
        step.config, step.model = config.hash, installed.version
        brief = self._brief(installed, conversation)
        if isinstance(brief, Reason):
            return brief, ()
        step.unproven = brief.unproven
        withheld = Reason.SHADOW if shadow or config.shadow else brief.withheld
        if not withheld and self._control.holds(conversation, config.control):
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
