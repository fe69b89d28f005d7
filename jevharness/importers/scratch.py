"""Where records wait for the rest of the logs, so that their order does not matter and memory does not grow."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from jevharness.conversation import digest
from jevharness.errors import LogError
from jevharness.importers.source import LogOrigin, Part
from jevharness.runtime.json_files import MAX_RECORD


@contextmanager
def open_scratch() -> Iterator[sqlite3.Connection]:
    """A database that only this process can reach, which is why it may hold pickles. Small logs never touch disk."""
    try:
        with closing(sqlite3.connect("")) as connection:
            connection.executescript("PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA cache_size = -48000")
            yield connection
    except sqlite3.Error as error:
        raise LogError(f"Reading these logs needs temporary space: {error}. Point TMPDIR at a larger disk.") from None


class Group(NamedTuple):
    key: str
    values: list[Any] | None
    """None if together they are over the limit for a record."""
    origin: LogOrigin
    files: set[int]


class Parts:
    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._run = scratch.execute
        self._run("CREATE TABLE parts (key, body)")
        self._run("CREATE INDEX parts_by_key ON parts (key)")

    def add(self, part: Part, origin: LogOrigin) -> None:
        self._run("INSERT INTO parts VALUES (?, ?)", (digest(origin.source, part.key), pickle.dumps((part, origin))))

    def groups(self) -> Iterator[Group]:
        for (key,) in self._run("SELECT key FROM parts GROUP BY key ORDER BY min(rowid)"):
            found: list[tuple[Part, LogOrigin]] = []
            size = 0
            for (body,) in self._run("SELECT body FROM parts WHERE key = ? ORDER BY rowid", (key,)):
                found.append(pickle.loads(body))
                if (size := size + len(body)) > MAX_RECORD:
                    break
            values = [part.value for part, _ in found] if size <= MAX_RECORD else None
            yield Group(found[0][0].key, values, found[0][1], {origin.file for _, origin in found})
