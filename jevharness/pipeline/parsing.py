"""The first step of the request path: a provider's JSON becomes a conversation."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jevharness.config import switch
from jevharness.conversation import Conversation
from jevharness.formats import CHAT, FORMATS, Format, FormatName, format_of
from jevharness.pipeline.chains import Chains, OpenChain
from jevharness.pipeline.episodes import current_name
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage.installation import Installation, Installed

MAX_MESSAGES = 10_000
MAX_CHARACTERS = 20_000_000
"""A larger request, past any context window, is passed on and not recorded."""


@dataclass(frozen=True)
class Incoming:
    """A request, with the settings and the model under which it came."""

    asked: Mapping[str, Any]
    """As the caller gave it."""
    request: Mapping[str, Any]
    """The same in ids that the provider knows."""
    served_at: str
    installed: Installation
    episode: str | None
    at: float
    started: float
    """By the clock that times things."""
    format: Format = CHAT
    is_off: bool = False
    is_shadow: bool = False
    """These two are the switch in the environment."""
    conversation: Conversation | None = None
    unreadable: Reason = Reason.FAILURE
    """Why there is no conversation, if there is none."""
    error: str | None = None
    chain: OpenChain | None = None

    @property
    def elapsed_ms(self) -> float:
        return 1000 * (time.perf_counter() - self.started)


class Parser:
    def __init__(self, installed: Installed, chains: Chains, failures: Failures) -> None:
        self._installed = installed
        self._chains = chains
        self._failures = failures

    def parse(self, request: Mapping[str, Any], format: FormatName | None, served_at: str, agent: str) -> Incoming:
        """Never raises."""
        incoming = Incoming(
            asked=request,
            request=request,
            served_at=served_at,
            installed=self._installed.last,
            episode=current_name.get(),
            at=time.time(),
            started=time.perf_counter(),
        )
        try:
            mode = switch()
            incoming = replace(incoming, is_off=mode == "off", is_shadow=mode == "shadow")
            incoming = replace(
                incoming,
                installed=incoming.installed if incoming.is_off else self._installed.now(),
                format=FORMATS[format] if format else format_of(request),
            )
            return _named(_within_limits(self._with_conversation(incoming)), agent)
        except Exception as error:
            self._failures.note("decision", error)
            return replace(incoming, error=type(error).__name__)

    def _with_conversation(self, incoming: Incoming) -> Incoming:
        conversation, request, chain = self._chains.follow(incoming.format, incoming.asked, incoming.served_at)
        return replace(
            incoming, conversation=conversation, request=request, chain=chain, unreadable=Reason.UNKNOWN_CHAIN
        )


def _named(incoming: Incoming, agent: str) -> Incoming:
    if not agent or incoming.conversation is None:
        return incoming
    return replace(incoming, conversation=replace(incoming.conversation, agent=agent))


def _within_limits(incoming: Incoming) -> Incoming:
    conversation = incoming.conversation
    if conversation and (len(conversation.messages) > MAX_MESSAGES or conversation.size > MAX_CHARACTERS):
        return replace(incoming, conversation=None, chain=None, unreadable=Reason.TOO_LARGE)
    return incoming
