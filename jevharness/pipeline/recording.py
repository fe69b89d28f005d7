"""The last step of the request path: one row in the journal, and what the conversation's next request will need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from jevharness.conversation import Json, Reply
from jevharness.formats.chaining import Link
from jevharness.monitoring import telemetry
from jevharness.monitoring.drift import facts_of
from jevharness.monitoring.maintenance import Maintenance
from jevharness.pipeline.chains import Chains
from jevharness.pipeline.control import ControlGroup
from jevharness.pipeline.decision import StepDecision
from jevharness.pipeline.parsing import Incoming
from jevharness.pipeline.stages import Outgoing
from jevharness.runtime.failures import Failures
from jevharness.storage.database import Database
from jevharness.storage.journal import Journal
from jevharness.storage.steps import StepRecord, add_step, set_answer


class Recorder:
    def __init__(
        self, journal: Journal, chains: Chains, control: ControlGroup, maintenance: Maintenance, failures: Failures
    ) -> None:
        self._journal = journal
        self._chains = chains
        self._control = control
        self._maintenance = maintenance
        self._failures = failures

    def begin(self, incoming: Incoming, decision: StepDecision) -> StepRecord:
        """The row as it stands once the step is decided. The decision is reported to telemetry here."""
        step = StepRecord(
            at=incoming.at,
            config=incoming.installed.config.hash,
            model=incoming.installed.version,
            name=incoming.episode,
            conversation=incoming.conversation,
            llm=incoming.conversation.llm if incoming.conversation else None,
            reason=decision.reason,
            answer=decision.answer,
            error=decision.error,
            blocked_by=decision.blocked_by,
            changed=decision.changed,
            live=decision.is_live,
            unproven=decision.is_unproven,
            decide_ms=incoming.elapsed_ms,
        )
        if not incoming.is_off:
            with self._failures.caught("telemetry"):
                details: Json = {"jevharness.local": decision.reply is not None}
                if step.llm is not None:
                    details["gen_ai.request.model"] = step.llm
                telemetry.report("tool", step.reason.value, step.decide_ms, details)
        return step

    def record_local(self, incoming: Incoming, decision: StepDecision) -> None:
        assert decision.message
        step = self.begin(incoming, decision)
        # A local ending has no call id to show that it is ours.
        step = replace(step, reply=Reply(decision.message), assisted=not decision.message.calls)
        with self._failures.caught("journal"):
            if incoming.chain and incoming.chain.chaining.is_best_effort and decision.reply:
                reply = Reply(decision.message, id=decision.reply["id"])
                link = self._chains.add_unkept_reply(incoming.chain, reply, decision.reply)
                step = replace(step, reply=reply, link=link)
            self._write(step, decision)

    def record_error(self, step: StepRecord, incoming: Incoming, decision: StepDecision, error: BaseException) -> None:
        """What the provider did not accept teaches nothing, so its text is not stored. An error's can quote a key."""
        llm_ms = incoming.elapsed_ms - step.decide_ms
        self._write(replace(step, conversation=None, error=type(error).__name__, llm_ms=llm_ms), decision)

    def record_reply(self, step: StepRecord, outgoing: Outgoing, reply: Reply | None, body: Json | None) -> None:
        """`reply` was read from `body`. It is None for a stream that was cut short."""
        hidden_turns = outgoing.hidden_turns
        is_control = False
        link = None
        if reply and body:
            if outgoing.decision.is_control:
                is_control = self._control.admit(outgoing.conversation, reply.message, bool(step.name))
            link = self._continue_chain(outgoing, reply, body)
            if hidden_turns:
                hidden_turns.keep(reply.message)
        step = replace(
            step,
            reply=reply,
            llm=outgoing.routed_to or step.llm,
            llm_ms=outgoing.incoming.elapsed_ms - step.decide_ms,
            control=is_control,
            link=link,
            listed=outgoing.listed,
            hidden_calls=hidden_turns.calls if hidden_turns else 0,
            assisted=outgoing.is_steered or bool(hidden_turns and hidden_turns.rejections),
        )
        self._write(step, outgoing.decision)

    def record_unread(self, step: StepRecord, incoming: Incoming, decision: StepDecision, reply: Reply | None) -> None:
        """For a request that has no conversation."""
        self._write(replace(step, reply=reply, llm_ms=incoming.elapsed_ms - step.decide_ms), decision)

    def run_in_background(self, work: Callable[[], object]) -> None:
        self._journal.run_in_background(work)

    def _continue_chain(self, outgoing: Outgoing, reply: Reply, body: Json) -> Link | None:
        chain = outgoing.incoming.chain
        if not chain or not reply.id:
            return None
        hidden_turns = outgoing.hidden_turns
        if not chain.chaining.is_kept(outgoing.request):
            link = self._chains.add_unkept_reply(chain, reply, body)
        elif hidden_turns:
            link = self._chains.add_reply(chain, reply, body, hidden_turns.last_id, hidden_turns.owed)
        else:
            link = self._chains.add_reply(chain, reply, body)
        return None if self._journal.redact else link

    def _write(self, step: StepRecord, decision: StepDecision) -> None:
        if decision.is_live and decision.scope and step.conversation:
            step = replace(step, facts=facts_of(step, decision.scope, step.conversation, decision.has_fewer_tools))

        attempts = count()

        def write(database: Database) -> None:
            add_step(database, step, self._journal.redact, is_retry=next(attempts) > 0)
            self._maintenance.unproven |= step.unproven

        self._journal.record(write, size=step.size)
        if decision.answer_later:
            self._journal.run_in_background(partial(self._add_answer, step.id, decision.answer_later))

    def _add_answer(self, step_id: str, ask: Callable[[], Json]) -> None:
        answer = ask()
        write = partial(set_answer, step_id=step_id, answer=answer, redact=self._journal.redact)
        self._journal.record(write, size=len(str(answer)))
