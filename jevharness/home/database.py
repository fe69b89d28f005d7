"""Opens the journal's database and brings its schema up to date."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from jevharness.errors import HomeError

MIGRATIONS = (
    (
        # Messages, prompts and tool lists, each stored once however often it is sent.
        "CREATE TABLE texts (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
        # A history is its last message and the history before that.
        "CREATE TABLE histories (digest TEXT PRIMARY KEY, parent TEXT NOT NULL, message TEXT NOT NULL)",
        """CREATE TABLE episodes (
            id TEXT PRIMARY KEY, started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            head TEXT NOT NULL, llm TEXT NOT NULL, prompt TEXT NOT NULL, tools TEXT NOT NULL, output TEXT NOT NULL,
            toolset TEXT NOT NULL, start INTEGER NOT NULL, control INTEGER NOT NULL, unproven INTEGER NOT NULL,
            assisted INTEGER NOT NULL, name TEXT)""",
        "CREATE INDEX episodes_by_head ON episodes (head)",
        "CREATE INDEX episodes_by_start ON episodes (unproven, started)",
        """CREATE TABLE steps (
            id TEXT PRIMARY KEY, episode TEXT, at DOUBLE PRECISION NOT NULL, request TEXT, reply TEXT, llm TEXT,
            local INTEGER NOT NULL, reason TEXT NOT NULL, answer TEXT, error TEXT, control INTEGER NOT NULL,
            prompt_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL,
            decide_ms DOUBLE PRECISION NOT NULL, llm_ms DOUBLE PRECISION, config TEXT NOT NULL, model INTEGER,
            tools_listed INTEGER, hidden_calls INTEGER NOT NULL, missed TEXT)""",
        "CREATE INDEX steps_by_episode ON steps (episode, at)",
        "CREATE INDEX steps_in_control ON steps (reply) WHERE control = 1",
        """CREATE TABLE links (
            response TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL,
            history TEXT NOT NULL, prompt TEXT NOT NULL, known TEXT NOT NULL, pending TEXT NOT NULL)""",
        "CREATE TABLE turns (history TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL)",
        """CREATE TABLE decisions (
            id TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, name TEXT, point TEXT NOT NULL, mode TEXT NOT NULL,
            decider TEXT NOT NULL, question TEXT NOT NULL, probabilities TEXT NOT NULL, reason TEXT NOT NULL,
            config TEXT NOT NULL, ms DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX decisions_by_point ON decisions (point, at)",
        """CREATE TABLE labels (
            decision TEXT NOT NULL, kind TEXT NOT NULL, option TEXT NOT NULL, PRIMARY KEY (decision, kind))""",
        "CREATE TABLE outcomes (name TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL, success INTEGER NOT NULL)",
        "CREATE TABLE refusals (llm TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
)


def connect(path: Path, timeout: float = 10) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)
    connection = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
    try:
        if _version(connection) != len(MIGRATIONS):
            _migrate(connection, path, time.monotonic() + timeout)
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: sqlite3.Connection, path: Path, deadline: float) -> None:
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError:
            # SQLite does not wait for the lock that this pragma needs, and processes often start together.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection)
        if version > len(MIGRATIONS):
            raise HomeError(f"{path} was written by a newer jevharness. Upgrade this one.")
        for migration in MIGRATIONS[version:]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
