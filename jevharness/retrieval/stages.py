"""Plan, Retrieve, Select: the three seams, and what passes between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from jevharness.conversation import Conversation, Tool


class Step(NamedTuple):
    """One text to search for."""

    text: str
    weight: float = 1.0
    kind: Literal["part", "whole", "context"] = "part"
    """A part asks for one capability. The whole is the request uncut. Context, such as the system prompt, asks for
    nothing but says which tools are at home here."""


class Candidate(NamedTuple):
    name: str
    score: float
    """Read as a log-likelihood: one more means e times as likely. Zero is no sign of a match."""


class Found(NamedTuple):
    step: Step
    candidates: Sequence[Candidate]
    """Best first."""


class Planner(Protocol):
    def plan(self, conversation: Conversation) -> Sequence[Step]:
        """What to search for. No steps means no tools. An exception reaches the caller."""


class Retriever(Protocol):
    def retrieve(self, steps: Sequence[Step], k: int) -> Sequence[Sequence[Candidate]]:
        """Up to k candidates for each step, best first. Names outside the catalogue are dropped."""


class Selector(Protocol):
    def select(self, conversation: Conversation, found: Sequence[Found], tools: Mapping[str, Tool]) -> Sequence[str]:
        """The tools that the request needs. Names outside the catalogue are dropped."""
