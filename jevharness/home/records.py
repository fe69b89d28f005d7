"""Steps and episodes, in and out of the journal's tables."""

from __future__ import annotations

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from jevharness.conversation import (
    Call,
    Conversation,
    Episode,
    Json,
    Message,
    Reply,
    Tool,
    Toolset,
    Usage,
    digest,
    history_digests,
)
from jevharness.errors import HomeError
from jevharness.home.database import connect
from jevharness.reasons import Reason
from jevharness.wire.format import fingerprint


class Link(NamedTuple):
    """What a Responses id stands for."""

    messages: tuple[Message, ...] = ()
    system: str = ""
    known: str = ""
    """The last response id that the provider knows."""
    pending: tuple[Json, ...] = ()
    """The items since then."""


@dataclass
class Step:
    """One request, and what became of it."""

    at: float
    config: str
    conversation: Conversation | None = None
    """None if the request could not be read."""
    reason: Reason = Reason.FAILURE
    answer: Json | None = None
    """What the decider proposed, and the ruling on each proposal."""
    reply: Reply | None = None
    error: str | None = None
    control: bool = False
    unproven: bool = False
    model: int | None = None
    decide_ms: float = 0
    llm_ms: float | None = None
    link: Link | None = None
    listed: list[str] | None = None
    """The tools that narrowing chose, whether or not it was in shadow."""
    hidden_calls: int = 0
    changed: bool = False
    """The request is not from a profile that the model learned."""
    assisted: bool = False
    routed_to: str | None = None
    name: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    aside: Callable[[], object] | None = None
    """Slow work that fills in `answer`, to be done off the request path."""

    @property
    def missed(self) -> list[str]:
        """Tools that were not listed, and that the LLM used here for the first time."""
        if self.listed is None or not self.reply or not self.conversation:
            return []
        known = {*self.listed, *(call.name for call in self.conversation.calls)}
        return sorted({call.name for call in self.reply.message.calls} - known)

    @property
    def urgent(self) -> bool:
        """Another replica may need this for the conversation's next request."""
        return self.control or self.link is not None


Entry = Step | Callable[["Records"], None]


