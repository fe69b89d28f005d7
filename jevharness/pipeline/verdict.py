"""What the harness answers for one request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jevharness.conversation import Json
from jevharness.formats import Format
from jevharness.formats.streams import to_json
from jevharness.pipeline.decision import StepDecision
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.parsing import Incoming
from jevharness.reasons import Reason

LOCAL_HEADERS = {"x-jevharness": "local"}


@dataclass(frozen=True, repr=False)
class Verdict:
    """A decision, and the exchange with the LLM if it needs one."""

    _incoming: Incoming
    _decision: StepDecision
    exchange: LLMExchange | None = None

    def __repr__(self) -> str:
        return f"Verdict(reason={self.reason.value!r}, local={self.local}, again={self.again})"

    @property
    def reason(self) -> Reason:
        return self._decision.reason

    @property
    def local(self) -> bool:
        return self.exchange is None

    @property
    def confidence(self) -> float:
        """Of a local answer: that of its least sure call."""
        return self._decision.confidence

    @property
    def format(self) -> Format:
        return self._incoming.format

    @property
    def request(self) -> Mapping[str, Any]:
        """What to send to the LLM, if the answer is not local."""
        return self.exchange.request if self.exchange else self._incoming.request

    @property
    def reply(self) -> Json | None:
        """The local answer, as the provider would have sent it. With hidden turns, the LLM's after `after_llm`."""
        return self.exchange.reply if self.exchange else self._decision.reply

    @property
    def again(self) -> bool:
        """After `after_llm`: that was a hidden turn, so send `request`, which has changed."""
        return bool(self.exchange and self.exchange.again)

    @property
    def events(self) -> list[Json]:
        """The local answer as the events of a stream."""
        if self._decision.reply is None:
            return []
        return self.format.events(self.request, self._decision.reply)

    @property
    def streamed(self) -> bool:
        return self.request.get("stream") is True

    def encode(self) -> tuple[str, bytes]:
        """The local answer as an HTTP body, after its content type."""
        if self.streamed:
            return "text/event-stream", b"".join(map(self.format.encode_event, self.events)) + self.format.stream_end
        return "application/json", to_json(self.reply)
