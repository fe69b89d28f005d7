"""Requests, in any order, folded into episodes.

Trimmed histories are restored first. The longest request that is left ends an episode. It claims one earlier
exchange for each point of its history at which one ended, so conversations that open alike each get their own opening.
"""

from __future__ import annotations

import json
import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from jevharness.conversation import (
    BilledCall,
    Conversation,
    Episode,
    Message,
    TokenUsage,
    Toolset,
    dialogue_digests,
    digest,
    history_digests,
)
from jevharness.following import Dialogue
from jevharness.importers.pairing import paired
from jevharness.importers.restoring import Restorer
from jevharness.importers.source import LoggedCall, LogOrigin

_SCHEMA = """
CREATE TABLE exchanges (
    identity UNIQUE, in_trace UNIQUE, length, answered, ending, kin, asked, retold, reply, id, spent,
    claimed DEFAULT 0);
CREATE INDEX by_ending ON exchanges (ending, kin, claimed);
CREATE INDEX by_asked ON exchanges (asked, claimed) WHERE answered;
CREATE INDEX by_retold ON exchanges (retold, claimed) WHERE retold IS NOT NULL;
CREATE INDEX by_reply ON exchanges (reply) WHERE answered;
CREATE INDEX by_id ON exchanges (id) WHERE id IS NOT NULL;
CREATE TABLE bodies (exchange INTEGER PRIMARY KEY, body);
CREATE TABLE restored (exchange INTEGER PRIMARY KEY, body);
CREATE TABLE agents (key PRIMARY KEY, body);
CREATE TABLE waiting (previous, body);
CREATE INDEX by_previous ON waiting (previous);
"""


def toolset_key(tools: Toolset) -> str:
    """Equal for toolsets of which one can stand for the other."""
    return tools.digest + str([(name, tool.read_only_hint) for name, tool in tools.items()])


@lru_cache(maxsize=16)
def _prompt_digests(system: str) -> tuple[str, str]:
    """Of the prompt, and of the prompt without the digits that a clock changes between requests."""
    return digest(system), digest(system.encode(errors="replace").translate(None, b"0123456789").hex())


def _related(exchange: LoggedCall, answered: bool) -> str:
    """Equal for requests of one agent. Without a reply to go by, the prompt must agree too."""
    conversation = exchange.conversation
    prompt = "" if answered else _prompt_digests(conversation.system)[1]
    return (exchange.kin or conversation.tools.digest) + conversation.agent + prompt


