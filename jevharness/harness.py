"""The main path: observe a request, answer it locally or prepare it for the LLM, and record what happened."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from jevharness.config import switch
from jevharness.conversation import Conversation, Json, Message, Reply
from jevharness.deciders import Decider
from jevharness.errors import ConfigError, HomeError
from jevharness.formats import CHAT, FORMATS, RESPONSES, FormatName, format_of
from jevharness.formats.format import parse_tools
from jevharness.monitoring import telemetry
from jevharness.monitoring.maintenance import Upkeep
from jevharness.pipeline.chains import Chains
from jevharness.pipeline.deciding import NOTHING, Deciding
from jevharness.pipeline.delegation import Delegation
from jevharness.pipeline.episodes import NamedEpisode, current_name
from jevharness.pipeline.hooks import After, Before, Hooks
from jevharness.pipeline.narrowing.indexes import Indexes, MakeIndex
from jevharness.pipeline.narrowing.narrower import Narrower
from jevharness.pipeline.outgoing import Outgoing
from jevharness.pipeline.providers import Providers, may_be_our_fault
from jevharness.pipeline.verdict import Verdict
from jevharness.points.modes import Decision
from jevharness.points.questions import Options
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import off_loop
from jevharness.storage import ConfigSource, Home, PathLike
from jevharness.storage.database import Database
from jevharness.storage.decisions import add_outcome
from jevharness.storage.installation import Installed
from jevharness.storage.journal import Journal
from jevharness.storage.redaction import Redact
from jevharness.storage.steps import Step, add_step, set_answer

MAX_MESSAGES = 10_000
MAX_CHARACTERS = 20_000_000
"""A larger request, past any context window, is passed on and not recorded."""


class Harness:
    """Decides, for each request of an agent loop, whether the LLM is needed. Safe to share between threads.

    `config` is a mapping that overrides keys of the home's `jevharness.yaml`, or another file. A bad one raises
    ConfigError here. `decider` replaces the learned one, and needs numbers for both thresholds. `max_tools` overrides
    `retrieval.max_tools`, and `index` makes the index of a catalogue in place of the default ToolIndex.
    `redact` changes each text before the journal stores it.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        config: ConfigSource = None,
        *,
        decider: Decider | None = None,
        max_tools: int | None = None,
        index: MakeIndex | None = None,
        redact: Redact | None = None,
    ) -> None:
        self._home = Home(home, config, max_tools)
        self._failures = failures = Failures()
        self._installed = installed = Installed(self._home, failures)
        self._upkeep = Upkeep(self._home, installed, failures)
        self._journal = journal = Journal(self._home, failures, self._upkeep, redact)
        self._chains = Chains(journal)
        self._hooks = hooks = Hooks(failures)
        self._providers = providers = Providers(journal, failures)
        self._delegation = Delegation(journal, failures, providers, hooks, decider)
        self._deciding = Deciding(journal, failures, hooks)
        self._narrower = Narrower(journal, failures, Indexes(installed, self._home.vectors, index))
        self._outgoing = Outgoing(self._narrower, self._deciding, providers, failures)
        if switch() == "off":
            # Chains that are under way still have to be found.
            with suppress(ConfigError):
                journal.open()
            return
        installed.open()
        settings = installed.last.config
        self._delegation.check(settings)
        self._narrower.indexes.check()
        journal.open()

    @property
    def failures(self) -> dict[str, int]:
        """How often each part of jevharness has failed in this process."""
        return dict(self._failures.counts)

    def before_llm(self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = "") -> Verdict:
        """Answer a provider request locally, or say what to send. Never raises and never changes `request`.

        `format` is told from the request's shape unless given. `served_at` is the provider's URL, for its rules.
        """
        started = time.perf_counter()
        step = Step(time.time(), self._installed.last.config.hash, name=current_name.get())
        verdict = Verdict(request, Reason.FAILURE, CHAT, step=step, served_at=served_at)
        with self._failures.caught("decision", blame=step):
            if (mode := switch()) == "off":
                verdict.step, step.reason = None, Reason.OFF
            verdict.format = FORMATS[format] if format else format_of(request)
            step.conversation = self._observe(verdict)
            if step.conversation and (
                len(step.conversation.messages) > MAX_MESSAGES or step.conversation.size > MAX_CHARACTERS
            ):
                step.reason, step.conversation, verdict.link = Reason.TOO_LARGE, None, None
            elif mode != "off":
                reason, message = self._delegation.decide(self._installed.now(), verdict, step, mode == "shadow")
                if message:
                    self._answer_locally(verdict, step, request, message)
                step.reason = reason
        verdict.reason = step.reason
        if step.conversation and not verdict.local:
            self._outgoing.prepare(self._installed.last, verdict, step, step.conversation)
        step.decide_ms = 1000 * (time.perf_counter() - started)
        if verdict.local:
            self._write(step)
        if step.reason is not Reason.OFF:
            with self._failures.caught("telemetry"):
                details = {"gen_ai.request.model": step.conversation.llm} if step.conversation else {}
                telemetry.report(
                    "tool", step.reason.value, step.decide_ms, {"jevharness.local": verdict.local, **details}
                )
        return verdict

    async def abefore_llm(
        self, request: Mapping[str, Any], format: FormatName | None = None, served_at: str = ""
    ) -> Verdict:
        """`before_llm` for an event loop. Even a small request can wait on the journal or a decider."""
        return await off_loop(self.before_llm, request, format, served_at)

    def recover(self, verdict: Verdict, error: BaseException) -> bool:
        """After an error that a change of ours may have caused, undo that in `verdict.request` and say to send it."""
        if verdict.fallback and isinstance(error, Exception) and (step := verdict.step):
            verdict.request, verdict.fallback, step.routed_to = verdict.fallback, None, None
            self._failures.note("steered request", type(error).__name__)
            return True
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

    async def aafter_llm(self, verdict: Verdict, reply: Any) -> None:
        """`after_llm` for an event loop."""
        await off_loop(self.after_llm, verdict, reply)

    def decide(
        self, point: str, state: Any, options: Options = None, *, proposed: Any = NOTHING, question: str = ""
    ) -> Decision:
        """Ask a point's decider, and apply the point's mode. A decider's failure never raises.

        `state` is text, chat messages or anything that JSON can hold. `options` is a list, a mapping to descriptions,
        `Copy()` for a value from the state, or None for yes or no. A guard needs what the LLM `proposed`.
        """
        installed = self._installed.last if switch() == "off" else self._installed.now()
        return self._deciding.decide(installed, point, state, options, proposed, question)

    async def adecide(
        self, point: str, state: Any, options: Options = None, *, proposed: Any = NOTHING, question: str = ""
    ) -> Decision:
        """`decide` for an event loop."""
        return await off_loop(partial(self.decide, point, state, options, proposed=proposed, question=question))

    def shortlist(self, tools: Sequence[Any], query: str, k: int) -> list[str]:
        """The names of the `k` tools that best fit a request, for a loop that narrows its own list."""
        self._installed.now()
        return self._narrower.rank(parse_tools(tools), query, k)

    def label(self, decision: Decision | str, answer: Any) -> None:
        """Record the right answer to a decision, or to its id, for `jevharness learn`."""
        self._deciding.label(getattr(decision, "id", str(decision)), "right", answer)

    def taken(self, decision: Decision | str, answer: Any) -> None:
        """Record what the LLM chose. That counts as the right answer if the episode succeeds and none is recorded."""
        self._deciding.label(getattr(decision, "id", str(decision)), "taken", answer)

    def episode(self, name: str) -> NamedEpisode:
        """Use in `with` to name an episode, and at any time to record its outcome."""

        def record(success: bool) -> None:
            if switch() != "off":
                self._journal.record(lambda database: add_outcome(database, str(name), bool(success)), size=0)

        return NamedEpisode(str(name), record)

    def before_decision(self, hook: Before) -> Before:
        """Call `hook` with each question. If it returns False or raises, the decider is not asked."""
        self._hooks.before.append(hook)
        return hook

    def after_decision(self, hook: After) -> After:
        """Call `hook` with each decision. If it returns False or raises, the decision is not applied."""
        self._hooks.after.append(hook)
        return hook

    def flush(self) -> None:
        """Wait until the journal holds every step so far. This also happens when the process exits."""
        self._journal.flush()

    def _observe(self, verdict: Verdict) -> Conversation | None:
        if verdict.format is not RESPONSES:
            return verdict.format.parse(verdict.request, verdict.served_at)
        conversation, verdict.request, verdict.link = self._chains.follow(verdict.request, verdict.served_at)
        return conversation

    def _answer_locally(self, verdict: Verdict, step: Step, asked: Mapping[str, Any], message: Message) -> None:
        body = verdict.format.render(asked, message)
        if verdict.link and not self._chains.add_local(verdict.link, message, body):
            raise HomeError("a local response could not be stored for the request that continues it")
        verdict.reply, verdict.step, step.reply, step.assisted = body, None, Reply(message), not message.calls

    def _read(self, verdict: Verdict, step: Step, body: Json | None, as_shown: Callable[[Json], Json] | None) -> None:
        if verdict.retold and step.conversation:
            self._providers.note_refusal(step.conversation.llm)
        verdict.retelling, verdict.fallback, verdict.retold = None, None, False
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
                step.assisted = step.assisted or exchange.rejections > 0
            if trial := verdict.trial:
                self._journal.aside(partial(self._outgoing.compare, verdict, trial, reply))
            if verdict.link and reply.id:
                after_hidden = (exchange.last_id, exchange.owed) if exchange else ()
                link = self._chains.add_reply(verdict.link, reply, *after_hidden)
                step.link = None if self._journal.redact else link
        self._write(step)
        if step.aside:
            self._journal.aside(partial(self._complete, step, step.aside))

    def _write(self, step: Step) -> None:
        def write(database: Database) -> None:
            add_step(database, step, self._journal.redact)
            self._upkeep.unproven |= step.unproven

        self._journal.record(write, size=step.size)

    def _complete(self, step: Step, work: Callable[[], object]) -> None:
        work()
        self._journal.record(lambda database: set_answer(database, step, self._journal.redact), size=step.size)
