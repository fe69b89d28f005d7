"""Runs code that jevharness did not write, or that waits on a network: it may hang."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

MAX_RUNNING = 64

Result = TypeVar("Result")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._slots = threading.Semaphore(MAX_RUNNING)

    def run(self, work: Callable[[], Result], seconds: float | None = None) -> Result:
        seconds = seconds or self.seconds
        if not self._slots.acquire(blocking=False):
            raise TimeoutError(f"{MAX_RUNNING} earlier calls have not returned")
        result: Future[Result] = Future()

        def settle() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            finally:
                self._slots.release()

        # A daemon thread, since a pool's threads would keep the process alive for as long as a decider hangs.
        threading.Thread(target=copy_context().run, args=(settle,), daemon=True).start()
        try:
            return result.result(seconds)
        except TimeoutError:
            raise TimeoutError(f"no answer within {seconds * 1000:g} ms") from None
