"""Deletes episodes and decisions, and with them every text that nothing else holds."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from jevharness.storage.database import POLL_SECONDS, Database
from jevharness.storage.state import note, set_note

DAY = 86_400
BATCH = 10
"""Episodes in one transaction, so that running agents get their turns at the journal."""

_HISTORY_USES = (
    ("histories", "parent"),
    ("steps", "request"),
    ("steps", "reply"),
    ("links", "history"),
    ("links", "pending"),
)
_TEXT_USES = (
    ("histories", "message"),
    ("episodes", "prompt"),
    ("episodes", "tools"),
    ("links", "prompt"),
    ("decisions", "question"),
)


def apply_retention(database: Database, days: float) -> int:
    """As `prune`, and `retention_summary` will show it."""
    deleted = prune(database, days)
    if deleted:
        with database.transaction():
            set_note(database, "retention_deleted", note(database, "retention_deleted") + deleted)
            set_note(database, "retention_deleted_at", time.time())
    return deleted


def retention_summary(database: Database) -> dict[str, Any]:
    return {
        "deleted": int(note(database, "retention_deleted")),
        "deleted_at": note(database, "retention_deleted_at") or None,
    }


def prune(database: Database, days: float) -> int:
    """Everything that has not been touched for so long. Returns the number of episodes."""
    before = max(0, time.time() - days * DAY)
    deleted = 0
    while True:
        with database.transaction():
            expired = database.all("SELECT id FROM episodes WHERE updated < ? LIMIT ?", before, BATCH)
            for (episode,) in expired:
                _delete_episode(database, episode)
            decisions = _delete_decisions(database, "id IN (SELECT id FROM decisions WHERE at < ? LIMIT 200)", before)
        deleted += len(expired)
        if not expired and not decisions:
            break
        time.sleep(4 * POLL_SECONDS)
    with database.transaction():
        _delete_links(database, "at < ? AND NOT EXISTS (SELECT 1 FROM steps WHERE reply = history)", before)
        database.run(
            "DELETE FROM turns WHERE at < ? AND NOT EXISTS (SELECT 1 FROM steps WHERE reply = history)", before
        )
        database.run("DELETE FROM steps WHERE episode IS NULL AND at < ?", before)
        database.run("DELETE FROM labels WHERE at < ? AND decision NOT IN (SELECT id FROM decisions)", before)
        database.run("DELETE FROM outcomes WHERE at < ?", before)
    return deleted


def delete(database: Database, name: str) -> int:
    """An episode by its id, or all that was recorded under a name. Returns the number of episodes and decisions."""
    with database.transaction():
        rows = database.all("SELECT id, name FROM episodes WHERE id = ? OR name = ?", name, name)
        for episode, _ in rows:
            _delete_episode(database, episode)
        decisions = 0
        for episode_name in {name, *(given for _, given in rows if given)}:
            decisions += _delete_decisions(database, "name = ?", episode_name)
            database.run("DELETE FROM outcomes WHERE name = ?", episode_name)
    return len(rows) + decisions


def _delete_episode(database: Database, episode: str) -> None:
    texts = database.all("SELECT prompt, tools FROM episodes WHERE id = ?", episode)[0]
    ends: set[str] = set()
    for row in database.all("SELECT request, reply, sent_request, sent_reply FROM steps WHERE episode = ?", episode):
        ends.update(filter(None, row))
    database.run("DELETE FROM steps WHERE episode = ?", episode)
    database.run("DELETE FROM episodes WHERE id = ?", episode)
    # Episodes that open alike share their first histories, and what hangs on those.
    own = [end for end in ends if not _is_used(database, end, _HISTORY_USES[1:3])]
    for end in own:
        _delete_links(database, "history = ?", end)
        _delete_decisions(database, "history = ?", end)
        database.run("DELETE FROM turns WHERE history = ?", end)
    _release(database, own, texts)


def _delete_links(database: Database, where: str, value: object) -> None:
    rows = database.all(f"SELECT history, pending, prompt FROM links WHERE {where}", value)
    database.run(f"DELETE FROM links WHERE {where}", value)
    heads: list[str] = []
    prompts = []
    for history, pending, prompt in rows:
        heads += (history, pending)
        prompts.append(prompt)
    _release(database, heads, prompts)


def _delete_decisions(database: Database, where: str, value: object) -> int:
    rows = database.all(f"SELECT id, question FROM decisions WHERE {where}", value)
    for decision, _ in rows:
        database.run("DELETE FROM labels WHERE decision = ?", decision)
        database.run("DELETE FROM decisions WHERE id = ?", decision)
    _release(database, (), [question for _, question in rows])
    return len(rows)


def _release(database: Database, heads: Iterable[str], texts: Iterable[str]) -> None:
    freed = set(texts)
    for head in heads:
        while not _is_used(database, head, _HISTORY_USES):
            rows = database.all("SELECT parent, message FROM histories WHERE digest = ?", head)
            if not rows:
                break
            database.run("DELETE FROM histories WHERE digest = ?", head)
            head, message = rows[0]
            freed.add(message)
    for text in freed:
        if not _is_used(database, text, _TEXT_USES):
            database.run("DELETE FROM texts WHERE digest = ?", text)


def _is_used(database: Database, key: str, uses: Iterable[tuple[str, str]]) -> bool:
    return any(database.one(f"SELECT 1 FROM {table} WHERE {column} = ? LIMIT 1", key) for table, column in uses)
