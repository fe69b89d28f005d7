"""Sending a request, with one more try if the provider rejects a local step. Sync and async shells share this."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from jevharness.conversation import Json
from jevharness.harness import Harness
from jevharness.pipeline.verdict import Verdict

TRIAL_SECONDS = 300

in_flight: ContextVar[Verdict | None] = ContextVar("jevharness_verdict", default=None)


class Attempts:
    """Use as `for attempt in Attempts(...): with attempt: return send(verdict.request)`."""

    def __init__(self, harness: Harness, verdict: Verdict) -> None:
        self._harness, self._verdict = harness, verdict
        self._first_error: BaseException | None = None

    def __iter__(self) -> Iterator[Attempts]:
        while True:
            yield self

    def __enter__(self) -> None:
        self._token = in_flight.set(self._verdict)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        in_flight.reset(self._token)
        if error is None:
            return False
        if self._harness.recover(self._verdict, error):
            self._first_error = error if self._verdict.retold else None
            return True
        self._harness.after_llm(self._verdict, error)
        # Rejected again, so the fault was not ours: the caller gets the answer to its own request.
        if self._first_error and getattr(error, "status_code", None) in (400, 422):
            raise self._first_error from None
        return False


def from_thread(send: Callable[[Json], Coroutine[Any, Any, Any]]) -> Callable[[Json], Any]:
    """An async client belongs to its event loop, and a trial is sent from another thread."""
    loop = asyncio.get_running_loop()
    return lambda request: asyncio.run_coroutine_threadsafe(send(request), loop).result(TRIAL_SECONDS)
