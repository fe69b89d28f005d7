"""Deciders propose the agent's next tool calls. Whether a proposal is taken is decided in `step`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from jevharness.conversation import CallKey, Conversation, canonical

FINISH = "(finish)"
"""As a proposal's name: end the task with the words in its `text` argument."""


@dataclass(frozen=True)
class Proposal:
    """A whole tool call that the agent might make next."""

    name: str
    arguments: Mapping[str, Any]
    tool_confidence: float
    argument_confidence: float
    """That the arguments are right, given that the tool is."""
    asks_first: float = 0.0
    """The chance that the agent would speak to the user before making this call."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each argument came from."""
    routine: bool = True
    """No argument was picked from a list. Calibration admits such calls before the others."""
    fillers: Mapping[str, str] = field(default_factory=dict)
    """For each argument that is a template which the logs taught, the value that was put in it."""

    @property
    def confidence(self) -> float:
        return self.tool_confidence * self.argument_confidence

    @property
    def key(self) -> CallKey:
        return self.name, canonical(dict(self.arguments))


class Decider(Protocol):
    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        """Calls that may come next. If this raises, is late or returns anything else, the LLM gets the request."""
        ...
