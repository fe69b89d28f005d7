"""The stage that narrows a request's tools, and puts the conversation's hidden turns back in its history."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from jevharness.conversation import Call, Json, Message, Toolset
from jevharness.formats import Format
from jevharness.formats.caveats import NO_HIDDEN_TURNS
from jevharness.formats.format import NAMESPACE, each_tool, referenced_tools, with_tools
from jevharness.formats.streams import Rewrite
from jevharness.pipeline.hidden_turns import HiddenTurns
from jevharness.pipeline.narrowing.indexes import Indexes
from jevharness.pipeline.narrowing.lists import Lists
from jevharness.pipeline.narrowing.memory import StoredTurn, TurnMemory
from jevharness.pipeline.narrowing.pair import PAIR, SearchPair, ToolSearch
from jevharness.pipeline.narrowing.shortlist import may_narrow
from jevharness.pipeline.stages import Outgoing
from jevharness.runtime.failures import Failures


class Narrowing:
    name = "narrowing"
    is_optional = False

    def __init__(self, memory: TurnMemory, indexes: Indexes, failures: Failures) -> None:
        self._memory = memory
        self._indexes = indexes
        self._lists = Lists(indexes, failures)

    def edit(self, outgoing: Outgoing) -> Outgoing:
        """A guard needs hidden turns too, with or without a list."""
        conversation = outgoing.conversation
        settings = outgoing.config.retrieval
        is_over_limit = settings.max_tools is not None and len(conversation.tools) > outgoing.format.max_tools
        narrows = is_over_limit or may_narrow(conversation.tools, settings.max_tools)
        if not (narrows or outgoing.guard) or outgoing.incoming.is_off or conversation.caveats & NO_HIDDEN_TURNS:
            return outgoing
        turns = self._memory.recall(outgoing.incoming, conversation)
        stored = _stored_list(turns, conversation.tools)
        if stored == [] and (is_over_limit or settings.max_tools != "auto"):
            stored = None
        if narrows:
            outgoing = replace(outgoing, listed=self._lists.choose(outgoing) if stored is None else stored or None)
        is_shadow = settings.mode == "shadow" or outgoing.incoming.is_shadow
        listed = None if is_shadow else outgoing.listed
        # That a conversation began with every tool is stored too, so that a later model leaves it alone.
        is_new_list = narrows and stored is None and not is_shadow
        if not (listed or is_new_list or outgoing.guard):
            return outgoing
        return self._applied(outgoing, turns, listed, is_new_list)

    def _applied(
        self, outgoing: Outgoing, turns: list[StoredTurn], listed: list[str] | None, is_new_list: bool
    ) -> Outgoing:
        conversation = outgoing.conversation
        pair = SearchPair(conversation.tools)
        request = dict(outgoing.request)
        search = None
        announced: list[str] = []
        defined = set(conversation.tools)
        if listed:
            always = _always_defined(outgoing)
            listed = listed[: max(1, outgoing.format.max_tools - PAIR - len(always.difference(listed)))]
            defined = always.union(listed)
            definitions = _definitions(outgoing.format.definitions(request), defined, outgoing.format, pair)
            request = outgoing.format.with_definitions(request, definitions)
            shown = {*listed, *(name for turn in turns for name in (*turn.found, *(turn.announced or ())))}
            announced = self._lists.announce(outgoing, shown)
            search = ToolSearch(pair, conversation, partial(self._indexes.rank, conversation.tools), listed, shown)

        def enclose(call: Call) -> Call:
            return pair.enclosed(call) if call.name in conversation.tools and call.name not in defined else call

        def keep(reply: Message, transcript: list[Json]) -> None:
            found = sorted(search.shown if search else ())
            turn = StoredTurn(listed or ([] if is_new_list else None), transcript, found, announced)
            self._memory.keep(outgoing.incoming, conversation, reply, turn)

        given = outgoing.format.history(request)
        history = _restored(given, outgoing.format, turns, enclose, pair if search else None)
        if search and announced and _announce(history, outgoing.format, pair.announcement(announced)):
            search.shown.update(announced)
        else:
            announced = []
        if history != given:
            request[outgoing.format.history_field] = outgoing.format.joined(history)
        hidden_turns = HiddenTurns(outgoing.format, conversation, search, outgoing.guard, keep)
        return replace(outgoing, request=request, hidden_turns=hidden_turns)


def _stored_list(turns: list[StoredTurn], tools: Toolset) -> list[str] | None:
    """The latest, unless most of its tools are gone."""
    listed = next((turn.tools for turn in reversed(turns) if turn.tools is not None), None)
    if listed is not None and 2 * sum(name in tools for name in listed) >= len(listed):
        return listed
    return None


def _always_defined(outgoing: Outgoing) -> set[str]:
    """The tools that stay whatever the list: those that the pair cannot reach, or that the request itself names."""
    conversation = outgoing.conversation
    tools = conversation.tools
    named = {*(conversation.choices or ()), *referenced_tools(outgoing.format.history(outgoing.request))}
    always = set(tools.ambiguous)
    for name, definition in each_tool(outgoing.format.definitions(outgoing.request)):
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


def _restored(
    given: list[Json], format: Format, turns: list[StoredTurn], enclose: Rewrite, pair: SearchPair | None
) -> list[Json]:
    """The history as the provider saw it."""
    runs = list(format.runs(given))
    # A chained request holds only the end of its conversation.
    own_turns = iter(turns[len(turns) - sum(run.is_reply for run in runs) :])
    history: list[Json] = []
    for run in runs:
        turn = next(own_turns, None) if run.is_reply else None
        if turn and turn.announced and pair:
            _announce(history, format, pair.announcement(turn.announced))
        if turn and turn.items:
            history += format.replacing(run.items, turn.items)
        elif run.is_reply:
            history += [format.with_calls(item, enclose) or item for item in run.items]
        else:
            history += run.items
    return history


def _announce(history: list[Json], format: Format, note: str) -> bool:
    """At the end of the user's latest message, since some providers refuse two of those in a row."""
    for index in reversed(range(len(history))):
        if noted := format.with_note(history[index], note):
            history[index] = noted
            return True
    return False
