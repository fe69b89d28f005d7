"""Wraps litellm: `completion`, `acompletion`, the module itself, or a `Router`."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import AsyncIterator, Callable
from fnmatch import fnmatchcase
from functools import cache, wraps
from typing import Any

from jevharness.clients.attempts import Attempts, from_thread
from jevharness.clients.relay import Relay
from jevharness.conversation import Json
from jevharness.formats import CHAT
from jevharness.formats.format import plain
from jevharness.harness import Harness
from jevharness.pipeline.verdict import Verdict
from jevharness.runtime.pacing import off_loop

_FUNCTIONS = ("completion", "acompletion")


class _Forwarding:
    """The module or a router, with its two functions wrapped. It shares all its state with the original."""

    def __init__(self, target: Any, harness: Harness) -> None:
        router = None if inspect.ismodule(target) else target
        functions = {name: _wrap_function(getattr(target, name), harness, router) for name in _FUNCTIONS}
        vars(self).update(functions, _jev_original=target)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._jev_original)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_jev_original"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._jev_original, name, value)


def accepts(client: Any) -> bool:
    litellm = sys.modules.get("litellm")
    if litellm is None:
        return False
    if is_wrapped(client) or client is litellm or isinstance(client, litellm.Router):
        return True
    if isinstance(getattr(client, "__self__", None), litellm.Router):
        return client.__name__ in _FUNCTIONS
    return callable(client) and any(inspect.unwrap(client) is inspect.unwrap(getattr(litellm, n)) for n in _FUNCTIONS)


def is_wrapped(client: Any) -> bool:
    return "_jev_original" in getattr(client, "__dict__", ())


def wrap_client(client: Any, harness: Harness) -> Any:
    client = client._jev_original if is_wrapped(client) else client
    if callable(client):
        return _wrap_function(client, harness, getattr(client, "__self__", None))
    return _Forwarding(client, harness)


def _wrap_function(send: Callable[..., Any], harness: Harness, router: Any) -> Callable[..., Any]:
    def read(arguments: tuple[Any, ...], named: Json) -> Json | None:
        # `mock_response` asks for no LLM at all, and further positional arguments differ between the functions.
        return (
            None
            if len(arguments) > 2 or named.get("mock_response")
            else dict(zip(_POSITIONS, arguments, strict=False)) | named
        )

    def completion(*arguments: Any, **named: Any) -> Any:
        if (request := read(arguments, named)) is None:
            return send(*arguments, **named)
        verdict = harness.before_llm(request, "chat", _served_at(request, router))
        if verdict.local:
            return _local(verdict)

        def ask() -> Any:
            for attempt in Attempts(harness, verdict):
                with attempt:
                    return send(**verdict.request)

        if verdict.trial:
            verdict.trial.send = lambda trial: send(**trial)
        response = ask()
        if verdict.exchange is None:
            return _recorded(response, harness, verdict)
        if verdict.streamed:
            events = Relay(harness, verdict, _joined).events(map(plain, response), lambda: map(plain, ask()))
            return _stream_type()(events, response.model)
        responses = [response]
        while _again(harness, verdict, responses[-1]):
            responses.append(ask())
        return _shown(verdict, responses)

    async def acompletion(*arguments: Any, **named: Any) -> Any:
        if (request := read(arguments, named)) is None:
            return await send(*arguments, **named)
        verdict = await harness.abefore_llm(request, "chat", _served_at(request, router))
        if verdict.local:
            return _local(verdict)

        async def ask() -> Any:
            for attempt in Attempts(harness, verdict):
                with attempt:
                    return await send(**verdict.request)

        async def stream() -> AsyncIterator[Json]:
            return (plain(chunk) async for chunk in await ask())

        if verdict.trial:
            verdict.trial.send = from_thread(lambda trial: send(**trial))
        if verdict.exchange is None:
            return _recorded(await ask(), harness, verdict)
        if verdict.streamed:
            return _stream_type()(
                Relay(harness, verdict, _joined).aevents(await stream(), stream), request.get("model")
            )
        responses = [await ask()]
        while await off_loop(_again, harness, verdict, responses[-1]):
            responses.append(await ask())
        return _shown(verdict, responses)

    wrapped = wraps(send)(acompletion if inspect.iscoroutinefunction(send) else completion)
    wrapped._jev_original = send  # type: ignore[attr-defined]
    return wrapped


_POSITIONS = ("model", "messages")


def _served_at(request: Json, router: Any) -> str:
    """A router's model name is an alias, and the rules of every deployment behind it apply."""
    alias = str(request.get("model"))
    # Newer routers warn about `model_list`.
    known = router.registry().all() if hasattr(router, "registry") else getattr(router, "model_list", ())
    deployments = [each for each in known if fnmatchcase(alias, each["model_name"])]
    places = [request, *(deployment["litellm_params"] for deployment in deployments)]
    keys = ("model", "custom_llm_provider", "api_base", "base_url")
    return " ".join(str(place[key]) for place in places for key in keys if place.get(key))