class EpisodeBuilder:
    def __init__(self, scratch: sqlite3.Connection) -> None:
        scratch.executescript(_SCHEMA)
        self._run = scratch.execute
        self._shared = lru_cache(maxsize=32)(self._load_shared)
        self._restorer = Restorer(scratch, self._load_sent, lambda row: self._load(row)[0])
        self.duplicates = 0

    def add(self, exchange: LoggedCall, origin: LogOrigin) -> None:
        if exchange.previous:
            self._run("INSERT INTO waiting VALUES (?, ?)", (digest(exchange.previous), self._pack(exchange, origin)))
            return
        conversation = exchange.conversation
        answered = exchange.answered
        dialogue = Dialogue(conversation)
        ending = dialogue.digests[-1]
        asked = dialogue.digests[-1 - answered]
        prompt = _prompt_digests(conversation.system)[0]
        agent = digest(conversation.llm, conversation.tools.digest, conversation.output, conversation.agent)
        whose = (answered and (exchange.id or exchange.trace)) or agent
        traced_reply = None
        traced_request = None
        if answered and exchange.trace:
            # Two instrumentations can each log one call.
            traced_reply = digest(ending, prompt, exchange.trace)
            traced_request = digest(asked, exchange.trace, conversation.tools.digest)
        last_message = next(history_digests(conversation.messages[-1:]), "")
        response = digest(exchange.id) if exchange.id else None
        row = (
            digest(ending, prompt, whose),
            traced_reply,
            len(conversation.messages),
            answered,
            ending,
            _related(exchange, answered),
            asked,
            traced_request,
            last_message,
            response,
            json.dumps([exchange.usage, exchange.at, exchange.seconds]),
        )
        added = self._run("INSERT OR IGNORE INTO exchanges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", row)
        if added.rowcount and added.lastrowid:
            self._restorer.add(added.lastrowid, exchange, dialogue)
            self._run("INSERT INTO bodies VALUES (?, ?)", (added.lastrowid, self._pack(exchange, origin)))
        else:
            self.duplicates += 1

    def _pack(self, exchange: LoggedCall, origin: LogOrigin) -> bytes:
        """Prompts and tools are stored once."""
        conversation = exchange.conversation
        keys = _prompt_digests(conversation.system)[0], digest("tools", toolset_key(conversation.tools))
        for key, value in zip(keys, (conversation.system, conversation.tools), strict=True):
            if not self._one("SELECT 1 FROM agents WHERE key = ?", key):
                self._run("INSERT INTO agents VALUES (?, ?)", (key, pickle.dumps(value)))
        messages = [*map(tuple, conversation.messages)]
        agent = conversation.llm, conversation.output, conversation.caveats, conversation.agent
        return pickle.dumps((messages, keys, agent, exchange[1:], tuple(origin)))

    def _unpack(self, body: bytes) -> tuple[LoggedCall, LogOrigin]:
        messages, (system, tools), (llm, output, caveats, agent), rest, origin = pickle.loads(body)
        history = tuple(map(Message._make, messages))
        conversation = Conversation(
            history, self._shared(system), self._shared(tools), llm, output, caveats=caveats, agent=agent
        )
        return LoggedCall(conversation, *rest), LogOrigin(*origin)

    def _load_shared(self, key: str) -> Any:
        return pickle.loads(self._one("SELECT body FROM agents WHERE key = ?", key))

    def _load(self, row: int) -> tuple[LoggedCall, LogOrigin]:
        restored = self._one("SELECT body FROM restored WHERE exchange = ?", row)
        return self._unpack(restored or self._one("SELECT body FROM bodies WHERE exchange = ?", row))

    def _load_sent(self, row: int) -> LoggedCall:
        return self._unpack(self._one("SELECT body FROM bodies WHERE exchange = ?", row))[0]

    def _one(self, query: str, *values: object) -> Any:
        row = self._run(query, values).fetchone()
        return row[0] if row else None

    def follow_chains(self) -> Iterator[LogOrigin]:
        """Give each request the history that its `previous_response_id` stands for. Yields those that cannot be."""
        row = 0
        # A request that gets its history becomes a later row, so one pass reaches the end of every chain.
        query = """SELECT rowid FROM exchanges
                   WHERE rowid > ? AND EXISTS (SELECT 1 FROM waiting WHERE previous = id) ORDER BY rowid LIMIT 1"""
        while row := self._one(query, row):
            before = self._load(row)[0]
            for (body,) in self._run("SELECT body FROM waiting WHERE previous = ?", (digest(before.id),)):
                exchange, origin = self._unpack(body)
                self.add(_continued(before, exchange), origin)
            self._run("DELETE FROM waiting WHERE previous = ?", (digest(before.id),))
        for (body,) in self._run("SELECT body FROM waiting"):
            yield self._unpack(body)[1]

    def _restore(self) -> None:
        for row, exchange in self._restorer.restored():
            self._run("INSERT INTO restored VALUES (?, ?)", (row, self._pack(exchange, self._load(row)[1])))
            digests = Dialogue(exchange.conversation).digests
            length = len(exchange.conversation.messages)
            place = length, digests[-1], _related(exchange, exchange.answered), digests[-1 - exchange.answered], row
            self._run("UPDATE exchanges SET length = ?, ending = ?, kin = ?, asked = ? WHERE rowid = ?", place)

    def episodes(self) -> Iterator[tuple[Episode, LogOrigin]]:
        self._restore()
        self._run(
            "CREATE TABLE turns AS SELECT rowid AS row FROM exchanges ORDER BY length DESC, answered DESC, rowid DESC"
        )
        for (row,) in self._run("SELECT row FROM turns"):
            if not self._one("SELECT claimed FROM exchanges WHERE rowid = ?", row):
                last, origin = self._load(row)
                episode = self._ending_with(last)
                self._run("UPDATE exchanges SET claimed = 1 WHERE rowid = ?", (row,))
                if episode and episode.steps:
                    yield episode, origin

    def _ending_with(self, last: LoggedCall) -> Episode | None:
        conversation = last.conversation
        messages = list(conversation.messages)
        chain = ["", *dialogue_digests(messages)]
        asked = len(messages) - last.answered
        ends = self._ends(chain)
        # Where each of the episode's logged replies is.
        replies = [asked] if last.answered else []
        billed = [BilledCall(asked, last.usage, last.at, last.seconds)] if last.answered else []
        start = None
        for length in range(len(messages), 0, -1):
            if length in ends and (last.answered or length < len(messages)):
                self._run(
                    "UPDATE exchanges SET claimed = 1 WHERE ending = ? AND kin = ? AND NOT claimed",
                    (chain[length], _related(last, False)),
                )
            if length > asked or messages[length - 1].role != "assistant":
                continue
            if length in ends and (row := self._claim("ending = ? AND kin = ?", chain[length], _related(last, True))):
                replies.append(length - 1)
                usage, at, seconds = json.loads(self._one("SELECT spent FROM exchanges WHERE rowid = ?", row))
                billed.append(BilledCall(length - 1, TokenUsage(*usage), at, seconds))
            elif length in ends and self._belongs_elsewhere(chain[length], messages[:length]):
                start = length
                break
            elif last.trace and self._claim_retold(last, chain, messages, length - 1):
                replies.append(length - 1)
        if start is not None and replies == [asked]:
            retried = self._one("SELECT 1 FROM exchanges WHERE asked = ? AND claimed = 1 AND answered", chain[asked])
            if retried and self._is_own(chain[start], last):
                self.duplicates += 1
                return None
        if start is None:
            start = self._start(replies, messages)
        return Episode(
            conversation.with_messages(messages),
            last.id or last.trace,
            start=start,
            views=dict(last.views),
            untraced=last.untraced,
            billed=tuple(call for call in reversed(billed) if call.usage.prompt or call.at),
        )

    def _ends(self, chain: list[str]) -> set[int]:
        """The lengths of this history at which some exchange ended."""
        query = "SELECT key FROM json_each(?) WHERE EXISTS (SELECT 1 FROM exchanges WHERE ending = value)"
        return {length for (length,) in self._run(query, (json.dumps(chain),))}

    def _claim(self, condition: str, *values: object) -> int | None:
        row: int | None = self._one(f"SELECT rowid FROM exchanges WHERE {condition} AND claimed = 0", *values)
        if row:
            self._run("UPDATE exchanges SET claimed = 1 WHERE rowid = ?", (row,))
        return row

    def _is_own(self, ending: str, exchange: LoggedCall) -> bool:
        return bool(self._one("SELECT 1 FROM exchanges WHERE ending = ? AND kin = ?", ending, _related(exchange, True)))

    def _belongs_elsewhere(self, ending: str, history: list[Message]) -> bool:
        """Whether another agent or branch has this step. Equal greetings with no ids may be many, stored as one."""
        query = "SELECT coalesce(id, in_trace) IS NOT NULL FROM exchanges WHERE ending = ? AND answered"
        named = self._one(query, ending)
        return named is not None and bool(named or any(message.calls for message in history))

    def _claim_retold(self, last: LoggedCall, chain: list[str], messages: list[Message], index: int) -> bool:
        """Some frameworks send a reply back reworded: a call as text, and its result as the user's words."""
        row = self._claim("retold = ?", digest(chain[index], last.trace, last.conversation.tools.digest))
        if row and not messages[index].calls:
            messages[index] = reply = self._load(row)[0].conversation.messages[-1]
            if len(reply.calls) == 1 and index + 1 < len(messages) and messages[index + 1].role == "user":
                messages[index + 1] = Message("tool", messages[index + 1].text, call_id=reply.calls[0].id)
        return bool(row)

    def _start(self, replies: list[int], messages: list[Message]) -> int:
        """What precedes the first logged request is not the agent's work, unless only last requests were logged."""
        if len(replies) != 1:
            return min(replies, default=0)
        earlier = [message for message in messages[: replies[0]] if message.role == "assistant"]
        query = "SELECT 1 FROM exchanges WHERE reply = ? AND answered"
        if earlier and self._one(query, next(history_digests(earlier[-1:]))):
            return replies[0]
        return 0


def _continued(before: LoggedCall, exchange: LoggedCall) -> LoggedCall:
    own = exchange.conversation
    lasting = before.lasting_system
    system = "\n".join(filter(None, (own.system, lasting)))
    messages = paired(before.conversation.messages + own.messages)
    # Only the first request of a thread has its tools.
    conversation = replace(own, messages=messages, system=system, tools=own.tools or before.conversation.tools)
    return exchange._replace(conversation=conversation, previous="", lasting_system=lasting)
