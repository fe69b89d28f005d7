"""A process's way into the journal. Nothing that goes wrong here reaches the agent, or keeps it waiting twice.

An entry is committed before `record` returns, so a process may be killed or frozen straight after a reply. Only while
the journal cannot take it does an entry wait in memory, and then it is counted on disk first.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from jevharness.errors import HomeError
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import give_way
from jevharness.storage import Home
from jevharness.storage.connections import ConnectionPool
from jevharness.storage.database import Database, Location
from jevharness.storage.redaction import Redact
from jevharness.storage.safeguards import Safeguards
from jevharness.storage.state import Restrictions, find_restrictions
from jevharness.storage.unwritten import UnwrittenCounter, add_unwritten

DIRECT_SECONDS = 0.25
"""How long a request may wait for the journal."""
LOCK_SECONDS = 1.0
SERVER_SECONDS = 10
CONNECT_SECONDS = 3
MAINTENANCE_SECONDS = 120
PAUSE_SECONDS = 0.05
"""Between two rounds of the background thread."""
MAX_BATCH = 200
CHECKPOINT_ENTRIES = 40
TURN_SECONDS = 0.02
"""How long one transaction goes on taking entries, while other processes' requests wait for theirs."""
MAX_WAITING_BYTES = 32_000_000
ENTRY_BYTES = 2000
"""What an entry takes besides its text."""
RETRY_SECONDS = 30.0
"""How long entries wait for a journal that cannot be written, before they are dropped."""
EXIT_SECONDS = 3.0
"""How long a process that is exiting waits for such a journal, or for work in shadow."""
FRESH_SECONDS = 1.0
MAX_IN_BACKGROUND = 64

Found = TypeVar("Found")
Entry = Callable[[Database], object]
"""It must do no harm if it is run twice: a write that timed out may have been committed after all."""

_journals: weakref.WeakSet[Journal] = weakref.WeakSet()
_inherited: list[object] = []


class _Waiting(NamedTuple):
    entry: Entry
    size: int


