"""The request path: parse, decide, then answer locally or exchange with the LLM, and record."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from jevharness.config import MaxTools, switch
from jevharness.conversation import Json
from jevharness.deciders import Decider
from jevharness.errors import ConfigError
from jevharness.formats import FormatName, format_of
from jevharness.formats.format import parse_tools
from jevharness.monitoring.learner import Learner
from jevharness.monitoring.maintenance import Maintenance
from jevharness.pipeline.chains import Chains
from jevharness.pipeline.completing import complete
from jevharness.pipeline.deciding import NOTHING, Deciding
from jevharness.pipeline.delegation import Delegation, IsAuthorised
from jevharness.pipeline.episodes import NamedEpisode
from jevharness.pipeline.exchange import ExchangeServices, LLMExchange
from jevharness.pipeline.guarding import Guarding
from jevharness.pipeline.loop import ASYNC, BLOCKING, Send, blocking
from jevharness.pipeline.narrowing.indexes import Indexes, MakeIndex
from jevharness.pipeline.narrowing.memory import TurnMemory
from jevharness.pipeline.narrowing.stage import Narrowing
from jevharness.pipeline.oversight import AfterHook, BeforeHook, Oversight
from jevharness.pipeline.parsing import Parser
from jevharness.pipeline.recording import Recorder
from jevharness.pipeline.repair import HistoryRepair, Refusals
from jevharness.pipeline.routing import Routing
from jevharness.pipeline.sealing import Sealer
from jevharness.pipeline.stages import Stage, Stages
from jevharness.pipeline.steering import ToolSteering
from jevharness.pipeline.threads import ThreadHolding
from jevharness.pipeline.verdict import Verdict
from jevharness.points.modes import Decision
from jevharness.points.questions import Options
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import off_loop
from jevharness.storage import ConfigSource, Home, PathLike
from jevharness.storage.decisions import add_outcome
from jevharness.storage.installation import Installed
from jevharness.storage.journal import Journal
from jevharness.storage.redaction import Redact


class Harness:
    """Decides, for each request of an agent loop, whether the LLM is needed. Safe to share between threads.

    `config` is a mapping that overrides keys of the home's `jevharness.yaml`, or another file. A bad one raises
    ConfigError here. `decider` replaces the learned one, and needs numbers for both thresholds. `max_tools` overrides
    `retrieval.max_tools`, and `index` makes the index of a catalogue in place of the default ToolIndex.
    `redact` changes each text before the journal stores it. `agent` names the agent whose requests these are.
    `read_only` overrides `tools.read_only`.
    With `learn`, another process learns from the journal whenever that is due.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        config: ConfigSource = None,
        *,
        decider: Decider | None = None,
        max_tools: MaxTools = None,
        index: MakeIndex | None = None,
        redact: Redact | None = None,
        read_only: Sequence[str] | None = None,
        agent: str = "",
        learn: bool = False,
    ) -> None:
        self._agent = _checked_name(agent)
        folder = Home(home, config, max_tools, read_only)
        self._failures = failures = Failures()
        self._installed = installed = Installed(folder, failures)
        learner = Learner(folder, installed, failures) if learn else None
        maintenance = Maintenance(folder, installed, failures, learner)
        self._journal = journal = Journal(folder, failures, maintenance, redact)
        installed.follow(journal)
        self._chains = chains = Chains(journal, Sealer(installed))
        self._oversight = oversight = Oversight(journal, failures)
        self._deciding = deciding = Deciding(journal, failures, oversight)
        self._indexes = Indexes(installed, folder.vectors, index, failures)
        refusals = Refusals(journal, failures)
        stages: list[Stage] = [
            ThreadHolding(),
            Guarding(deciding),
            Narrowing(TurnMemory(journal), self._indexes, failures),
            ToolSteering(deciding),
            Routing(deciding),
            HistoryRepair(refusals),
        ]
        self._parser = Parser(installed, chains, failures)
        self._delegation = Delegation(journal, failures, oversight, refusals, chains, decider)
        self._recorder = Recorder(journal, chains, oversight.control, maintenance, failures)
        self._services = ExchangeServices(Stages(stages, failures), refusals, self._recorder, failures)
        self._open()

    def _open(self) -> None:
        if switch() == "off":
            # Chains that are under way still have to be found.
            with suppress(ConfigError):
                self._journal.open()
            return
        self._installed.open()
        self._delegation.check(self._installed.last.config)
        self._indexes.check()
        self._journal.open()

    def for_agent(self, agent: str) -> Harness:
        """This harness, with its journal, models and hooks, for the requests of the agent with this name."""
        named = copy.copy(self)
        named._agent = _checked_name(agent)
        return named

    @property
    def failures(self) -> dict[str, int]:
        """How often each part of jevharness has failed in this process."""
        return dict(self._failures.counts)

    def complete(
        self, request: Mapping[str, Any], send: Send, format: FormatName | None = None, served_at: str = ""
    ) -> Any:
        """The reply to a provider request, as a dict: local, or from `send`, which may be called several times.

        `send` takes a request and returns the provider's reply, as a dict or an SDK's object. If the request has
        `stream=True`, `send` returns the events, and so does this, as an iterator of dicts.
        """
        return blocking(complete(self.before_llm(request, format, served_at), send, BLOCKING))

    async def acomplete(
        self, request: Mapping[str, Any], send: Send, format: FormatName | None = None, served_at: str = ""
    ) -> Any:
        """`complete` for an event loop. `send` is awaited, and streams are asynchronous."""
        return await complete(await self.abefore_llm(request, format, served_at), send, ASYNC)

    def before_llm(
        self,
        request: Mapping[str, Any],
        format: FormatName | None = None,
        served_at: str = "",
        is_authorised: IsAuthorised | None = None,
    ) -> Verdict:
        """Answer a provider request locally, or say what to send. Never raises and never changes `request`.

        `format` is told from the request's shape unless given. `served_at` is the provider's URL, for its rules.
        `is_authorised` is asked before a local reply is given, by a server that must check its caller.
        """
        incoming = self._parser.parse(request, format, served_at, self._agent)
        decision = self._delegation.decide(incoming, is_authorised)
        if decision.reply is None:
            return Verdict(incoming, decision, LLMExchange(incoming, decision, self._services))
        self._recorder.record_local(incoming, decision)
        return Verdict(incoming, decision)

    async def abefore_llm(
        self,
        request: Mapping[str, Any],
        format: FormatName | None = None,
        served_at: str = "",
        is_authorised: IsAuthorised | None = None,
    ) -> Verdict:
        """`before_llm` for an event loop. Even a small request can wait on the journal or a decider."""
        return await off_loop(self.before_llm, request, format, served_at, is_authorised)

    def recover(self, verdict: Verdict, error: BaseException) -> bool:
        """After an error that a change of ours may have caused, undo that in `verdict.request` and say to send it."""
        return verdict.exchange is not None and verdict.exchange.recover(error, may_repeat=False)

    def after_llm(self, verdict: Verdict, reply: Any) -> None:
        """Record the LLM's reply: an SDK object, a dict, a list of stream events, or the exception. Never raises.

        For a request with hidden turns this sets `verdict.again`, or else `verdict.reply`.
        """
        if verdict.exchange is None:
            return
        if isinstance(reply, BaseException):
            verdict.exchange.fail(reply)
        else:
            verdict.exchange.take(reply)

    async def aafter_llm(self, verdict: Verdict, reply: Any) -> None:
        """`after_llm` for an event loop."""
        await off_loop(self.after_llm, verdict, reply)

    def translate(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        """A request to `/responses/input_tokens`, `/responses/compact` or `:countTokens`, without our ids."""
        with self._failures.caught("translation of ids"):
            return self._chains.translate(format_of(request), request)
        return request

    def note_uncovered(self, what: str) -> None:
        """For a wrapped client or a server: say once that calls of this kind go straight to the provider."""
        if switch() != "off":
            self._failures.warn_once(what, f"{what} is not covered. Its calls are neither recorded nor saved.")

    def local_response(self, response_id: str, delete: bool = False) -> Json | None:
        """The answer to fetching or deleting a local Responses reply. None if the provider should be asked."""
        return self._chains.stored(response_id, delete)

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
        return self._indexes.rank(parse_tools(tools), query, k)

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

    def before_decision(self, hook: BeforeHook) -> BeforeHook:
        """Call `hook` with each question. If it returns False or raises, the decider is not asked."""
        self._oversight.before_hooks.append(hook)
        return hook

    def after_decision(self, hook: AfterHook) -> AfterHook:
        """Call `hook` with each decision. If it returns False or raises, the decision is not applied."""
        self._oversight.after_hooks.append(hook)
        return hook

    def flush(self) -> None:
        """Wait until the journal holds every step so far. This also happens when the process exits."""
        self._journal.flush()


def _checked_name(agent: object) -> str:
    if not isinstance(agent, str):
        raise ConfigError(f'agent must be a name, such as "support", not a {type(agent).__name__}.')
    return agent.strip()
