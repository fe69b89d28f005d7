"""A process's connections to the journal: opened on first use, and replaced when they are no longer good."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from jevharness.runtime.background import undisturbed
from jevharness.runtime.deadline import Deadline
from jevharness.storage import Home
from jevharness.storage.database import Database, Location, connect

MAX_IDLE = 4

Found = TypeVar("Found")


class ConnectionPool:
    def __init__(self, home: Home, lock_seconds: float, server_seconds: float) -> None:
        self._home = home
        self._lock_seconds = lock_seconds
        # A server can stop answering in the middle of a statement, and no setting of the driver's covers that.
        self._deadline = Deadline(server_seconds)
        self._idle: list[Database] = []

    def use(self, location: Location, work: Callable[[Database], Found], seconds: float | None = None) -> Found:
        """`work` may be run twice."""
        if not isinstance(location, Path):
            return self._deadline.run(partial(self._run, location, work), seconds)
        # A child that was forked in the middle of a transaction would find SQLite locked for ever.
        with undisturbed():
            return self._run(location, work)

    def _run(self, location: Location, work: Callable[[Database], Found]) -> Found:
        while database := self._take_idle():
            try:
                found = work(database)
            except BaseException:
                # A server hangs up on a process that has been idle or frozen, and a new connection mends that.
                was_stale = database.is_stale
                database.close()
                if not was_stale:
                    raise
            else:
                self._put_back(database)
                return found
        if isinstance(location, Path):
            self._home.create()
        database = connect(location, self._lock_seconds)
        try:
            found = work(database)
        except BaseException:
            database.close()
            raise
        self._put_back(database)
        return found

    def _take_idle(self) -> Database | None:
        while True:
            try:
                database = self._idle.pop()
            except IndexError:
                return None
            if not database.is_stale:
                return database
            database.close()

    def _put_back(self, database: Database) -> None:
        if len(self._idle) < MAX_IDLE:
            self._idle.append(database)
        else:
            database.close()
