"""Makes the narrowed form of a request, and keeps what the caller will never send back: the list and hidden turns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from jevharness.config import Retrieval
from jevharness.conversation import (
    Call,
    Conversation,
    Json,
    Message,
    Toolset,
    dialogue_digests,
    digest,
    history_digests,
)
from jevharness.formats.format import Format, plain
from jevharness.pipeline.narrowing.anthropic import AnthropicEditor
from jevharness.pipeline.narrowing.chat import ChatEditor
from jevharness.pipeline.narrowing.editor import Editor
from jevharness.pipeline.narrowing.exchange import Exchange, Reach
from jevharness.pipeline.narrowing.indexes import Indexes
from jevharness.pipeline.narrowing.pair import Pair
from jevharness.pipeline.narrowing.responses import ResponsesEditor
from jevharness.pipeline.narrowing.shortlist import PAIR, choose
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import paced
from jevharness.runtime.recent import Recent
from jevharness.storage.journal import Journal
from jevharness.storage.state import add_turn, find_turns
from jevharness.text.sentences import masked

EDITORS: dict[str, Editor] = {"chat": ChatEditor(), "responses": ResponsesEditor(), "anthropic": AnthropicEditor()}
# With these there are several replies, or the provider holds the history and hidden turns would end up in it.
_UNNARROWABLE = ("n", "functions", "conversation", "background", "thread", "item_reference")


class Plan(NamedTuple):
    listed: list[str] | None
    pinned: bool
    hidden: list[list[Json] | None]
    """For each assistant message, what really passed, if the caller saw less."""
    found: list[str]
    """What earlier searches returned."""


class Narrower:
    def __init__(self, journal: Journal, failures: Failures, indexes: Indexes) -> None:
        self._journal, self._failures, self.indexes = journal, failures, indexes
        self._recent: Recent[Json] = Recent(4096)

    def plan(self, conversation: Conversation, settings: Retrieval, format: Format, guarded: bool) -> Plan | None:
        """None if the request needs no hidden turns, or cannot have them. A guard needs them without a list."""
        room = min(settings.max_tools or 0, EDITORS[format.name].most_tools)
        narrows = 0 < room < len(conversation.tools)
        if not (narrows or guarded) or not conversation.caveats.isdisjoint(_UNNARROWABLE):
            return None
        keys = _keys(conversation, conversation.messages)
        stored = self._journal.read(lambda database: find_turns(database, keys)) if keys else None
        turns = [self._recent.get(key) or (stored or {}).get(key, {}) for key in keys]
        listed: list[str] = next((turn["tools"] for turn in turns if "tools" in turn), [])
        pinned = 2 * sum(name in conversation.tools for name in listed) >= len(listed) > 0
        if narrows and not pinned:
            rank = partial(self.rank, conversation.tools)
            listed = choose(conversation, room, settings.pinned, rank)
        hidden = [turn.get("items") if turn.get("format") == format.name else None for turn in turns]
        found = [name for turn in turns if turn.get("format") == format.name for name in turn["shown"]]
        return Plan(listed if narrows else None, pinned, hidden, found)

    def apply(
        self, request: Mapping[str, Any], format: Format, conversation: Conversation, plan: Plan
    ) -> tuple[Json, Exchange]:
        editor, pair = EDITORS[format.name], Pair(conversation.tools)
        narrowed, exchange, known = dict(request), Exchange(format, editor, conversation), set(conversation.tools)
        if plan.listed:
            narrowed["tools"], deferred, listed = _definitions(request, conversation, plan.listed, editor, pair)
            known = {*listed, *deferred, *pair.names}
            rank = partial(self.rank, conversation.tools)
            exchange.reach = Reach(pair, rank, listed, {*listed, *plan.found}, plan.pinned)

        def enclose(call: Call) -> Call:
            return call if call.name in known or call.name not in conversation.tools else pair.enclosed(call)

        turns = list(editor.turns(editor.history(request)))
        # A chained request holds only the end of its conversation.
        hidden = iter(plan.hidden[len(plan.hidden) - sum(from_llm for from_llm, _ in turns) :])
        history: list[Json] = []
        for from_llm, items in turns:
            if from_llm and (actual := next(hidden, None)):
                history += editor.replacing(items, actual)
            else:
                history += [editor.with_calls(item, enclose) or item for item in items] if from_llm else items
        if history != [item for _, items in turns for item in items]:
            narrowed[editor.field] = editor.joined(history)
        return narrowed, exchange

    def keep(self, conversation: Conversation, reply: Message, exchange: Exchange) -> None:
        """On disk before the caller's next request, which may reach another process."""
        reach = exchange.reach
        turn: Json = {"tools": reach.listed} if reach and not reach.pinned else {}
        if exchange.transcript:
            turn |= {
                "format": exchange.format.name,
                "items": exchange.transcript,
                "shown": sorted(reach.shown if reach else ()),
            }
        if turn:
            key = _keys(conversation, (*conversation.messages, reply))[-1]
            self._recent.put(key, turn)
            *_, history = history_digests((*conversation.messages, reply))
            # Hidden turns are of no use once redacted, so then only this process knows them.
            stored = {name: turn[name] for name in turn.keys() & {"tools"}} if self._journal.redact else turn
            self._journal.write_now(lambda database: add_turn(database, key, history, stored))

    def rank(self, tools: Toolset, query: Conversation | str, k: int) -> list[str]:
        with self._failures.caught("tool index"):
            if names := [name for name in self.indexes.of(tools).shortlist(query, k) if name in tools]:
                return names[:k]
        # The request must still go out under the provider's cap, with every tool within reach.
        text = query if isinstance(query, str) else " ".join(message.text for message in query.messages)
        words = set(re.findall(r"[^\W_]{3,}", text[:1000].lower()))

        def shared_words(name: str) -> int:
            title, description = name.lower(), tools[name].description[:500].lower()
            return sum(2 * (word in title) + (word in description) for word in words)

        return sorted(tools, key=shared_words, reverse=True)[:k]


def _keys(conversation: Conversation, messages: Sequence[Message]) -> list[str]:
    digests = dialogue_digests(messages, digest(masked(conversation.system)))
    return [key for key, message in zip(digests, messages, strict=True) if message.role == "assistant"]


def _definitions(
    request: Mapping[str, Any], conversation: Conversation, listed: list[str], editor: Editor, pair: Pair
) -> tuple[list[Any], set[str], list[str]]:
    """The caller's own definitions, in its order; the names of those that always stay; and `listed` within the cap."""
    given = [(raw, plain(raw)) for raw in request["tools"]]
    names = [str((each.get("function") or each).get("name")) for _, each in given]
    # Hosted tools, and those that the caller has the provider load on demand.
    fixed = [
        name not in conversation.tools or each.get("defer_loading")
        for name, (_, each) in paced(zip(names, given, strict=True))
    ]
    forced = conversation.choices or frozenset()
    listed = listed[: max(1, editor.most_tools - PAIR - sum(map(bool, fixed)) - len(forced - set(listed)))]
    wanted = forced.union(listed)
    kept = [raw for name, stays, (raw, _) in zip(names, fixed, given, strict=True) if stays or name in wanted]
    added = [*map(editor.define, pair.definitions())]
    # A cache breakpoint on a tool that is left out moves to the end of the list.
    for name, stays, (_, each) in zip(names, fixed, given, strict=True):
        if "cache_control" in each and not stays and name not in wanted:
            added[-1]["cache_control"] = each["cache_control"]
    return [*kept, *added], {name for name, stays in zip(names, fixed, strict=True) if stays} | forced, listed
