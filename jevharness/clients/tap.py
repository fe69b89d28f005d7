"""Copies an HTTP response's body as the caller reads it, without holding any of it back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from jevharness.runtime.pacing import off_loop


def tap(response: Any, done: Callable[[list[bytes]], None]) -> None:
    """Call `done` once with all that was read, when the body ends or the response is closed."""
    _Tap(response, done)


class _Tap:
    def __init__(self, response: Any, done: Callable[[list[bytes]], None]) -> None:
        self._done: Callable[[list[bytes]], None] | None = done
        self._chunks: list[bytes] = []
        self._pulling = False
        for name in ("iter_bytes", "aiter_bytes", "close", "aclose"):
            setattr(self, f"_{name}", getattr(response, name))
            setattr(response, name, getattr(self, name))

    _iter_bytes: Any
    _aiter_bytes: Any
    _close: Any
    _aclose: Any

    def _ending(self) -> Callable[[], None] | None:
        # The response closes itself while its last chunk is being pulled.
        if not self._done or self._pulling:
            return None
        ending = partial(self._done, self._chunks)
        self._done = None
        self._chunks = []
        return ending

    def _finish(self) -> None:
        if ending := self._ending():
            ending()

    async def _afinish(self) -> None:
        if ending := self._ending():
            await off_loop(ending)

    def _keep(self, chunk: bytes) -> bytes:
        self._pulling = False
        if self._done:
            self._chunks.append(chunk)
        return chunk

    def iter_bytes(self, chunk_size: int | None = None) -> Iterator[bytes]:
        try:
            self._pulling = True
            for chunk in self._iter_bytes(chunk_size):
                yield self._keep(chunk)
                self._pulling = True
        finally:
            self._pulling = False
            self._finish()

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        try:
            self._pulling = True
            async for chunk in self._aiter_bytes(chunk_size):
                yield self._keep(chunk)
                self._pulling = True
        finally:
            self._pulling = False
            await self._afinish()

    def close(self) -> None:
        self._finish()
        self._close()

    async def aclose(self) -> None:
        try:
            await self._afinish()
        finally:
            await self._aclose()