def _local(verdict: Verdict) -> Any:
    """Built without calling litellm, whose callbacks and rate limits would count it as an LLM call."""
    litellm = sys.modules["litellm"]
    if verdict.streamed:
        return _stream_type()(iter(verdict.events), verdict.request.get("model"))
    response = litellm.ModelResponse(**verdict.reply or {})
    response._hidden_params["response_cost"] = 0.0
    return response


def _again(harness: Harness, verdict: Verdict, response: Any) -> bool:
    harness.after_llm(verdict, response)
    return verdict.again


def _shown(verdict: Verdict, responses: list[Any]) -> Any:
    """The reply to a narrowed request, at the cost of all its turns."""
    if verdict.reply is None:
        return responses[-1]
    shown = sys.modules["litellm"].ModelResponse(**verdict.reply)
    cost = sum(response._hidden_params.get("response_cost") or 0 for response in responses)
    shown._hidden_params = responses[-1]._hidden_params | {"response_cost": cost}
    return shown


def _joined(events: list[Json]) -> Any:
    """litellm streams thinking blocks in pieces that only it knows how to join."""
    litellm = sys.modules["litellm"]
    whole = CHAT.collect(events)
    if whole and "thinking_blocks" in (message := whole["choices"][0]["message"]):
        built = litellm.stream_chunk_builder([litellm.ModelResponseStream(**event) for event in events])
        message["thinking_blocks"] = built.choices[0].message.thinking_blocks
    return whole or []


@cache
def _stream_type() -> type:
    litellm = sys.modules["litellm"]

    class Stream(litellm.CustomStreamWrapper):  # type: ignore[misc,name-defined]
        """Events of ours, from a plain or an async iterator, as litellm's chunks."""

        def __init__(self, events: Any, model: str) -> None:
            self.completion_stream, self.model = events, model
            self.chunks: list[Any] = []
            self._hidden_params: Json = {}

        def _chunk(self, event: Json) -> Any:
            self.chunks.append(litellm.ModelResponseStream(**event))
            return self.chunks[-1]

        def __next__(self) -> Any:
            return self._chunk(next(self.completion_stream))

        async def __anext__(self) -> Any:
            if hasattr(self.completion_stream, "__anext__"):
                return self._chunk(await anext(self.completion_stream))
            for event in self.completion_stream:
                return self._chunk(event)
            raise StopAsyncIteration

        async def aclose(self) -> None:
            events, self.completion_stream = self.completion_stream, iter(())
            if hasattr(events, "aclose"):
                await events.aclose()

    return Stream


def _recorded(response: Any, harness: Harness, verdict: Verdict) -> Any:
    if not verdict.streamed:
        harness.after_llm(verdict, response)
        return response
    chunks: list[Any] = []
    response.__class__ = _recording_type(response.__class__)
    response._jev_chunks = chunks
    # Runs at the end of the stream, or when the caller drops it early.
    response._jev_finish = weakref.finalize(response, harness.after_llm, verdict, chunks)
    return response


@cache
def _recording_type(kind: Any) -> type:
    def __next__(self: Any) -> Any:
        try:
            self._jev_chunks.append(kind.__next__(self))
        except BaseException:
            self._jev_finish()
            raise
        return self._jev_chunks[-1]

    async def __anext__(self: Any) -> Any:
        try:
            self._jev_chunks.append(await kind.__anext__(self))
        except BaseException:
            await off_loop(self._jev_finish)
            raise
        return self._jev_chunks[-1]

    return type(kind.__name__, (kind,), {"__next__": __next__, "__anext__": __anext__})
