"""A narrowed request's stream: its turns, hidden ones included, joined into what the caller may see."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from typing import Any

from jevharness.conversation import Json
from jevharness.harness import Harness
from jevharness.pipeline.verdict import Verdict
from jevharness.runtime.pacing import off_loop


class Relay:
    """`whole` makes a reply from one turn's events, for a client whose events need its own code to be joined."""

    def __init__(self, harness: Harness, verdict: Verdict, whole: Callable[[list[Json]], Any] = list) -> None:
        assert verdict.exchange
        self._harness, self._verdict, self._whole = harness, verdict, whole
        self._splice = verdict.exchange.splice()
        self._guarded = verdict.exchange.guard is not None
        self._turn: list[Json] = []
        self._shown: list[Json] = []

    def events(self, first: Iterable[Json], send: Callable[[], Iterable[Json]]) -> Generator[Json, None, None]:
        upstream = first
        try:
            while True:
                for event in upstream:
                    yield from self._feed(event)
                yield from self._end()
                if not self._verdict.again:
                    return
                upstream = send()
        finally:
            self._harness.after_llm(self._verdict, [])

    async def aevents(
        self, first: AsyncIterable[Json], send: Callable[[], Awaitable[AsyncIterable[Json]]]
    ) -> AsyncGenerator[Json, None]:
        upstream = first
        try:
            while True:
                async for event in upstream:
                    # A guard may wait on a remote decider.
                    for shown in await off_loop(self._feed, event) if self._guarded else self._feed(event):
                        yield shown
                for shown in await off_loop(self._end):
                    yield shown
                if not self._verdict.again:
                    return
                upstream = await send()
        finally:
            self._harness.after_llm(self._verdict, [])

    def _feed(self, event: Json) -> list[Json]:
        self._turn.append(event)
        shown = self._splice.feed(event)
        self._shown += shown
        return shown

    def _end(self) -> list[Json]:
        turn, self._turn, sent = self._turn, [], len(self._shown)
        self._harness.after_llm(self._verdict, self._whole(turn), self._close)
        return self._shown[sent:]

    def _close(self, reply: Json) -> Json:
        self._shown += self._splice.close(reply)
        return self._verdict.format.collect(self._shown) or reply
