"""The main path: observe a request, answer it locally or prepare it for the LLM, and record what happened."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from jevharness.chains import Chains
from jevharness.config import switch
from jevharness.conversation import Call, Conversation, Json, Message, Reply
from jevharness.deciders import Decider
from jevharness.delegation import Delegation
from jevharness.errors import HomeError
from jevharness.failures import Failures
from jevharness.home import ConfigSource, Home, PathLike
from jevharness.home.journal import Journal
from jevharness.home.records import Records, Step
from jevharness.installation import Installed
from jevharness.narrowing.indexes import Indexes, MakeIndex
from jevharness.narrowing.narrower import Narrower
from jevharness.providers import Providers, may_be_our_fault
from jevharness.reasons import Reason
from jevharness.verdict import Verdict
from jevharness.wire import CHAT, FORMATS, RESPONSES, FormatName, format_of


class Harness:
    """Decides, for each request of an agent loop, whether the LLM is needed. Safe to share between threads.

    `config` is a YAML file or a mapping that is used instead of the home's `jevharness.yaml`. A bad one raises
    ConfigError here. `decider` replaces the learned one, and needs numbers for both thresholds. `max_tools` overrides
    `retrieval.max_tools`, and `index` makes the index of a catalogue in place of the default ToolIndex.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        config: ConfigSource = None,
        *,
        decider: Decider | None = None,
        max_tools: int | None = None,
        index: MakeIndex | None = None,
    ) -> None:
        self._home = Home(home, config, max_tools)
        self._failures = failures = Failures()
        self._journal = journal = Journal(self._home, failures, self._review)
        self._installed = installed = Installed(self._home, failures)
        self._chains = Chains(journal)
        self._providers = Providers(journal, failures)
        self._delegation = Delegation(journal, failures, self._providers, decider)
        self._narrower = Narrower(journal, failures, Indexes(installed, self._home.vectors, index))
        if switch() != "off":
            installed.open()
            self._delegation.check(installed.last.config)
            self._narrower.indexes.check()

    @property
    def failures(self) -> dict[str, int]:
        """How often each part of jevharness has failed in this process."""
        return dict(self._failures.counts)

    def before_llm(self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = "") -> Verdict:
        """Answer a provider request locally, or say what to send. Never raises and never changes `request`.

        `format` is told from the request's shape unless given. `served_at` is the provider's URL, for its rules.
        """
        started = time.perf_counter()
        step = Step(time.time(), self._installed.last.config.hash)
        verdict = Verdict(request, Reason.FAILURE, CHAT, step=step)
        with self._failures.caught("decision", blame=step):
            if (mode := switch()) == "off":
                verdict.step, step.reason = None, Reason.OFF
            verdict.format = FORMATS[format] if format else format_of(request)
            step.conversation = self._observe(verdict)
            if mode != "off":
                reason, calls = self._delegation.decide(
                    self._installed.now(), verdict, step, served_at, mode == "shadow"
                )
                if calls:
                    self._answer_locally(verdict, step, request, calls)
                step.reason = reason
        verdict.reason = step.reason
        if step.conversation and not verdict.local:
            self._prepare(verdict, step, step.conversation, served_at)
        step.decide_ms = 1000 * (time.perf_counter() - started)
        if verdict.local:
            self._journal.record(step)
        return verdict

    async def abefore_llm(
        self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = ""
    ) -> Verdict:
        """`before_llm` for an event loop."""
        may_store = "messages" not in request and request.get("store") is not False
        narrows = self._installed.last.config.retrieval.max_tools
        if may_store or narrows or self._delegation.may_block or self._installed.stale:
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

    def after_llm(self, verdict: Verdict, reply: Any, as_shown: Callable[[Json], Json] | None = None) -> None:
        """Record the LLM's reply: an SDK object, a dict, a list of stream events, or the exception. Never raises.

        For a narrowed request this sets `verdict.again`, or else `verdict.reply`. `as_shown` turns that reply into
        the one that the caller really got, if it was streamed.
        """
        verdict.again = False
        if (step := verdict.step) is None:
            return
        if isinstance(reply, BaseException):
            # An error's text can quote a key.
            step.error = type(reply).__name__
        else:
            with self._failures.caught("reading of a reply"):
                self._read(verdict, step, verdict.format.body_of(reply), as_shown)
        if not verdict.again:
            verdict.step = None
            self._record(verdict, step)

    def flush(self) -> None:
        """Wait until the journal holds every step so far. This also happens when the process exits."""
        self._journal.flush()

    def _observe(self, verdict: Verdict) -> Conversation | None:
        if verdict.format is not RESPONSES:
            return verdict.format.parse(verdict.request)
        conversation, verdict.request, verdict.link = self._chains.follow(verdict.request)
        return conversation

    def _answer_locally(self, verdict: Verdict, step: Step, asked: Mapping[str, Any], calls: tuple[Call, ...]) -> None:
        message, body = Message("assistant", calls=calls), verdict.format.render(asked, calls)
        if verdict.link and not self._chains.add_local(verdict.link, message, body):
            raise HomeError("a local response could not be stored for the request that continues it")
        verdict.reply, verdict.step, step.reply = body, None, Reply(message)

    def _prepare(self, verdict: Verdict, step: Step, conversation: Conversation, served_at: str) -> None:
        """Narrow the tools, and make the history acceptable to the provider."""
        format, settings = verdict.format, self._installed.last.config.retrieval
        with self._failures.caught("narrowing"):
            if verdict.step and (plan := self._narrower.plan(conversation, settings, format)):
                step.listed = plan.listed
                if settings.mode == "narrow" and switch() != "shadow":
                    verdict.request, verdict.exchange = self._narrower.narrow(
                        verdict.request, format, conversation, plan
                    )
        # Even when switched off: conversations under way may hold local steps.
        with self._failures.caught("repair of a history"):
            if conversation.has_local_steps:
                verdict.retelling = partial(format.without_local_steps, verdict.request)
                verdict.request = self._providers.outgoing(verdict.request, format, conversation, served_at)

    def _read(self, verdict: Verdict, step: Step, body: Json | None, as_shown: Callable[[Json], Json] | None) -> None:
        if verdict.retold and step.conversation:
            self._providers.note_refusal(step.conversation.llm)
        verdict.retelling, verdict.retold = None, False
        if body and verdict.exchange:
            verdict.request, body = verdict.exchange.take(verdict.request, body)
            verdict.reply, verdict.again, step.hidden_calls = body, body is None, verdict.exchange.hidden_calls
            body = body and (as_shown(body) if as_shown else body)
        step.reply = verdict.format.parse_reply(body) if body else None

    def _record(self, verdict: Verdict, step: Step) -> None:
        step.llm_ms = 1000 * (time.time() - step.at) - step.decide_ms
        drawn, step.control = step.control, False
        if (conversation := step.conversation) and (reply := step.reply):
            step.control = drawn and self._delegation.control.admit(conversation, reply.message)
            if exchange := verdict.exchange:
                self._narrower.keep(conversation, reply.message, exchange)
            if verdict.link and reply.id:
                after_hidden = (exchange.last_id, exchange.owed) if exchange else ()
                step.link = self._chains.add_reply(verdict.link, reply, *after_hidden)
        self._journal.record(step)

    def _review(self, records: Records, steps: list[Step]) -> None:
        installed = self._installed.last
        if installed.model and installed.version and any(step.unproven for step in steps):
            from jevharness.promotion import promote

            promote(self._home, installed.config, records, installed.version, installed.model)
