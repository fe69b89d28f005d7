"""Gives logged requests the history that was trimmed from them, and one agent's the same prompt and kin.

The logs are in any order, so each request is first linked to those that it may go on from. It is restored
once they are.
"""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from jevharness.conversation import Message, digest
from jevharness.following import (
    KEY_LENGTH,
    Dialogue,
    Overlap,
    Trail,
    best_fits,
    joined_tools,
    stamp_of,
)
from jevharness.importers.source import LoggedCall

MAX_CANDIDATES = 200
MAX_GROUPS = 3

# `follows` is the digest up to the request's last reply, and `retries` that without the reply.
_SCHEMA = """
CREATE TABLE places (row INTEGER PRIMARY KEY, ending, mark, follows, retries, agent, said, resumed);
CREATE INDEX places_by_ending ON places (ending, agent);
CREATE INDEX places_by_mark ON places (mark);
CREATE INDEX places_by_follows ON places (follows);
CREATE INDEX places_by_retries ON places (retries);
CREATE INDEX places_by_said ON places (said);
"""
_LOOSE = """SELECT row FROM places AS own WHERE (follows IS NOT NULL OR resumed) AND NOT EXISTS (
    SELECT 1 FROM places WHERE ending IN (own.follows, own.retries) AND agent = own.agent)"""

Load = Callable[[int], LoggedCall]
Parents = list[tuple[int, Overlap]]


class _Sent(NamedTuple):
    """An exchange as it was logged."""

    trail: Trail
    ending: str
    trace: str


class Restorer:
    def __init__(self, scratch: sqlite3.Connection, load_sent: Load, load_whole: Load) -> None:
        scratch.executescript(_SCHEMA)
        self._run = scratch.execute
        self._load_sent = load_sent
        self._load_whole = load_whole
        self._sent = lru_cache(maxsize=20_000)(self._read_sent)
        self._holders = lru_cache(maxsize=256)(self._read_holders)

    def add(self, row: int, exchange: LoggedCall, dialogue: Dialogue) -> None:
        """`dialogue` holds the reply too."""
        length = len(dialogue.messages)
        replied = length - 1
        while replied > 0 and dialogue.messages[replied - 1].role != "assistant":
            replied -= 1
        conversation = exchange.conversation
        place = (
            row,
            dialogue.digests[-1],
            dialogue.mark(length) if length else None,
            dialogue.digests[replied] if replied > 0 else None,
            dialogue.digests[replied - 1] if replied > 1 else None,
            digest(conversation.tools.digest, conversation.agent),
            dialogue.said,
            dialogue.is_resumed,
        )
        self._run("INSERT INTO places VALUES (?, ?, ?, ?, ?, ?, ?, ?)", place)

    def restored(self) -> Iterator[tuple[int, LoggedCall]]:
        """Those that change. `load_whole` must give each from then on."""
        waiting = self._links()
        children = defaultdict(list)
        unrestored = {}
        for row, parents in waiting.items():
            pending = [parent for parent, _ in parents if parent in waiting]
            unrestored[row] = len(pending)
            for parent in pending:
                children[parent].append(row)
        ready = [row for row, count in unrestored.items() if not count]
        while ready:
            row = ready.pop()
            yield row, self._restore(row, waiting.pop(row))
            for child in children[row]:
                unrestored[child] -= 1
                if not unrestored[child]:
                    ready.append(child)
        # A conversation that repeats itself can have requests that each fit the other.
        for row in waiting:
            yield row, self._load_sent(row)._replace(untraced=True)

    def _links(self) -> dict[int, Parents]:
        """For the requests that repeat none of their own agent's, and all that go on from those."""
        links: dict[int, Parents] = {}
        seen = set()
        rows = self._rows(_LOOSE)
        while rows:
            row = rows.pop()
            if row in seen:
                continue
            seen.add(row)
            exchange = self._load_sent(row)
            dialogue = _request_of(exchange)
            parents = self._parents(row, exchange, dialogue)
            if parents or dialogue.is_resumed:
                links[row] = parents
                rows += self._rows("SELECT row FROM places WHERE follows = ?1 OR retries = ?1", self._sent(row).ending)
        return links

    def _parents(self, row: int, exchange: LoggedCall, dialogue: Dialogue) -> Parents:
        # A line that ends in a reply may hold a whole conversation, which another must not swallow for being alike.
        is_request = exchange.answered or len(dialogue.conversation.messages) == len(exchange.conversation.messages)
        for find in (self._extended, self._trimmed, self._compacted):
            if find != self._extended and not is_request and not dialogue.random_lengths:
                break
            if fits := best_fits(fit for fit in find(dialogue) if fit[0] != row):
                traced = [fit for fit in fits if exchange.trace and self._sent(fit[0]).trace == exchange.trace]
                return traced or fits
        return []

    def _extended(self, dialogue: Dialogue) -> Iterator[tuple[int, Overlap]]:
        for length in _earlier_lengths(dialogue):
            query = f"SELECT row FROM places WHERE ending = ? LIMIT {MAX_CANDIDATES}"
            yield from ((row, Overlap(length)) for row in self._rows(query, dialogue.digests[length]))

    def _trimmed(self, dialogue: Dialogue) -> Iterator[tuple[int, Overlap]]:
        for length in dict.fromkeys((*_earlier_lengths(dialogue), *dialogue.random_lengths)):
            holders = self._holders(dialogue.mark(length))
            # A reply such as "Anything else?" ends thousands of exchanges. The right one shares its rarer messages.
            groups = [holders[stamp] for stamp in dialogue.stamps(length) if stamp in holders]
            for rows in (*sorted(groups, key=len)[:MAX_GROUPS], holders.get(dialogue.mark(length), [])):
                overlaps = ((row, dialogue.overlap(self._sent(row).trail, length)) for row in rows[:MAX_CANDIDATES])
                if fits := [(row, overlap) for row, overlap in overlaps if overlap]:
                    yield from fits
                    return

    def _compacted(self, dialogue: Dialogue) -> Iterator[tuple[int, Overlap]]:
        if dialogue.replied or not dialogue.is_resumed:
            return
        query = f"""SELECT row FROM places AS own WHERE said = ? AND NOT (resumed AND said = ?)
                    AND NOT EXISTS (SELECT 1 FROM places WHERE follows = own.ending) LIMIT {MAX_CANDIDATES}"""
        for said, length in dialogue.openings().items():
            for row in self._rows(query, said, dialogue.said):
                yield row, dialogue.without_overlap(self._sent(row).trail, length)

    def _restore(self, row: int, parents: Parents) -> LoggedCall:
        exchange = self._load_sent(row)
        dialogue = _request_of(exchange)
        own: dict[str, tuple[int, LoggedCall, Overlap]] = {}
        for parent, overlap in parents:
            earlier = self._load_whole(parent)
            if _is_own(dialogue, self._load_sent(parent), overlap):
                own[Dialogue(earlier.conversation).digests[-1]] = parent, earlier, overlap
        if len(own) != 1:
            return exchange._replace(untraced=bool(own) or not parents)
        ((parent, earlier, overlap),) = own.values()
        whole = earlier.conversation
        first = next(message for message in whole.messages if message.role != "system")
        trail = self._sent(parent).trail._replace(view=earlier.view, opening=stamp_of(first))
        if overlap.view is None:
            overlap = dialogue.extending(trail, overlap.length)
        elif overlap.score:
            overlap = dialogue.overlap(trail, overlap.length) or overlap
        return _joined(earlier, exchange, dialogue, overlap)

    def _read_sent(self, row: int) -> _Sent:
        exchange = self._load_sent(row)
        dialogue = Dialogue(exchange.conversation)
        length = len(dialogue.messages)
        trail = Trail(dialogue.stamps(length), length, opening=dialogue.stamp(0) if length else "")
        return _Sent(trail, dialogue.digests[-1], exchange.trace)

    def _read_holders(self, mark: str) -> dict[str, list[int]]:
        """The exchanges that end with this mark, by the mark and by each of their stamps."""
        holders = defaultdict(list)
        for row in self._rows("SELECT row FROM places WHERE mark = ?", mark):
            stamps = self._sent(row).trail.stamps
            for stamp in {*stamps, stamps[-1][:KEY_LENGTH]}:
                holders[stamp].append(row)
        return dict(holders)

    def _rows(self, query: str, *values: object) -> list[int]:
        return [row for (row,) in self._run(query, values)]


