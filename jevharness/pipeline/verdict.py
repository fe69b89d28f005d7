"""What the harness answers for one request."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from jevharness.conversation import Json
from jevharness.formats.format import Format
from jevharness.pipeline.narrowing.exchange import Exchange
from jevharness.reasons import Reason
from jevharness.storage.state import Link
from jevharness.storage.steps import Step


@dataclass
class Trial:
    """A sampled step that also goes to the cheap model, off the request path, to label a route decision."""

    decision: str
    request: Json
    send: Callable[[Json], Any] | None = None
    """Set by whoever sends the verdict's request."""


@dataclass
class Verdict:
    request: Mapping[str, Any]
    """What to send to the LLM if there is no `reply`."""
    reason: Reason
    format: Format
    reply: Json | None = None
    """The local answer, as the provider would have sent it. For a narrowed request, `after_llm` puts the LLM's here."""
    confidence: float = 0
    """Of a local answer: that of its least sure call."""
    again: bool = False
    """Set by `after_llm` if the LLM only searched for tools: send `request`, which has changed, and call it again."""
    exchange: Exchange | None = field(default=None, repr=False)
    """Present if the request is narrowed or guarded."""
    step: Step | None = field(default=None, repr=False)
    """The journal's entry, until `after_llm` completes it."""
    link: Link | None = field(default=None, repr=False)
    retelling: Callable[[], Json] | None = field(default=None, repr=False)
    """Makes the request without its local steps, if it has any."""
    fallback: Mapping[str, Any] | None = field(default=None, repr=False)
    """The request without the cheap model or the fixed tool, to send if this one fails."""
    trial: Trial | None = field(default=None, repr=False)
    served_at: str = field(default="", repr=False)
    retold: bool = field(default=False, repr=False)

    @property
    def local(self) -> bool:
        return self.reason is Reason.ACCEPTED

    @property
    def events(self) -> list[Json]:
        """The local answer as the events of a stream."""
        return self.format.events(self.request, self.reply) if self.local and self.reply else []

    @property
    def streamed(self) -> bool:
        return self.request.get("stream") is True

    def encode(self) -> tuple[str, bytes]:
        """The local answer as an HTTP body, after its content type."""
        if self.streamed:
            return "text/event-stream", b"".join(map(self.format.encode_event, self.events)) + self.format.stream_end
        return "application/json", orjson.dumps(self.reply)
