"""The stage that narrows a request's tools, and puts the conversation's hidden turns back in its history."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jevharness.conversation import Call, Json, Message, Toolset
from jevharness.formats import Format
from jevharness.formats.caveats import HISTORY_AT_PROVIDER
from jevharness.formats.format import NAMESPACE, each_tool, referenced_tools, with_tools
from jevharness.formats.streams import Rewrite
from jevharness.pipeline.hidden_turns import HiddenTurns
from jevharness.pipeline.narrowing.indexes import Indexes
from jevharness.pipeline.narrowing.memory import StoredTurn, TurnMemory
from jevharness.pipeline.narrowing.pair import SearchPair, ToolSearch
from jevharness.pipeline.narrowing.shortlist import PAIR, choose
from jevharness.pipeline.stages import Outgoing

# With these there are several replies, or hidden turns would end up in the provider's own history.
_UNNARROWABLE = HISTORY_AT_PROVIDER | {"n", "functions"}


class Narrowing:
    name = "narrowing"
    is_optional = False

    def __init__(self, memory: TurnMemory, indexes: Indexes) -> None:
        self._memory = memory
        self._indexes = indexes

    def edit(self, outgoing: Outgoing) -> Outgoing:
        """A guard needs hidden turns too, with or without a list."""
        conversation = outgoing.conversation
        settings = outgoing.config.retrieval
        room = min(settings.max_tools or 0, outgoing.format.max_tools)
        narrows = 0 < room < len(conversation.tools)
        if not (narrows or outgoing.guard) or outgoing.incoming.is_off or conversation.caveats & _UNNARROWABLE:
            return outgoing
        turns = self._memory.recall(outgoing.incoming, conversation)
        stored = _stored_list(turns, conversation.tools)
        if narrows:
            rank = partial(self._indexes.rank, conversation.tools)
            outgoing = replace(outgoing, listed=stored or choose(conversation, room, settings.pinned, rank))
        is_shadow = settings.mode == "shadow" or outgoing.incoming.is_shadow
        listed = None if is_shadow else outgoing.listed
        if not listed and not outgoing.guard:
            return outgoing
        return self._applied(outgoing, turns, listed, is_new_list=not stored)

    def _applied(
        self, outgoing: Outgoing, turns: list[StoredTurn], listed: list[str] | None, is_new_list: bool
    ) -> Outgoing:
        conversation = outgoing.conversation
        pair = SearchPair(conversation.tools)
        request = dict(outgoing.request)
        search = None
        defined = set(conversation.tools)
        if listed:
            always = _always_defined(outgoing)
            listed = listed[: max(1, outgoing.format.max_tools - PAIR - len(always.difference(listed)))]
            defined = always.union(listed)
            request["tools"] = _definitions(request["tools"], defined, outgoing.format, pair)
            shown = {*listed, *(name for turn in turns for name in turn.found)}
            search = ToolSearch(pair, conversation, partial(self._indexes.rank, conversation.tools), listed, shown)

        def enclose(call: Call) -> Call:
            return pair.enclosed(call) if call.name in conversation.tools and call.name not in defined else call

        def keep(reply: Message, transcript: list[Json]) -> None:
            turn = StoredTurn(listed if is_new_list else None, transcript, sorted(search.shown if search else ()))
            self._memory.keep(outgoing.incoming, conversation, reply, turn)

        request |= _restored_history(request, outgoing.format, turns, enclose)
        hidden_turns = HiddenTurns(outgoing.format, conversation, search, outgoing.guard, keep)
        return replace(outgoing, request=request, hidden_turns=hidden_turns)


def _stored_list(turns: list[StoredTurn], tools: Toolset) -> list[str] | None:
    """The latest, unless most of its tools are gone."""
    listed = next((turn.tools for turn in reversed(turns) if turn.tools), None)
    if listed and 2 * sum(name in tools for name in listed) >= len(listed):
        return listed
    return None


def _always_defined(outgoing: Outgoing) -> set[str]:
    """The tools that stay whatever the list: those that the pair cannot reach, or that the request itself names."""
    conversation = outgoing.conversation
    tools = conversation.tools
    named = {*(conversation.choices or ()), *referenced_tools(outgoing.format.history(outgoing.request))}
    always = set(tools.ambiguous)
    for name, definition in each_tool(outgoing.request["tools"]):
        is_named = named and (name in named or name.rpartition(NAMESPACE)[2] in named)
        if name not in tools or definition.get("defer_loading") or is_named:
            always.add(name)
    return always


def _definitions(given: list[Any], defined: set[str], format: Format, pair: SearchPair) -> list[Any]:
    """The caller's own definitions, in its order, and then the pair's."""
    added = [*map(format.define, pair.definitions())]

    def stays(name: str, definition: Json) -> bool:
        # A cache breakpoint on a tool that is left out moves to the end of the list.
        if name not in defined and "cache_control" in definition:
            added[-1]["cache_control"] = definition["cache_control"]
        return name in defined

    return [*with_tools(given, stays), *added]


def _restored_history(request: Mapping[str, Any], format: Format, turns: list[StoredTurn], enclose: Rewrite) -> Json:
    """The history's field, if the provider saw another history than the caller did."""
    given = format.history(request)
    runs = list(format.runs(given))
    # A chained request holds only the end of its conversation.
    own_turns = iter(turns[len(turns) - sum(run.is_reply for run in runs) :])
    history: list[Json] = []
    for run in runs:
        turn = next(own_turns, None) if run.is_reply else None
        if turn and turn.items:
            history += format.replacing(run.items, turn.items)
        elif run.is_reply:
            history += [format.with_calls(item, enclose) or item for item in run.items]
        else:
            history += run.items
    return {} if history == given else {format.history_field: format.joined(history)}