def _request_of(exchange: LoggedCall) -> Dialogue:
    conversation = exchange.conversation
    has_reply = bool(conversation.messages) and conversation.messages[-1].role == "assistant"
    return Dialogue(conversation.before(-1) if has_reply else conversation)


def _earlier_lengths(dialogue: Dialogue) -> Iterable[int]:
    """The exchange before ended with the last reply, or just before it if only its request was logged."""
    return (length for length in (dialogue.replied, dialogue.replied - 1) if length > 0)


def _is_own(dialogue: Dialogue, earlier: LoggedCall, overlap: Overlap) -> bool:
    own = dialogue.conversation
    other = earlier.conversation
    same_tools = own.tools.digest == other.tools.digest
    same_prompt = own.system == other.system
    return own.agent == other.agent and dialogue.is_same_agent(overlap.length, other.tools, same_tools, same_prompt)


def _joined(earlier: LoggedCall, exchange: LoggedCall, dialogue: Dialogue, overlap: Overlap) -> LoggedCall:
    whole = earlier.conversation
    own = exchange.conversation
    messages: tuple[Message, ...] = own.messages
    views = earlier.views
    view = dialogue.view(overlap)
    if view:
        replies = own.messages[len(dialogue.conversation.messages) :]
        messages = (*whole.messages, *dialogue.since(overlap.length), *replies)
        views = (*views, (len(messages) - len(replies), view))
        view = view.followed_by(replies)
    conversation = replace(own, messages=messages, system=whole.system, tools=joined_tools(whole.tools, own.tools))
    return exchange._replace(
        conversation=conversation,
        kin=earlier.kin or whole.tools.digest,
        views=views,
        view=view,
        untraced=earlier.untraced,
    )
