"""A process's way into the journal. Nothing that goes wrong here reaches the agent, or keeps it waiting twice."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

from jevharness.runtime.background import undisturbed
from jevharness.runtime.deadline import Deadline
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import give_way
from jevharness.storage import Home
from jevharness.storage.database import Database, Location, connect
from jevharness.storage.redaction import Redact
from jevharness.storage.state import Setbacks, find_setbacks

BATCH_SECONDS = 0.05
MAX_BATCH = 200
TURN_SECONDS = 0.1
"""How long one transaction goes on taking entries, while other processes wait for theirs."""
BACKLOG = 1000
MAX_WAITING = 20_000
MAX_ASIDE = 64
LOCK_SECONDS = 1.0
RETRY_SECONDS = 30.0
"""How long entries wait for a journal that cannot be written, before they are dropped."""
EXIT_SECONDS = 3.0
"""How long a process that is exiting waits for such a journal, or for work in shadow."""
DIRECT_SECONDS = 0.25
HANDOVER_SECONDS = 0.02
CONNECT_SECONDS = 3
FRESH_SECONDS = 1.0
UPKEEP_SECONDS = 120

Found = TypeVar("Found")
Entry = Callable[[Database], object]

_journals: weakref.WeakSet[Journal] = weakref.WeakSet()
_inherited: list[object] = []


class _Connection:
    """Opened on first use, and given up after any failure."""

    def __init__(self, location: Location, lock_seconds: float, server_seconds: float) -> None:
        self._location, self._lock_seconds = location, lock_seconds
        # A server can stop answering in the middle of a statement, and no setting of the driver's covers that.
        self._deadline = None if isinstance(location, Path) else Deadline(server_seconds)
        self._idle: list[Database] = []

    @property
    def is_open(self) -> bool:
        return bool(self._idle)

    def use(self, work: Callable[[Database], Found], seconds: float | None = None) -> Found:
        def run() -> Found:
            try:
                database = self._idle.pop()
            except IndexError:
                database = connect(self._location, self._lock_seconds)
            try:
                found = work(database)
            except BaseException:
                database.close()
                self._idle.clear()
                raise
            self._idle.append(database) if len(self._idle) < 4 else database.close()
            return found

        if self._deadline:
            return self._deadline.run(run, seconds)
        # A child that was forked in the middle of a transaction would find SQLite locked for ever.
        with undisturbed():
            return run()


class Journal:
    """The writer is an ordinary thread that ends when idle, so that a process writes all it has before it exits."""

    def __init__(self, home: Home, failures: Failures, upkeep: Entry) -> None:
        self._home, self._failures, self._upkeep = home, failures, upkeep
        self._location: Location = home.journal_file
        self.redact: Redact | None = None
        self._setbacks, self._setbacks_at = Setbacks(), float("-inf")
        self._start()
        _journals.add(self)

    def _start(self) -> None:
        self._waiting: deque[Entry] = deque()
        self._aside: set[object] = set()
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._turn = threading.Lock()
        """Hands the database over at once. SQLite's own lock is polled for, and a busy writer would keep it."""
        self._pressing: list[Entry] = []
        self._thread: threading.Thread | None = None
        self._writer = _Connection(self._location, LOCK_SECONDS, 10)
        self._direct = _Connection(self._location, DIRECT_SECONDS, DIRECT_SECONDS)
        self._healthy, self._dropped, self._flushing = True, 0, 0

    def _after_fork(self) -> None:
        # Connections must be neither used nor closed in a child process.
        _inherited.append((self._writer, self._direct))
        self._start()

    def open(self, location: Location, redact: Redact | None) -> None:
        self._location, self.redact = location, redact
        self._start()
        if not isinstance(location, Path):
            # Reaching a server takes longer than a request may wait.
            self._setbacks = self.read(find_setbacks, CONNECT_SECONDS) or self._setbacks

    def record(self, entry: Entry, urgent: bool = False) -> None:
        with self._lock:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append(entry)
            else:
                self._drop(1, "entries arrive faster than they can be written")
            if urgent:
                self._hurry.set()
            self._wake()
        if len(self._waiting) > BACKLOG and self._healthy:
            # A loop that never waits for I/O keeps the interpreter's lock from the writer, which falls behind.
            time.sleep(0.001)

    def aside(self, work: Callable[[], object]) -> None:
        """Run slow work that ends in a record, such as a remote decider in shadow, off the request path."""

        def run() -> None:
            with self._failures.caught("work in shadow"):
                work()
            self._aside.discard(run)

        with self._lock, self._failures.caught("work in shadow"):
            if len(self._aside) >= MAX_ASIDE:
                raise TimeoutError(f"{MAX_ASIDE} earlier tasks have not ended")
            self._aside.add(run)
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

    def read(self, query: Callable[[Database], Found], seconds: float | None = None) -> Found | None:
        """Look something up on the request path. None if the journal cannot be read at once."""
        missing = isinstance(self._location, Path) and not self._direct.is_open and not self._location.exists()
        return None if missing else self._directly(query, seconds)

    def _directly(self, query: Callable[[Database], Found], seconds: float | None = None) -> Found | None:
        if not self._healthy:
            return None
        try:
            return self._direct.use(query, seconds)
        except Exception as error:
            # The writer finds out when it is back.
            self._healthy = False
            self._failures.note("journal", error)
            return None

    def write_now(self, entry: Entry) -> bool:
        """Write on the request path, for what the caller's next request depends on."""

        def write(database: Database) -> bool:
            with database.transaction():
                entry(database)
            return True

        if not self._healthy:
            return False
        self._pressing.append(entry)
        mine = self._turn.acquire(timeout=HANDOVER_SECONDS)
        try:
            return bool(self._directly(write))
        finally:
            self._pressing.remove(entry)
            if mine:
                self._turn.release()

    def setbacks(self, refresh: bool = False) -> Setbacks:
        if refresh or time.monotonic() > self._setbacks_at + FRESH_SECONDS:
            self._setbacks_at = time.monotonic()
            self._setbacks = self.read(find_setbacks) or self._setbacks
        return self._setbacks

    def _wake(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._drain, name="jevharness-journal", daemon=False)
            with self._failures.caught("journal"):
                thread.start()
                self._thread = thread

    def _drain(self) -> None:
        give_way()
        progressed = time.monotonic()
        while True:
            if len(self._waiting) < MAX_BATCH // 4 or not self._healthy:
                self._hurry.wait(BATCH_SECONDS if self._healthy else 5 * BATCH_SECONDS)
                self._hurry.clear()
            exiting = not threading.main_thread().is_alive()
            stalled = time.monotonic() - progressed
            with self._lock:
                batch = [self._waiting.popleft() for _ in range(min(MAX_BATCH, len(self._waiting)))]
                if not batch and (not self._aside or (exiting and stalled > EXIT_SECONDS)):
                    self._thread = None
                    return
            if not batch:
                continue
            if (error := self._write(batch)) is None:
                progressed = time.monotonic()
            elif stalled < (EXIT_SECONDS if exiting or self._flushing else RETRY_SECONDS):
                self._waiting.extendleft(reversed(batch))
            else:
                with self._lock:
                    self._drop(len(batch) + len(self._waiting), error)
                    self._waiting.clear()
            self._report_drops()

    def _write(self, batch: list[Entry]) -> Exception | None:
        def write(database: Database) -> tuple[int, list[Exception]]:
            done, errors = 0, []
            with database.transaction():
                ends = time.monotonic() + TURN_SECONDS
                for entry in batch:
                    done += 1
                    database.run("SAVEPOINT entry")
                    try:
                        entry(database)
                    except Exception as error:
                        # If the fault is the database's own, this fails too, and the batch is tried again.
                        database.run("ROLLBACK TO entry")
                        errors.append(error)
                    database.run("RELEASE entry")
                    if self._pressing or time.monotonic() > ends:
                        break
            return done, errors

        try:
            self._home.create()
            with self._turn:
                done, errors = self._writer.use(write)
        except Exception as error:
            self._healthy = False
            return error
        self._healthy = True
        with self._lock:
            self._waiting.extendleft(reversed(batch[done:]))
            for problem in errors:
                # A redaction hook's error may quote what it was given.
                self._drop(1, type(problem).__name__)
        with self._failures.caught("upkeep of the journal"):
            self._writer.use(self._upkeep, UPKEEP_SECONDS)
            self._setbacks = self._writer.use(find_setbacks)
            self._setbacks_at = time.monotonic()
        return None

    def _drop(self, count: int, cause: Exception | str) -> None:
        self._dropped += count
        self._failures.note("journal", cause, count)

    def _report_drops(self) -> None:
        """In a file, since the journal itself is what failed. On a full disk, once there is room."""
        if count := self._dropped:
            with suppress(OSError):
                self._home.add_dropped(count)
                with self._lock:
                    self._dropped -= count


def _after_fork() -> None:
    for journal in _journals:
        journal._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
