"""What `learn` stores for narrowing a catalogue."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable

from pydantic import BaseModel, Field

from jevharness.retrieval.forecast import Forecast

SAME_CATALOGUE = 0.75


class ToolPrices(BaseModel, frozen=True):
    """For one conversation, in any one unit."""

    miss: float
    """A search, with the time that it takes."""
    listed: float
    """A character of the list."""
    announced: float
    """A character of a definition that is shown among the messages."""
    min_size: float = 0
    """A shorter list would be too short for the cache."""


class RecurringList(BaseModel, frozen=True):
    ranking: list[str]
    """Longer than the list, so that it can be filled or cut when the request has other tools, or a cap."""
    length: int


class ListRule(BaseModel, frozen=True):
    prices: ToolPrices
    lists: list[RecurringList] = []
    """With none, each conversation gets its own."""


class ListPlan(BaseModel, frozen=True):
    """For one catalogue."""

    catalogue: list[str]
    opening: Forecast
    """From a conversation's opening, to all that it needs."""
    turn: Forecast
    """From a user's message, to what is needed before the next."""
    rule: ListRule
    pays: bool
    """Whether the rule beat the whole catalogue on held-out tasks."""
    id: str = Field(default_factory=lambda: secrets.token_hex(6))

    def overlap(self, tools: Collection[str]) -> float:
        """The share of a request's tools that this knows."""
        return sum(name in tools for name in self.catalogue) / max(len(tools), 1)


def plan_for(plans: Iterable[ListPlan], tools: Collection[str]) -> ListPlan | None:
    best = max(plans, key=lambda plan: (plan.overlap(tools), -len(plan.catalogue)), default=None)
    return best if best and best.overlap(tools) >= SAME_CATALOGUE else None
