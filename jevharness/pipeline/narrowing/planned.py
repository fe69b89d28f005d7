"""A learned plan, ready to serve one catalogue."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jevharness.conversation import Conversation, Toolset
from jevharness.pipeline.narrowing.picker import ListPicker
from jevharness.pipeline.narrowing.shortlist import opening_text, turn_text, users_turn
from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.forecast import RANKED, Clues, Forecast, terms_of
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.lists import ListPlan


class PlannedLists:
    def __init__(self, plan: ListPlan, tools: Toolset, pinned: Sequence[str], cap: int | None) -> None:
        self._plan = plan
        self._picker = ListPicker(plan.rule, tools, pinned, cap)
        # Vectors take a while to be ready, and replicas must agree from their first request.
        self._index = ToolIndex(tools, embeddings=False)

    def pick(self, conversation: Conversation) -> list[str] | None:
        """None for the whole catalogue."""
        return self._picker.pick(self._chances(self._plan.opening, opening_text(conversation)))

    def announce(self, conversation: Conversation, shown: Collection[str]) -> list[str]:
        if users_turn(conversation) is None:
            return []
        return self._picker.announce(self._chances(self._plan.turn, turn_text(conversation)), shown)

    def _chances(self, forecast: Forecast, text: str) -> Floats:
        return forecast.chances(Clues(terms_of(text), self._index.needs(text, RANKED)), self._picker.positions)
