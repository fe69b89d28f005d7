"""The one loop that sends a request, repeats it where that may help, and goes through its hidden turns.

It is written as coroutines. An asynchronous client awaits them. A synchronous one runs them with `blocking`, which
needs no event loop, since under `BLOCKING` they never suspend.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import Framing
from jevharness.pipeline.relay import Relay, relay_for
from jevharness.runtime.pacing import off_loop

T = TypeVar("T")
Send = Callable[[Mapping[str, Any]], Any]

BACKGROUND_SECONDS = 300
_END = object()


def blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("A synchronous call tried to wait on an event loop.")


class Runner(Protocol):
    """All that differs between a synchronous client and an asynchronous one."""

    async def result(self, returned: Any) -> Any:
        """Of one of the client's functions."""

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a function of ours that may wait on the journal or a decider."""

    def reader(self, chunks: Any) -> Callable[[], Any]:
        """A function of the client's kind that gives the next chunk."""

    async def close(self, response: Any) -> None: ...

    def each(self, chunks: Iterable[Any]) -> Any:
        """An iterator of the client's kind."""

    def for_threads(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the client's functions, made fit to call from another thread."""

    def stream(self, loop: ExchangeLoop) -> Any:
        """An iterator of the client's kind over the caller's chunks."""


class BlockingRunner:
    async def result(self, returned: Any) -> Any:
        return returned

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def reader(self, chunks: Any) -> Callable[[], Any]:
        iterator = iter(chunks)
        return lambda: next(iterator, _END)

    async def close(self, response: Any) -> None:
        if hasattr(response, "close"):
            response.close()

    def each(self, chunks: Iterable[Any]) -> Iterator[Any]:
        yield from chunks

    def for_threads(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def stream(self, loop: ExchangeLoop) -> Iterator[Any]:
        try:
            while (chunks := blocking(loop.read())) is not None:
                yield from chunks
        finally:
            blocking(loop.close())


class AsyncRunner:
    async def result(self, returned: Any) -> Any:
        return await returned

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        return await off_loop(function, *arguments)

    def reader(self, chunks: Any) -> Callable[[], Any]:
        iterator = aiter(chunks)
        return lambda: anext(iterator, _END)

    async def close(self, response: Any) -> None:
        close = getattr(response, "aclose", None) or getattr(response, "close", None)
        if close and inspect.isawaitable(closing := close()):
            await closing

    async def each(self, chunks: Iterable[Any]) -> AsyncIterator[Any]:
        for chunk in chunks:
            yield chunk

    def for_threads(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import asyncio  # Slow to import, and a synchronous agent never needs it.

        # An asynchronous client belongs to its event loop.
        event_loop = asyncio.get_running_loop()

        def call(*arguments: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(function(*arguments), event_loop).result(BACKGROUND_SECONDS)

        return call

    async def stream(self, loop: ExchangeLoop) -> AsyncIterator[Any]:
        try:
            while (chunks := await loop.read()) is not None:
                for chunk in chunks:
                    yield chunk
        finally:
            await loop.close()


BLOCKING: Runner = BlockingRunner()
ASYNC: Runner = AsyncRunner()


def _itself(response: Any) -> Any:
    return response


@dataclass(frozen=True)
class Transport:
    """How one client reaches its provider."""

    send: Send
    """Raises for an error. One that has a `status_code` is the provider's."""
    body: Callable[[Any], Any] = _itself
    """Of a response that is not streamed, in a form that `Format.body_of` reads."""
    chunks: Callable[[Any], Any] = _itself
    """Of a response that is streamed."""
    send_sample: Send | None = None
    """For a request that is not the caller's, if `send` will not do."""


class ExchangeLoop:
    def __init__(self, exchange: LLMExchange, transport: Transport, runner: Runner) -> None:
        self._exchange = exchange
        self._transport = transport
        self._runner = runner
        self._relay: Relay | None = None
        self._next_chunk: Callable[[], Any] | None = None
        self._is_closed = False
        self.responses: list[Any] = []
        """One for each turn so far."""
        if exchange.has_sample:
            send = runner.for_threads(transport.send_sample or transport.send)
            exchange.send_sample = lambda request: transport.body(send(request))

    async def send(self) -> Any:
        """The provider's response to the current turn. Its reply has yet to be given to the exchange."""
        exchange = self._exchange
        while True:
            try:
                self.responses.append(await self._runner.result(self._transport.send(exchange.request)))
                return self.responses[-1]
            except BaseException as error:
                if isinstance(error, Exception) and await self._runner.work(exchange.recover, error, True):
                    continue
                first = await self._runner.work(exchange.fail, error)
                if first is error:
                    raise
                raise first from None

    async def finish(self) -> Any:
        """After `send`, for a request that is not streamed: the response to its last turn."""
        while True:
            await self._runner.work(self._exchange.take, self._transport.body(self.responses[-1]))
            if not self._exchange.again:
                return self.responses[-1]
            await self.send()

    def stream(self, framing: Framing) -> Any:
        """After `send`, for a request that is streamed: the caller's chunks, through all turns."""
        self._relay = relay_for(self._exchange, framing)
        self._open()
        return self._runner.stream(self)

    async def read(self) -> list[Any] | None:
        """The caller's next chunks, which may be none for now. None at the end."""
        relay = self._relay
        if relay is None or self._is_closed:
            return None
        if self._next_chunk is None:
            if not self._exchange.again:
                return None
            await self.send()
            return self._open()
        chunk = await self._runner.result(self._next_chunk())
        shown = []
        if chunk is not _END:
            shown = await self._runner.work(relay.feed, chunk) if relay.is_slow else relay.feed(chunk)
        if chunk is _END or relay.is_turn_over:
            shown += await self._runner.work(relay.end_turn)
            if chunk is _END or self._exchange.again:
                self._next_chunk = None
                await self._runner.close(self.responses[-1])
        return shown

    def _open(self) -> list[Any]:
        self._next_chunk = self._runner.reader(self._transport.chunks(self.responses[-1]))
        return []

    async def close(self) -> None:
        """A caller that stops reading should not go on paying for tokens."""
        if self._is_closed or self._relay is None:
            return
        self._is_closed = True
        if self._next_chunk is None and not self._exchange.again:
            return
        try:
            await self._runner.work(self._relay.abandon)
        finally:
            await self._runner.close(self.responses[-1])
