"""What to send to the LLM next, given what came back. It does no I/O with the provider: `loop` carries its requests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jevharness.conversation import Json, Reply
from jevharness.formats import Format
from jevharness.pipeline.decision import StepDecision
from jevharness.pipeline.hidden_turns import HiddenTurns
from jevharness.pipeline.parsing import Incoming
from jevharness.pipeline.recording import Recorder
from jevharness.pipeline.repair import Refusals, is_rejection, may_be_our_fault
from jevharness.pipeline.stages import Outgoing, ShadowSample, Stages
from jevharness.runtime.failures import Failures

SendSample = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class ExchangeServices:
    stages: Stages
    refusals: Refusals
    recorder: Recorder
    failures: Failures


class LLMExchange:
    """One request of the caller's, through any repeats and hidden turns, until its step is recorded."""

    def __init__(self, incoming: Incoming, decision: StepDecision, services: ExchangeServices) -> None:
        self._incoming = incoming
        self._decision = decision
        self._services = services
        self._unedited: Outgoing | None = None
        self._outgoing: Outgoing | None = None
        if incoming.conversation:
            self._unedited = Outgoing(incoming, incoming.conversation, decision, incoming.request)
            self._outgoing = services.stages.run(self._unedited)
        self._step = services.recorder.begin(incoming, decision)
        self._rejections: list[BaseException] = []
        self._was_answered = False
        self._is_over = False
        self.request = self._outgoing.request if self._outgoing else incoming.request
        self.again = False
        """The last reply was a hidden turn, and `request` is the next."""
        self.reply: Json | None = None
        """With hidden turns, the reply for the caller."""
        self.is_edited = False
        """That reply is not the one that the provider sent."""
        self.send_sample: SendSample | None = None
        """Set by whoever can send a request from another thread."""

    @property
    def format(self) -> Format:
        return self._incoming.format

    @property
    def failures(self) -> Failures:
        return self._services.failures

    @property
    def hidden_turns(self) -> HiddenTurns | None:
        return self._outgoing.hidden_turns if self._outgoing else None

    @property
    def has_sample(self) -> bool:
        return bool(self._outgoing and self._outgoing.sample)

    def recover(self, error: BaseException, may_repeat: bool) -> bool:
        """After an error that a change of ours may have caused: True if `request` should be sent again.

        Some rejections pass by themselves. So with `may_repeat`, local steps are retold only after a second one.
        """
        if not self._outgoing or not self._unedited or self._was_answered or not isinstance(error, Exception):
            return False
        if self._outgoing.is_steered:
            self.failures.note("steered request", type(error).__name__)
            return self._edit_again(self._unedited)
        if self._outgoing.retell or not self._outgoing.conversation.has_local_steps or not may_be_our_fault(error):
            return False
        self._rejections.append(error)
        if may_repeat and len(self._rejections) == 1:
            return True
        rejected = self.request
        self._edit_again(replace(self._unedited, retell=True))
        return self.request != rejected

    def _edit_again(self, unedited: Outgoing) -> bool:
        self._outgoing = self._services.stages.run(unedited, with_optional=False)
        self.request = self._outgoing.request
        return True

    def fail(self, error: BaseException) -> BaseException:
        """Record an error. Gives the one for the caller: if all attempts were rejected, that to its own request."""
        self.again = False
        if self._end():
            with self.failures.caught("journal"):
                self._services.recorder.record_error(self._step, self._incoming, self._decision, error)
        if self._rejections and is_rejection(error):
            return self._rejections[0]
        return error

    def take(self, reply: Any, as_shown: Callable[[Json], Json] | None = None) -> None:
        """Read the LLM's reply. `as_shown` gives what the caller of a stream really got. Never raises."""
        self.again = False
        if self._is_over:
            return
        body = None
        parsed = None
        with self.failures.caught("reading of a reply"):
            self._note_acceptance()
            body = self.format.body_of(reply) if reply else None
            if body and self.hidden_turns:
                body = self._past_hidden_turn(self.hidden_turns, body, as_shown)
            parsed = self.format.parse_reply(body) if body else None
        if not self.again:
            self._record(parsed, body)

    def abandon(self, body: Json | None) -> None:
        """The caller stopped reading. `body` is the reply, if it had come whole and nothing of it was hidden."""
        self.again = False
        parsed = None
        with self.failures.caught("reading of a reply"):
            parsed = self.format.parse_reply(body) if body and not self._is_over else None
        self._record(parsed, body)

    def _note_acceptance(self) -> None:
        if self._rejections and self._outgoing and self._outgoing.retell:
            self._services.refusals.note_retold(self._outgoing.conversation, is_proven=len(self._rejections) > 1)
        self._rejections = []
        self._was_answered = True

    def _past_hidden_turn(
        self, hidden_turns: HiddenTurns, body: Json, as_shown: Callable[[Json], Json] | None
    ) -> Json | None:
        if following := hidden_turns.following(self.request, body):
            self.request = following
            self.again = True
            return None
        self.reply = hidden_turns.visible(body)
        self.is_edited = self.reply != body
        return as_shown(self.reply) if as_shown else self.reply

    def _end(self) -> bool:
        """True the first time, if the step is to be recorded."""
        was_over = self._is_over
        self._is_over = True
        return not was_over and not self._incoming.is_off

    def _record(self, reply: Reply | None, body: Json | None) -> None:
        if not self._end():
            return
        recorder = self._services.recorder
        with self.failures.caught("journal"):
            if self._outgoing is None:
                recorder.record_unread(self._step, self._incoming, self._decision, reply)
                return
            recorder.record_reply(self._step, self._outgoing, reply, body)
            # Two texts cannot be compared.
            if self._outgoing.sample and self.send_sample and reply and reply.message.calls:
                recorder.run_in_background(partial(self._compare, self.send_sample, self._outgoing.sample, reply))

    def _compare(self, send: SendSample, sample: ShadowSample, strong: Reply) -> None:
        """The cheap model was enough if it made the same calls."""
        if body := self.format.body_of(send(sample.request)):
            cheap = self.format.parse_reply(body)
            sample.label({call.key for call in cheap.message.calls} == {call.key for call in strong.message.calls})
