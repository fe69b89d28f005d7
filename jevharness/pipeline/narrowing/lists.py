"""Which list a new conversation gets: by the learned plan for its catalogue, or else by a search for its opening."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from jevharness.conversation import Conversation
from jevharness.pipeline.narrowing.indexes import MAX_CATALOGUES, Indexes
from jevharness.pipeline.narrowing.shortlist import USUAL_LIST, cap_of, choose, must_pay, pinned_in
from jevharness.pipeline.stages import Outgoing
from jevharness.runtime.failures import Failures
from jevharness.runtime.lru_cache import LRUCache

if TYPE_CHECKING:
    from jevharness.pipeline.narrowing.planned import PlannedLists
    from jevharness.retrieval.lists import ListPlan


class Lists:
    def __init__(self, indexes: Indexes, failures: Failures) -> None:
        self._indexes = indexes
        self._failures = failures
        self._recent: LRUCache[PlannedLists] = LRUCache(4 * MAX_CATALOGUES)

    def choose(self, outgoing: Outgoing) -> list[str] | None:
        """None for the whole catalogue."""
        conversation = outgoing.conversation
        cap = _cap(outgoing)
        # If the plan fails, the request must still go out under the cap.
        with self._failures.caught("tool lists"):
            if plan := self._plan(outgoing):
                listed = self._planned(plan, outgoing).pick(conversation) if plan.pays or cap else None
                return listed and list(dict.fromkeys([*listed, *_used_by_llm(conversation)]))
        if not cap and not must_pay(conversation):
            return None
        room = cap if cap_of(outgoing.config.retrieval.max_tools) else USUAL_LIST
        rank = partial(self._indexes.rank, conversation.tools)
        return choose(conversation, room or USUAL_LIST, outgoing.config.retrieval.pinned, rank)

    def announce(self, outgoing: Outgoing, shown: Collection[str]) -> list[str]:
        """The tools to show with the user's latest message."""
        with self._failures.caught("tool lists"):
            if plan := self._plan(outgoing):
                return self._planned(plan, outgoing).announce(outgoing.conversation, shown)
        return []

    def _plan(self, outgoing: Outgoing) -> ListPlan | None:
        model = outgoing.incoming.installed.model
        if not model or not model.lists or self._indexes.is_custom:
            return None
        from jevharness.retrieval.lists import plan_for  # Recording alone should not import NumPy.

        return plan_for(model.lists, outgoing.conversation.tools)

    def _planned(self, plan: ListPlan, outgoing: Outgoing) -> PlannedLists:
        from jevharness.pipeline.narrowing.planned import PlannedLists

        tools = outgoing.conversation.tools
        patterns = outgoing.config.retrieval.pinned
        cap = _cap(outgoing)
        key = f"{plan.id} {tools.digest} {cap} {patterns}"
        return self._recent.get(key) or self._recent.put(
            key, PlannedLists(plan, tools, pinned_in(tools, patterns), cap)
        )


def _cap(outgoing: Outgoing) -> int | None:
    """The user's or the provider's, if the catalogue is over it."""
    most = outgoing.format.max_tools
    cap = min(cap_of(outgoing.config.retrieval.max_tools) or most, most)
    return cap if len(outgoing.conversation.tools) > cap else None


def _used_by_llm(conversation: Conversation) -> list[str]:
    calls = (call for message in conversation.messages if not message.local for call in message.calls)
    return [call.name for call in calls if call.name in conversation.tools]