class Records:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.run = connection.execute

    def add(self, entries: Iterable[Entry]) -> None:
        with self.connection:
            self.run("BEGIN IMMEDIATE")
            stored: dict[object, str] = {}
            for entry in entries:
                self._add(entry, stored) if isinstance(entry, Step) else entry(self)

    def _add(self, step: Step, stored: dict[object, str]) -> None:
        conversation, usage = step.conversation, step.reply.usage if step.reply else Usage()
        episode = request = reply = None
        if conversation is not None:
            messages = [*conversation.messages, *([step.reply.message] if step.reply else [])]
            chain = ["", *history_digests(messages)]
            self._store_history(messages, chain)
            request, reply = chain[len(conversation.messages)], chain[-1] if step.reply else None
            episode = self._continued(conversation, chain) or self._new_episode(step, conversation, stored)
            self.run(
                """UPDATE episodes SET head = ?, updated = ?, control = control | ?, unproven = unproven | ?,
                   assisted = assisted | ?, name = coalesce(?, name) WHERE id = ?""",
                (chain[-1], step.at, step.control, step.unproven, step.assisted, step.name, episode),
            )
        if step.link and step.reply:
            self._add_link([step.reply.id], step.link)
        self.run(
            f"INSERT INTO steps VALUES ({', '.join('?' * 21)})",
            (
                *(step.id, episode, step.at, request, reply, step.routed_to or (conversation and conversation.llm)),
                *(step.reason is Reason.ACCEPTED, step.reason.value, step.answer and json.dumps(step.answer)),
                *(step.error, step.control, *usage, step.decide_ms, step.llm_ms, step.config, step.model),
                *(
                    step.listed and len(step.listed),
                    step.hidden_calls,
                    json.dumps(step.missed) if step.missed else None,
                ),
            ),
        )

    def set_answer(self, step: Step) -> None:
        self.run("UPDATE steps SET answer = ? WHERE id = ?", (json.dumps(step.answer), step.id))

    def store_text(self, value: object) -> str:
        body = json.dumps(value)
        key = digest(body)
        self.run("INSERT INTO texts VALUES (?, ?) ON CONFLICT DO NOTHING", (key, body))
        return key

    def _store_history(self, messages: Sequence[object], chain: list[str]) -> None:
        for index in range(len(messages), 0, -1):
            if self._one("SELECT 1 FROM histories WHERE digest = ?", chain[index]):
                break
            text = self.store_text(messages[index - 1])
            self.run("INSERT INTO histories VALUES (?, ?, ?)", (chain[index], chain[index - 1], text))

    def _continued(self, conversation: Conversation, chain: list[str]) -> str | None:
        """The episode that ends where this request's history does. Among episodes alike so far, any will do."""
        query = "SELECT id FROM episodes WHERE head = ? AND toolset = ? ORDER BY updated DESC LIMIT 1"
        for index in range(len(conversation.messages), 0, -1):
            if found := self._one(query, chain[index], conversation.tools.digest):
                return str(found)
        return None

    def _new_episode(self, step: Step, conversation: Conversation, stored: dict[object, str]) -> str:
        for key, value in ((conversation.system,) * 2, (id(conversation.tools), [*conversation.tools.values()])):
            if key not in stored:
                stored[key] = self.store_text(value)
        episode, prompt, tools = secrets.token_hex(6), stored[conversation.system], stored[id(conversation.tools)]
        self.run(
            "INSERT INTO episodes VALUES (?, ?, ?, '', ?, ?, ?, ?, ?, ?, 0, 0, 0, NULL)",
            (
                *(episode, step.at, step.at, conversation.llm, prompt, tools, conversation.output),
                *(conversation.tools.digest, len(conversation.messages)),
            ),
        )
        return episode

    def _one(self, query: str, *values: object) -> Any:
        row = self.run(query, values).fetchone()
        return row[0] if row else None

    def add_link(self, names: list[str], link: Link) -> None:
        with self.connection:
            self.run("BEGIN IMMEDIATE")
            self._add_link(names, link)

    def _add_link(self, names: list[str], link: Link) -> None:
        history = ["", *history_digests(link.messages)]
        pending = list(accumulate(map(fingerprint, link.pending), digest, initial=""))
        self._store_history(link.messages, history)
        self._store_history(link.pending, pending)
        values = time.time(), history[-1], self.store_text(link.system), link.known, pending[-1]
        for name in names:
            self.run("INSERT INTO links VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", (name, *values))

    def link(self, name: str) -> Link | None:
        query = "SELECT history, body, known, pending FROM links JOIN texts ON digest = prompt WHERE response = ?"
        for history, system, known, pending in self.run(query, (name,)).fetchall():
            return Link(self._messages(history), json.loads(system), known, tuple(self._history(pending)))
        return None

    def add_turn(self, history: str, turn: Json) -> None:
        self.run(
            """INSERT INTO turns VALUES (?, ?, ?)
               ON CONFLICT (history) DO UPDATE SET at = excluded.at, body = excluded.body""",
            (history, time.time(), json.dumps(turn)),
        )

    def turns(self, histories: list[str]) -> dict[str, Json]:
        found: dict[str, Json] = {}
        for start in range(0, len(histories), 500):
            some = histories[start : start + 500]
            rows = self.run(f"SELECT history, body FROM turns WHERE history IN ({', '.join('?' * len(some))})", some)
            found |= {history: json.loads(body) for history, body in rows.fetchall()}
        return found

    def add_refusal(self, llm: str) -> None:
        self.run("INSERT INTO refusals VALUES (?, ?) ON CONFLICT DO NOTHING", (llm, time.time()))

    def refusals(self) -> list[str]:
        return [llm for (llm,) in self.run("SELECT llm FROM refusals ORDER BY llm").fetchall()]

    def forget_refusals(self) -> None:
        self.run("DELETE FROM refusals")

    def in_control(self, history: str) -> bool:
        return bool(self._one("SELECT 1 FROM steps WHERE reply = ? AND control = 1", history))

    def count_unproven(self, since: float) -> int:
        return int(self._one("SELECT count(*) FROM episodes WHERE unproven = 1 AND started >= ?", since))

    def note(self, name: str) -> str | None:
        return self._one("SELECT value FROM notes WHERE name = ?", name)  # type: ignore[no-any-return]

    def set_note(self, name: str, value: str) -> None:
        self.run(
            "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", (name, value)
        )

    def episodes(self, most: int, unproven_since: float | None = None) -> list[Episode]:
        """The latest episodes, oldest first."""

        @lru_cache(maxsize=1024)
        def text(key: str) -> Any:
            return json.loads(self._one("SELECT body FROM texts WHERE digest = ?", key))

        @cache
        def toolset(key: str) -> Toolset:
            return Toolset(Tool(*tool) for tool in text(key))

        rows = self.run(
            """SELECT id, head, prompt, tools, llm, output, episodes.name, success, start, assisted
               FROM episodes LEFT JOIN outcomes ON outcomes.name = episodes.name
               WHERE unproven >= ? AND started >= ? ORDER BY started DESC LIMIT ?""",
            (unproven_since is not None, unproven_since or 0, most),
        ).fetchall()
        return [
            Episode(
                Conversation(self._messages(head), text(prompt), toolset(tools), llm, output),
                *(episode, name or "", None if success is None else bool(success), start, bool(assisted)),
            )
            for episode, head, prompt, tools, llm, output, name, success, start, assisted in reversed(rows)
        ]

    def _messages(self, head: str) -> tuple[Message, ...]:
        fields = self._history(head)
        return tuple(Message(role, text, tuple(Call(*c) for c in calls), *rest) for role, text, calls, *rest in fields)

    def _history(self, head: str) -> list[Any]:
        rows = self.run(
            """WITH RECURSIVE chain (parent, message, depth) AS (
                   SELECT parent, message, 0 FROM histories WHERE digest = ?
                   UNION ALL
                   SELECT h.parent, h.message, depth + 1 FROM histories h JOIN chain ON h.digest = chain.parent)
               SELECT body FROM chain JOIN texts ON texts.digest = chain.message ORDER BY depth DESC""",
            (head,),
        )
        return [json.loads(body) for (body,) in rows]

    def summary(self) -> Json:
        names = ("steps", "local_steps", "prompt_tokens", "cached_tokens", "completion_tokens")
        totals = self.run(
            "SELECT count(*), sum(local), sum(prompt_tokens), sum(cached_tokens), sum(completion_tokens) FROM steps"
        ).fetchone()
        narrowing = self.run(
            "SELECT count(tools_listed), count(missed), coalesce(sum(hidden_calls), 0) FROM steps"
        ).fetchone()
        return {
            "episodes": self._one("SELECT count(*) FROM episodes"),
            "control_episodes": self._one("SELECT count(*) FROM episodes WHERE control = 1"),
            **{name: int(total or 0) for name, total in zip(names, totals, strict=True)},
            "narrowing": dict(zip(("steps", "missed", "hidden_calls"), narrowing, strict=True)),
            "refused_by": self.refusals(),
            "reasons": dict(self.run("SELECT reason, count(*) FROM steps GROUP BY reason ORDER BY 2 DESC")),
        }


@contextmanager
def open_records(path: Path) -> Iterator[Records]:
    try:
        with closing(connect(path)) as connection:
            yield Records(connection)
    except sqlite3.Error as error:
        raise HomeError(f"The journal {path} cannot be read: {error}. Move it away to start a new one.") from None