class Journal:
    """Its background thread is no daemon and ends when idle, so that a process writes all it has before it exits."""

    def __init__(self, home: Home, failures: Failures, maintenance: Entry, redact: Redact | None = None) -> None:
        self._home = home
        self._failures = failures
        self._maintenance = maintenance
        self._safeguards = Safeguards(home, redact)
        self._restrictions = Restrictions()
        self._restrictions_at = float("-inf")
        self._start()
        _journals.add(self)

    def _start(self) -> None:
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._unwritten = UnwrittenCounter(self._home)
        self._in_background: set[object] = set()
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        """Hands the database from thread to thread at once, where its own lock would be polled for."""
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self._background = ConnectionPool(self._home, LOCK_SECONDS, SERVER_SECONDS)
        self._direct = ConnectionPool(self._home, DIRECT_SECONDS, DIRECT_SECONDS)
        self._is_healthy = True
        self._is_maintenance_due = False
        self._since_checkpoint = 0
        self._flushing = 0

    def _after_fork(self) -> None:
        # Connections must be neither used nor closed in a child process.
        _inherited.append((self._background, self._direct))
        self._start()

    def open(self) -> None:
        """Raises ConfigError."""
        self._safeguards.refresh()
        error = self._safeguards.error
        if error and not isinstance(error, HomeError):
            raise error
        if isinstance(self._safeguards.location, str):
            # Reaching a server takes longer than a request may wait.
            self._restrictions = self.read(find_restrictions, CONNECT_SECONDS) or self._restrictions

    @property
    def redact(self) -> Redact | None:
        self._safeguards.refresh()
        return self._safeguards.redact

    def record(self, entry: Entry, *, size: int) -> None:
        """`size` is about how many bytes of text the entry keeps in memory."""
        # An entry never overtakes one that waits.
        errors = None if self._waiting else self._write_directly(entry)
        with self._lock:
            if errors is None:
                self._enqueue(_Waiting(entry, size + ENTRY_BYTES))
            else:
                self._drop_failed(errors)
            if errors != []:
                self._unwritten.save(len(self._waiting))
            self._is_maintenance_due = True
            self._since_checkpoint += 1
            self._wake()

    def write_now(self, entry: Entry) -> bool:
        """Write what the caller's next request depends on, or say that it could not be done."""
        errors = self._write_directly(entry)
        for error in errors or ():
            self._failures.note("journal", error)
        return errors == []

    def read(
        self, query: Callable[[Database], Found], seconds: float | None = None, insist: bool = False
    ) -> Found | None:
        """Look something up on the request path. None if the journal cannot be read at once.

        `insist` tries even after a failure, for what the request cannot do without.
        """
        if self._safeguards.location is None:
            self._safeguards.refresh()
        location = self._safeguards.location
        if location is None or (isinstance(location, Path) and not os.path.exists(location)):
            return None
        return self._directly(query, seconds, insist)

    @property
    def is_on_server(self) -> bool:
        return isinstance(self._safeguards.location, str)

    def restrictions(self, refresh: bool = False) -> Restrictions:
        if refresh or time.monotonic() > self._restrictions_at + FRESH_SECONDS:
            self._restrictions_at = time.monotonic()
            self._restrictions = self.read(find_restrictions) or self._restrictions
        return self._restrictions

    def run_in_background(self, work: Callable[[], object]) -> None:
        """Run slow work that ends in a record, such as a remote decider in shadow, off the request path."""

        def run() -> None:
            with self._failures.caught("work in shadow"):
                work()
            self._in_background.discard(run)

        with self._lock, self._failures.caught("work in shadow"):
            if len(self._in_background) >= MAX_IN_BACKGROUND:
                raise TimeoutError(f"{MAX_IN_BACKGROUND} earlier tasks have not ended")
            self._in_background.add(run)
            threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
            self._wake()

    def flush(self) -> None:
        self._flushing += 1
        try:
            while thread := self._thread:
                self._hurry.set()
                thread.join()
        finally:
            self._flushing -= 1

    def _location(self) -> Location:
        if self._safeguards.location is None:
            raise HomeError(str(self._safeguards.error))
        return self._safeguards.location

    def _directly(
        self, work: Callable[[Database], Found], seconds: float | None = None, insist: bool = False
    ) -> Found | None:
        if not self._is_healthy and not insist:
            return None
        try:
            return self._direct.use(self._location(), work, seconds)
        except Exception as error:
            # The background thread finds out when it is back.
            self._is_healthy = False
            self._failures.note("journal", error)
            return None

    def _write_directly(self, entry: Entry) -> list[str] | None:
        """The entry's own errors. None if the journal could not take it."""
        self._safeguards.refresh()
        if not self._is_healthy or not self._turn.acquire(timeout=DIRECT_SECONDS):
            return None
        try:
            return self._directly(partial(self._commit_one, entry))
        finally:
            self._turn.release()

    def _commit_one(self, entry: Entry, database: Database) -> list[str]:
        """As `_commit`, for a request that waits."""
        try:
            with database.pipelined():
                if refusal := self._safeguards.refusal(database):
                    return [str(refusal)]
                entry(database)
        except Exception as error:
            if database.is_unavailable(error):
                raise
            return [type(error).__name__]
        return []

    def _commit(self, entries: Sequence[Entry], database: Database) -> tuple[int, list[str]]:
        """How many of the entries were dealt with, and an error for each of those that was not stored."""
        done = 0
        errors = []
        with database.transaction():
            if refusal := self._safeguards.refusal(database):
                return len(entries), [str(refusal)] * len(entries)
            ends = time.monotonic() + TURN_SECONDS
            for entry in entries:
                done += 1
                try:
                    entry(database)
                except Exception as error:
                    if database.is_unavailable(error):
                        raise
                    # A redaction hook's error may quote what it was given.
                    errors.append(type(error).__name__)
                    database.undo()
                    break
                if time.monotonic() > ends:
                    break
        if errors and done > 1:
            # The entries before the bad one were undone with it.
            return self._commit(entries[: done - 1], database)
        return done, errors

    def _enqueue(self, waiting: _Waiting) -> None:
        if self._waiting and self._waiting_bytes + waiting.size > MAX_WAITING_BYTES:
            self._drop(1, "too many entries are waiting to be written")
            return
        self._waiting.append(waiting)
        self._waiting_bytes += waiting.size

    def _dequeue(self, count: int) -> None:
        for _ in range(count):
            self._waiting_bytes -= self._waiting.popleft().size

    def _drop_failed(self, errors: list[str]) -> None:
        for error in errors:
            self._drop(1, error)

    def _drop(self, count: int, cause: Exception | str) -> None:
        self._unwritten.dropped += count
        self._failures.note("journal", cause, count)

    def _wake(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._work, name="jevharness-journal", daemon=False)
            with self._failures.caught("journal"):
                thread.start()
                self._thread = thread

    def _work(self) -> None:
        give_way()
        progressed = time.monotonic()
        while True:
            if not self._waiting or not self._is_healthy:
                self._hurry.wait(PAUSE_SECONDS)
                self._hurry.clear()
            exiting = not threading.main_thread().is_alive()
            stalled = time.monotonic() - progressed
            if self._waiting:
                patience = EXIT_SECONDS if exiting or self._flushing else RETRY_SECONDS
                if self._write_waiting(give_up=stalled > patience):
                    progressed = time.monotonic()
            elif self._is_maintenance_due:
                self._maintain()
                progressed = time.monotonic()
            with self._lock:
                awaits_shadow = self._in_background and not (exiting and stalled > EXIT_SECONDS)
                if not (self._waiting or self._is_maintenance_due or awaits_shadow):
                    self._thread = None
                    return

    def _write_waiting(self, give_up: bool) -> bool:
        """Whether the journal took any."""
        with self._lock:
            entries = [waiting.entry for waiting in islice(self._waiting, MAX_BATCH)]
        self._safeguards.refresh()
        try:
            done, errors = self._background.use(self._location(), partial(self._commit, entries))
        except Exception as error:
            self._is_healthy = False
            # Waiting does not mend a home that is read-only, or another user's.
            if give_up or isinstance(error, HomeError):
                with self._lock:
                    self._drop(len(self._waiting), error)
                    self._dequeue(len(self._waiting))
                    self._unwritten.save(0)
                    self._is_maintenance_due = False
            return False
        self._is_healthy = True
        with self._lock:
            self._dequeue(done)
            self._drop_failed(errors)
            self._unwritten.save(len(self._waiting))
        return True

    def _maintain(self) -> None:
        self._is_maintenance_due = False
        with self._failures.caught("journal maintenance"):
            location = self._location()
            if self._since_checkpoint >= CHECKPOINT_ENTRIES:
                self._since_checkpoint = 0
                self._background.use(location, lambda database: database.checkpoint())
            self._background.use(location, self._maintenance, MAINTENANCE_SECONDS)
            self._restrictions = self._background.use(location, find_restrictions)
            self._restrictions_at = time.monotonic()
            dropped = self._unwritten.dropped
            if dropped and not self._unwritten.is_saved:
                self._background.use(location, partial(add_unwritten, count=dropped))
                with self._lock:
                    self._unwritten.dropped -= dropped
                    self._unwritten.save(len(self._waiting))


def _after_fork() -> None:
    for journal in _journals:
        journal._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
