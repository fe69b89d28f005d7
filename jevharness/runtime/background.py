"""Work that runs beside the caller, survives a fork and stands aside at exit."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar
from weakref import WeakSet

from jevharness.runtime.pacing import give_way

T = TypeVar("T")
PATIENCE_S = 10


class _Exiting(BaseException):
    """Unwinds a background thread past handlers that expect ordinary failures."""


class _Worker(threading.Thread):
    pass


class _ForkBarrier:
    """Counts the threads that a fork or an exit must wait for."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []
        self.forks = 0
        self.exiting = False

    def drain(self, exiting: bool = False) -> None:
        with self.changed:
            self.exiting |= exiting
            self.forks += not exiting
            self.changed.wait_for(lambda: set(self.inside) <= {threading.get_ident()}, PATIENCE_S)

    def reopen(self) -> None:
        with self.changed:
            self.forks -= 1
            self.changed.notify_all()


_barrier = _ForkBarrier()
_jobs: WeakSet[Background[object]] = WeakSet()


@contextmanager
def undisturbed() -> Iterator[None]:
    """Hold off forks and the interpreter's exit for a short while.

    A daemon thread that is inside C++ at exit aborts the process, and a lock or an import that is held at a fork is
    held in the child for ever.
    """
    gate = _barrier.changed
    thread = threading.get_ident()
    inside = _barrier.inside
    with gate:
        gate.wait_for(lambda: not _barrier.forks or thread in inside)
        if _barrier.exiting and isinstance(threading.current_thread(), _Worker):
            raise _Exiting
        inside.append(thread)
    try:
        yield
    finally:
        with gate:
            inside.remove(thread)
            gate.notify_all()


class Background(Generic[T]):
    """A value that is computed once, in a daemon thread, from the first time that it is asked for."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._value: T | None = None
        self._done = False
        self._forget_thread()
        _jobs.add(self)  # type: ignore[arg-type]

    def _forget_thread(self) -> None:
        self._started = threading.Lock()
        self._outcome: Future[T] = Future()

    @property
    def failed(self) -> bool:
        return self._outcome.done() and not self._done

    def peek(self) -> T | None:
        """The value if it is ready. None while it is not, or if the work failed."""
        if not self._done and self._started.acquire(blocking=False):
            try:
                _Worker(target=self._run, name="jevharness-index", daemon=True).start()
            except RuntimeError:
                self._outcome.set_exception(_Exiting())
        return self._value

    def wait(self) -> T:
        """The value, or the work's exception."""
        self.peek()
        if not self._done:
            with suppress(_Exiting):
                return self._outcome.result()
            self._value = self._work()
            self._done = True
        return self._value  # type: ignore[return-value]

    def _run(self) -> None:
        give_way()
        try:
            self._value = value = self._work()
        except BaseException as error:
            self._outcome.set_exception(error)
        else:
            self._done = True
            self._outcome.set_result(value)


def _start_afresh() -> None:
    _barrier.reset()
    for job in _jobs:
        job._forget_thread()


atexit.register(_barrier.drain, exiting=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_barrier.drain, after_in_parent=_barrier.reopen, after_in_child=_start_afresh)
