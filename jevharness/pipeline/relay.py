"""A stream on its way from the provider to the caller. No I/O: chunks go in, and the caller's chunks come out."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Protocol

from jevharness.conversation import Json
from jevharness.formats.streams import DONE, Frame
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import Framing
from jevharness.pipeline.hidden_turns import HiddenTurns


class Relay(Protocol):
    @property
    def is_slow(self) -> bool:
        """`feed` may wait on a decider."""

    @property
    def is_turn_over(self) -> bool: ...

    def feed(self, chunk: Any) -> list[Any]: ...

    def end_turn(self) -> list[Any]:
        """Gives the turn's reply to the exchange. Call it when the turn is over, or the provider's stream ends."""

    def abandon(self) -> None: ...


def relay_for(exchange: LLMExchange, framing: Framing) -> Relay:
    if exchange.hidden_turns:
        return SplicingRelay(exchange, exchange.hidden_turns, framing)
    return RecordingRelay(exchange, framing)


class RecordingRelay:
    """Passes each chunk on unread, and reads them all at the end."""

    is_slow = False
    is_turn_over = False

    def __init__(self, exchange: LLMExchange, framing: Framing) -> None:
        self._exchange = exchange
        self._framing = framing
        self._chunks: list[Any] = []

    def feed(self, chunk: Any) -> list[Any]:
        self._chunks.append(chunk)
        return [chunk]

    def end_turn(self) -> list[Any]:
        self._exchange.take(self._framing.reply_in(self._chunks))
        return []

    def abandon(self) -> None:
        self.end_turn()


class SplicingRelay:
    """Joins the turns of a request, hidden ones included, into the one stream that the caller may see."""

    def __init__(self, exchange: LLMExchange, hidden_turns: HiddenTurns, framing: Framing) -> None:
        self._exchange = exchange
        self._framing = framing
        self._splice = hidden_turns.splice()
        self._shown = exchange.format.assembler()
        self._after_turn: list[Frame] = []
        self._closing: list[Frame] | None = None
        self._is_finished = False
        self.is_slow = hidden_turns.is_guarded

    @property
    def is_turn_over(self) -> bool:
        return self._splice.is_turn_over and not self._is_finished

    def feed(self, chunk: Any) -> list[Any]:
        frames = self._framing.frames(chunk)
        shown = self._through_splice(frames)
        if frames and not shown and not self.is_turn_over:
            return self._framing.keep_alive()
        return self._framing.chunks(shown)

    def end_turn(self) -> list[Any]:
        shown = self._through_splice(self._framing.finish()) if not self.is_turn_over else []
        if self._is_finished:
            return self._framing.chunks(shown)
        body = None
        with self._exchange.failures.caught("reading of a stream"):
            shown += self._noted(self._splice.flush())
            self._splice.assembler.end()
            body = self._splice.assembler.whole()
        self._exchange.take(body, self._close)
        if self._exchange.again:
            self._splice.next_turn()
            self._after_turn.clear()
            self._framing.finish()
            return self._framing.chunks(shown)
        self._is_finished = True
        closing = self._splice.close(None) if self._closing is None else self._closing
        return self._framing.chunks([*shown, *closing, *self._after_turn])

    def abandon(self) -> None:
        body = None
        if not self._is_finished and not self._splice.is_edited:
            with self._exchange.failures.caught("reading of a stream"):
                body = self._shown.whole()
        self._exchange.abandon(body)

    def _through_splice(self, frames: list[Frame]) -> list[Frame]:
        if self._is_finished:
            return frames
        shown: list[Frame] = []
        for frame in frames:
            if self._splice.is_turn_over:
                self._after_turn.append(frame)
                continue
            try:
                shown += self._splice.feed(frame)
            except Exception as error:
                # An event of a shape that we do not know is the caller's to judge.
                self._exchange.failures.note("reading of a stream", error)
                shown.append(frame)
        return self._noted(shown)

    def _noted(self, shown: list[Frame]) -> list[Frame]:
        for frame in shown:
            if frame.event and frame.event is not DONE:
                with suppress(Exception):
                    self._shown.add(frame.event)
        return shown

    def _close(self, reply: Json) -> Json:
        self._closing = self._noted(self._splice.close(reply))
        self._shown.end()
        shown = self._shown.whole() or reply
        usage = self._exchange.format.usage_field
        return shown | {usage: reply.get(usage)}
