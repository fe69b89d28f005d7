"""Writes steps off the request path. Nothing that goes wrong here reaches the agent."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar

from jevharness.failures import Failures
from jevharness.home import Home
from jevharness.home.database import connect
from jevharness.home.records import Entry, Records, Step

BATCH_SECONDS = 0.05
MAX_WAITING = 20_000
MAX_ASIDE = 64
EXIT_SECONDS = 2.0
"""How long a process that is exiting waits for work in shadow."""
DIRECT_SECONDS = 0.25
REST_SECONDS = 30
"""After a write on the request path fails, none is tried for this long, so that requests do not keep waiting."""

Found = TypeVar("Found")

_journals: weakref.WeakSet[Journal] = weakref.WeakSet()
_inherited: list[object] = []


class Journal:
    """The writer is an ordinary thread that ends when idle, so that a process writes all it has before it exits."""

    def __init__(self, home: Home, failures: Failures, after_write: Callable[[Records, list[Step]], None]) -> None:
        self._home, self._failures, self._after_write = home, failures, after_write
        self._resting_until = float("-inf")
        self._start()
        _journals.add(self)

    def _start(self) -> None:
        self._waiting: deque[Entry] = deque()
        self._aside: set[object] = set()
        self._lock, self._reading, self._hurry = threading.Lock(), threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._writer: Records | None = None
        self._direct: Records | None = None

    def _after_fork(self) -> None:
        # SQLite connections must be neither used nor closed in a child process.
        _inherited.append((self._writer, self._direct))
        self._start()

    def record(self, entry: Entry) -> None:
        with self._lock:
            if len(self._waiting) >= MAX_WAITING:
                self._failures.note("journal", "steps arrive faster than they can be written")
                return
            self._waiting.append(entry)
            if isinstance(entry, Step) and entry.urgent:
                self._hurry.set()
            self._wake()

    def aside(self, work: Callable[[], object]) -> None:
        """Run slow work that ends in a record, such as a remote decider in shadow, off the request path."""

        def run() -> None:
            with self._failures.caught("work in shadow"):
                work()
            self._aside.discard(run)

        if len(self._aside) >= MAX_ASIDE:
            self._failures.note("work in shadow", f"{MAX_ASIDE} earlier tasks have not ended")
            return
        with self._lock, self._failures.caught("work in shadow"):
            self._aside.add(run)
            threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
            self._wake()

    def _wake(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._drain, name="jevharness-journal", daemon=False)
            with self._failures.caught("journal"):
                thread.start()
                self._thread = thread

    def flush(self) -> None:
        while thread := self._thread:
            self._hurry.set()
            thread.join()

    def _drain(self) -> None:
        patience = EXIT_SECONDS
        while True:
            self._hurry.wait(BATCH_SECONDS)
            self._hurry.clear()
            patience -= 0 if threading.main_thread().is_alive() else BATCH_SECONDS
            with self._lock:
                steps, self._waiting = list(self._waiting), deque()
                if not steps and (not self._aside or patience <= 0):
                    self._thread = None
                    return
            if not steps:
                continue
            with self._failures.caught("journal", len(steps)):
                if self._writer is None:
                    self._home.create()
                    self._writer = Records(connect(self._home.journal))
                self._writer.add(steps)
                with self._failures.caught("promotion"):
                    self._after_write(self._writer, [step for step in steps if isinstance(step, Step)])

    def read(self, query: Callable[[Records], Found]) -> Found | None:
        """Look something up on the request path. None if the journal is missing or cannot be read."""
        return self._directly(query) if self._direct or self._home.journal.exists() else None

    def write_now(self, change: Callable[[Records], object]) -> bool:
        """Write on the request path, for what the caller's next request depends on."""
        if time.monotonic() < self._resting_until:
            return False
        if self._directly(lambda records: [change(records)]):
            return True
        self._resting_until = time.monotonic() + REST_SECONDS
        return False

    def _directly(self, use: Callable[[Records], Found]) -> Found | None:
        with self._reading, self._failures.caught("journal"):
            self._direct = self._direct or Records(connect(self._home.journal, timeout=DIRECT_SECONDS))
            return use(self._direct)
        return None


def _after_fork() -> None:
    for journal in _journals:
        journal._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
