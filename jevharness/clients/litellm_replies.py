"""litellm's own kinds of reply and stream, for each of its two interfaces."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from jevharness.conversation import Json
from jevharness.formats import FormatName
from jevharness.formats.format import plain
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.loop import ASYNC
from jevharness.runtime.pacing import off_loop


class Interface(NamedTuple):
    format: FormatName
    positions: tuple[str, ...]
    """The first arguments. Later ones differ between the functions."""
    read: Callable[[Any], Json]
    """A reply or a chunk."""
    reply: Callable[[Json], Any]
    chunk: Callable[[Json], Any]
    stream_base: Callable[[], type]

    def stream(self, source: Any, model: object, hidden_params: Mapping[str, Any]) -> Any:
        return _stream_type(self.stream_base())(source, model, hidden_params)


def _litellm() -> Any:
    return sys.modules["litellm"]


def _as_json(value: Any) -> Json:
    """The type of an event is an enum's member."""
    if hasattr(value, "model_dump"):
        return dict(value.model_dump(mode="json", exclude_none=True, warnings=False))
    return plain(value)


def _responses_event(event: Json) -> Any:
    return _litellm().OpenAIResponsesAPIConfig().transform_streaming_response("", event, None)


COMPLETION = Interface(
    format="chat",
    positions=("model", "messages"),
    read=plain,
    reply=lambda body: _litellm().ModelResponse(**body),
    chunk=lambda event: _litellm().ModelResponseStream(**event),
    stream_base=lambda: _litellm().CustomStreamWrapper,
)
RESPONSES = Interface(
    format="responses",
    positions=("input", "model"),
    read=_as_json,
    reply=lambda body: _litellm().ResponsesAPIResponse(**body),
    chunk=_responses_event,
    stream_base=lambda: import_module("litellm.responses.streaming_iterator").BaseResponsesAPIStreamingIterator,
)


@cache
def _stream_type(base: type) -> type:
    class Stream(base):  # type: ignore[misc]
        """Chunks from a plain or an async iterator, as litellm's own kind of stream."""

        def __init__(self, source: Any, model: object, hidden_params: Mapping[str, Any]) -> None:
            self.completion_stream = source
            self.model = model
            self.chunks: list[Any] = []
            self.completed_response: Any = None
            self._hidden_params = dict(hidden_params)

        def __iter__(self) -> Any:
            return self

        def __aiter__(self) -> Any:
            return self

        def __next__(self) -> Any:
            return self._kept(next(self.completion_stream))

        async def __anext__(self) -> Any:
            if hasattr(self.completion_stream, "__anext__"):
                return self._kept(await anext(self.completion_stream))
            try:
                return self.__next__()
            except StopIteration:
                raise StopAsyncIteration from None

        def _kept(self, chunk: Any) -> Any:
            self.chunks.append(chunk)
            if _completes_a_response(chunk):
                self.completed_response = chunk
            return chunk

        def close(self) -> None:
            if hasattr(self.completion_stream, "close"):
                self.completion_stream.close()

        async def aclose(self) -> None:
            source = self.completion_stream
            self.completion_stream = iter(())
            await ASYNC.close(source)

    return Stream


def _completes_a_response(chunk: Any) -> bool:
    return bool(getattr(chunk, "type", None) == "response.completed")


def recorded(response: Any, exchange: LLMExchange, interface: Interface) -> Any:
    """The caller keeps litellm's own stream, with all that it offers."""
    chunks: list[Any] = []

    def record() -> None:
        events = None
        with exchange.failures.caught("reading of a stream"):
            events = [*map(interface.read, chunks)]
        exchange.take(events)

    response.__class__ = _recording_type(response.__class__)
    response._jev_chunks = chunks
    # Runs at the end of the stream, or when the caller drops it early.
    response._jev_finish = weakref.finalize(response, record)
    return response


@cache
def _recording_type(kind: Any) -> type:
    """A caller may go on from a response as soon as it is complete, so by then it has to be recorded."""

    def __next__(self: Any) -> Any:
        try:
            self._jev_chunks.append(kind.__next__(self))
        except BaseException:
            self._jev_finish()
            raise
        if _completes_a_response(self._jev_chunks[-1]):
            self._jev_finish()
        return self._jev_chunks[-1]

    async def __anext__(self: Any) -> Any:
        try:
            self._jev_chunks.append(await kind.__anext__(self))
        except BaseException:
            await off_loop(self._jev_finish)
            raise
        if _completes_a_response(self._jev_chunks[-1]):
            await off_loop(self._jev_finish)
        return self._jev_chunks[-1]

    return type(kind.__name__, (kind,), {"__next__": __next__, "__anext__": __anext__})
