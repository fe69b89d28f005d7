"""Wraps litellm: `completion`, `responses`, their asynchronous forms, the module itself, or a `Router`."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, wraps
from importlib import import_module
from typing import Any

from jevharness.clients.litellm_replies import COMPLETION, RESPONSES, Interface, recorded
from jevharness.conversation import Json
from jevharness.formats import FORMATS
from jevharness.harness import Harness
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import ObjectFraming
from jevharness.pipeline.loop import ASYNC, BLOCKING, ExchangeLoop, Runner, Transport, blocking
from jevharness.pipeline.verdict import Verdict

_UNCOVERED = re.compile(
    r"""a?(?: text_completion | batch_completion\w* | (?:completion|responses)_with_\w+ | anthropic(?:_messages)?
            | generate_content(?:_stream)? | interactions | create_interaction | create_batch
            | schedule_acompletion )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class LitellmCall:
    """One call of a wrapped function. Its methods are written once for both kinds."""

    send: Callable[..., Any]
    harness: Harness
    router: Any
    runner: Runner
    arguments: tuple[Any, ...]
    named: Json

    async def completion(self) -> Any:
        return await self._complete(COMPLETION)

    async def responses(self) -> Any:
        return await self._complete(RESPONSES)

    async def compact_responses(self) -> Any:
        given = self._by_name(RESPONSES.positions)
        if given is None:
            return await self._passed_on()
        return await self.runner.result(self.send(**await self.runner.work(self.harness.translate, given)))

    async def get_responses(self) -> Any:
        body = await self._local_response(delete=False)
        if body is None:
            return await self._passed_on()
        if self.named.get("stream"):
            return RESPONSES.stream(map(RESPONSES.chunk, FORMATS["responses"].events({}, body)), body["model"], {})
        return RESPONSES.reply(body)

    async def delete_responses(self) -> Any:
        body = await self._local_response(delete=True)
        if body is None:
            return await self._passed_on()
        return import_module("litellm.types.responses.main").DeleteResponseResult(**body)

    async def _local_response(self, delete: bool) -> Json | None:
        response_id = self.arguments[0] if self.arguments else self.named.get("response_id")
        return await self.runner.work(self.harness.local_response, str(response_id), delete)

    async def _passed_on(self) -> Any:
        return await self.runner.result(self.send(*self.arguments, **self.named))

    def _by_name(self, positions: tuple[str, ...]) -> Json | None:
        if len(self.arguments) > len(positions):
            self.harness.note_uncovered(f"litellm with more than {len(positions)} positional arguments")
            return None
        return dict(zip(positions, self.arguments, strict=False)) | self.named

    async def _complete(self, interface: Interface) -> Any:
        given = self._by_name(interface.positions)
        # `mock_response` asks for no LLM at all.
        if given is None or given.get("mock_response"):
            return await self._passed_on()
        settings = {name: given[name] for name in given.keys() & _client_settings()}
        request = {name: value for name, value in given.items() if name not in settings}
        served_at = _served_at(given, self.router)
        verdict = await self.runner.work(self.harness.before_llm, request, interface.format, served_at)
        if verdict.exchange is None:
            return _local(verdict, interface)
        transport = Transport(lambda edited: self.send(**edited, **settings))
        loop = ExchangeLoop(verdict.exchange, transport, self.runner)
        response = await loop.send()
        if not verdict.streamed:
            await loop.finish()
            return _shown(verdict.exchange, loop.responses, interface)
        if not verdict.exchange.hidden_turns:
            return recorded(response, verdict.exchange, interface)
        chunks = loop.stream(ObjectFraming(interface.read, interface.chunk))
        return interface.stream(chunks, response.model, getattr(response, "_hidden_params", {}))


Answer = Callable[[LitellmCall], Coroutine[Any, Any, Any]]
_ANSWERS: dict[str, Answer] = {
    prefix + name: getattr(LitellmCall, name)
    for name in ("completion", "responses", "compact_responses", "get_responses", "delete_responses")
    for prefix in ("", "a")
}


class _Forwarding:
    """The module or a router, with its functions wrapped. It shares all its state with the original."""

    def __init__(self, target: Any, harness: Harness) -> None:
        router = None if inspect.ismodule(target) else target
        names = [name for name in _ANSWERS if callable(getattr(target, name, None))]
        functions = {name: _wrap_function(getattr(target, name), name, harness, router) for name in names}
        vars(self).update(functions, _jev_original=target, _jev_harness=harness)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._jev_original)

    def __getattr__(self, name: str) -> Any:
        found = getattr(vars(self)["_jev_original"], name)
        if _UNCOVERED.fullmatch(name):
            self._jev_harness.note_uncovered(f"litellm's {name}")
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._jev_original, name, value)


def accepts(client: Any) -> bool:
    litellm = sys.modules.get("litellm")
    if litellm is None:
        return False
    return is_wrapped(client) or client is litellm or isinstance(client, litellm.Router) or bool(_name_of(client))


def _name_of(function: Any) -> str | None:
    """None unless it is one of the module's or a router's functions that we wrap."""
    litellm = sys.modules["litellm"]
    if not callable(function):
        return None
    if isinstance(getattr(function, "__self__", None), litellm.Router):
        return function.__name__ if function.__name__ in _ANSWERS else None
    bare = inspect.unwrap(function)
    return next((name for name in _ANSWERS if bare is inspect.unwrap(getattr(litellm, name))), None)


def is_wrapped(client: Any) -> bool:
    return "_jev_original" in getattr(client, "__dict__", ())


def harness_of(client: Any) -> Harness | None:
    return client._jev_harness if is_wrapped(client) else None


def wrap_client(client: Any, harness: Harness) -> Any:
    original = client._jev_original if is_wrapped(client) else client
    if not callable(original):
        return _Forwarding(original, harness)
    if is_wrapped(client):
        return _wrap_function(original, client._jev_name, harness, client._jev_router)
    return _wrap_function(original, _name_of(original) or "", harness, getattr(original, "__self__", None))


def _wrap_function(send: Callable[..., Any], name: str, harness: Harness, router: Any) -> Callable[..., Any]:
    answer = _ANSWERS[name]

    def call(*arguments: Any, **named: Any) -> Any:
        return blocking(answer(LitellmCall(send, harness, router, BLOCKING, arguments, named)))

    async def acall(*arguments: Any, **named: Any) -> Any:
        return await answer(LitellmCall(send, harness, router, ASYNC, arguments, named))

    wrapped = wraps(send)(acall if inspect.iscoroutinefunction(send) else call)
    vars(wrapped).update(_jev_original=send, _jev_harness=harness, _jev_name=name, _jev_router=router)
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


def _local(verdict: Verdict, interface: Interface) -> Any:
    """Built without calling litellm, whose callbacks and rate limits would count it as an LLM call."""
    if verdict.streamed:
        return interface.stream(map(interface.chunk, verdict.events), verdict.request.get("model"), {})
    response = interface.reply(verdict.reply or {})
    response._hidden_params["response_cost"] = 0.0
    return response


def _shown(exchange: LLMExchange, responses: list[Any], interface: Interface) -> Any:
    """After hidden turns, the reply is at the cost of them all."""
    if not exchange.is_edited:
        return responses[-1]
    shown = interface.reply(exchange.reply or {})
    cost = sum(response._hidden_params.get("response_cost") or 0 for response in responses)
    shown._hidden_params = responses[-1]._hidden_params | {"response_cost": cost}
    return shown
