"""Wraps litellm: `completion`, `acompletion`, the module itself, or a `Router`."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache, wraps
from typing import Any

from jevharness.conversation import Json
from jevharness.formats.format import plain
from jevharness.harness import Harness
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import ObjectFraming
from jevharness.pipeline.loop import ASYNC, BLOCKING, ExchangeLoop, Runner, Transport, blocking
from jevharness.pipeline.verdict import Verdict
from jevharness.runtime.pacing import off_loop

_FUNCTIONS = ("completion", "acompletion")
_POSITIONS = ("model", "messages")


class _Forwarding:
    """The module or a router, with its two functions wrapped. It shares all its state with the original."""

    def __init__(self, target: Any, harness: Harness) -> None:
        router = None if inspect.ismodule(target) else target
        functions = {name: _wrap_function(getattr(target, name), harness, router) for name in _FUNCTIONS}
        vars(self).update(functions, _jev_original=target, _jev_harness=harness)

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


def harness_of(client: Any) -> Harness | None:
    return client._jev_harness if is_wrapped(client) else None


def wrap_client(client: Any, harness: Harness) -> Any:
    client = client._jev_original if is_wrapped(client) else client
    if callable(client):
        return _wrap_function(client, harness, getattr(client, "__self__", None))
    return _Forwarding(client, harness)


def _wrap_function(send: Callable[..., Any], harness: Harness, router: Any) -> Callable[..., Any]:
    async def complete(runner: Runner, arguments: tuple[Any, ...], named: Json) -> Any:
        # `mock_response` asks for no LLM at all, and further positional arguments differ between the functions.
        if len(arguments) > len(_POSITIONS) or named.get("mock_response"):
            return await runner.result(send(*arguments, **named))
        given = dict(zip(_POSITIONS, arguments, strict=False)) | named
        settings = {name: given[name] for name in given.keys() & _client_settings()}
        request = {name: value for name, value in given.items() if name not in settings}
        verdict = await runner.work(harness.before_llm, request, "chat", _served_at(given, router))
        if verdict.exchange is None:
            return _local(verdict)
        loop = ExchangeLoop(verdict.exchange, Transport(lambda edited: send(**edited, **settings)), runner)
        response = await loop.send()
        if not verdict.streamed:
            await loop.finish()
            return _shown(verdict.exchange, loop.responses)
        if verdict.exchange.hidden_turns:
            return _stream_type()(loop.stream(ObjectFraming(plain, _chunk)), response.model, response._hidden_params)
        return _recorded(response, verdict.exchange)

    def completion(*arguments: Any, **named: Any) -> Any:
        return blocking(complete(BLOCKING, arguments, named))

    async def acompletion(*arguments: Any, **named: Any) -> Any:
        return await complete(ASYNC, arguments, named)

    wrapped = wraps(send)(acompletion if inspect.iscoroutinefunction(send) else completion)
    vars(wrapped).update(_jev_original=send, _jev_harness=harness)
    return wrapped


@cache
def _client_settings() -> frozenset[str]:
    """litellm's own keyword arguments, such as keys and timeouts, apart from those that bear on the reply."""
    own = getattr(sys.modules["litellm"].types.utils, "all_litellm_params", ())
    bearing = ("guardrail", "prompt", "mock", "role", "message", "vector_store")
    return frozenset(name for name in own if name != "metadata" and not any(word in name for word in bearing))


def _served_at(request: Json, router: Any) -> str:
    """A router's model name is an alias, and the rules of every deployment behind it apply."""
    alias = str(request.get("model"))
    # Newer routers warn about `model_list`.
    known = router.registry().all() if hasattr(router, "registry") else getattr(router, "model_list", ())
    deployments = [deployment for deployment in known if fnmatchcase(alias, deployment["model_name"])]
    places = [request, *(deployment["litellm_params"] for deployment in deployments)]
    keys = ("model", "custom_llm_provider", "api_base", "base_url")
    return " ".join(str(place[key]) for place in places for key in keys if place.get(key))


def _local(verdict: Verdict) -> Any:
    """Built without calling litellm, whose callbacks and rate limits would count it as an LLM call."""
    litellm = sys.modules["litellm"]
    if verdict.streamed:
        return _stream_type()(map(_chunk, verdict.events), verdict.request.get("model"), {})
    response = litellm.ModelResponse(**verdict.reply or {})
    response._hidden_params["response_cost"] = 0.0
    return response


def _shown(exchange: LLMExchange, responses: list[Any]) -> Any:
    """After hidden turns, the reply is at the cost of them all."""
    if not exchange.is_edited:
        return responses[-1]
    shown = sys.modules["litellm"].ModelResponse(**exchange.reply or {})
    cost = sum(response._hidden_params.get("response_cost") or 0 for response in responses)
    shown._hidden_params = responses[-1]._hidden_params | {"response_cost": cost}
    return shown


def _chunk(event: Json) -> Any:
    return sys.modules["litellm"].ModelResponseStream(**event)


@cache
def _stream_type() -> type:
    litellm = sys.modules["litellm"]

    class Stream(litellm.CustomStreamWrapper):  # type: ignore[misc,name-defined]
        """Chunks from a plain or an async iterator, as litellm's own kind of stream."""

        def __init__(self, source: Any, model: str, hidden_params: Mapping[str, Any]) -> None:
            self.completion_stream = source
            self.model = model
            self.chunks: list[Any] = []
            self._hidden_params = dict(hidden_params)

        def __next__(self) -> Any:
            self.chunks.append(next(self.completion_stream))
            return self.chunks[-1]

        async def __anext__(self) -> Any:
            if hasattr(self.completion_stream, "__anext__"):
                self.chunks.append(await anext(self.completion_stream))
                return self.chunks[-1]
            try:
                return self.__next__()
            except StopIteration:
                raise StopAsyncIteration from None

        async def aclose(self) -> None:
            source = self.completion_stream
            self.completion_stream = iter(())
            await ASYNC.close(source)

    return Stream


def _recorded(response: Any, exchange: LLMExchange) -> Any:
    """The caller keeps litellm's own stream, with all that it offers."""
    chunks: list[Any] = []
    response.__class__ = _recording_type(response.__class__)
    response._jev_chunks = chunks
    # Runs at the end of the stream, or when the caller drops it early.
    response._jev_finish = weakref.finalize(response, exchange.take, chunks)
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
