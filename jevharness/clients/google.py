"""Wraps google-genai's Client. Its `models`, and so its chats and automatic function calling, get our API client."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from jevharness.clients.sdk import require_hooks
from jevharness.conversation import Json
from jevharness.formats import GEMINI, format_at, takes_history
from jevharness.formats.streams import object_in, to_json
from jevharness.harness import Harness
from jevharness.pipeline.framing import ObjectFraming
from jevharness.pipeline.loop import ASYNC, BLOCKING, ExchangeLoop, Runner, Transport, blocking
from jevharness.pipeline.verdict import LOCAL_HEADERS

_HOOKS = ("request", "request_streamed", "async_request", "async_request_streamed")
_UNCOVERED = {"interactions": "The Interactions API", "live": "The Live API", "batches": "The Batch API"}


def accepts(client: Any) -> bool:
    module = sys.modules.get("google.genai.client")
    return module is not None and isinstance(client, module.Client | module.AsyncClient)


def harness_of(client: Any) -> Harness | None:
    api = client.models._api_client
    return api.harness if isinstance(api, WrappedAPI) else None


def wrap_client(client: Any, harness: Harness) -> Any:
    api = getattr(client, "_api_client", None)
    require_hooks("google-genai", api, _HOOKS)
    # A tracer's patches are bound to the client that it was given, and a copy would lose them.
    resources = (client.models, getattr(client, "aio", client).models)
    is_patched = any(name.startswith("generate_content") for models in resources for name in vars(models))
    return _wrapped(client, WrappedAPI(api, harness), in_place=is_patched)


def _wrapped(client: Any, api: WrappedAPI, in_place: bool) -> Any:
    kind = getattr(client, "_unwrapped", type(client))
    members: Json = {name: _noting(kind, name, api.harness) for name in _UNCOVERED if hasattr(kind, name)}
    members["_unwrapped"] = kind
    if not in_place:
        original = client
        client = copy.copy(original)
        client._original = original
        client._models = copy.copy(original.models)
    if hasattr(client, "_original"):
        # A client closes its connections when it is collected, and a copy shares those of the original.
        members["__del__"] = lambda self: None
    client.__class__ = type(kind.__name__, (kind,), members)
    client.models._api_client = api
    if hasattr(client, "aio"):
        client._aio = _wrapped(client.aio, api, in_place)
    return client


def _noting(kind: type, name: str, harness: Harness) -> property:
    def resource(client: Any) -> Any:
        harness.note_uncovered(_UNCOVERED[name])
        return getattr(kind, name).__get__(client)

    return property(resource)


class WrappedAPI:
    """Stands for the SDK's BaseApiClient, and shares all its state."""

    def __init__(self, original: Any, harness: Harness) -> None:
        self.original = original
        self.harness = harness

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)

    def request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        return blocking(GoogleCall(self, BLOCKING, http_method, path, http_options).answer(request_dict, False))

    def request_streamed(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        return blocking(GoogleCall(self, BLOCKING, http_method, path, http_options).answer(request_dict, True))

    async def async_request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        return await GoogleCall(self, ASYNC, http_method, path, http_options).answer(request_dict, False)

    async def async_request_streamed(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        return await GoogleCall(self, ASYNC, http_method, path, http_options).answer(request_dict, True)


@dataclass(frozen=True)
class GoogleCall:
    """One request of the SDK's. Its methods are written once for both kinds of client."""

    api: WrappedAPI
    runner: Runner
    method: str
    path: str
    options: Any

    async def answer(self, body: Json, is_streamed: bool) -> Any:
        if format_at(self.path) is GEMINI and (request := GEMINI.from_http(self.path, self._as_sent(body))):
            return await self._complete(request)
        if takes_history(self.path) and "contents" in body:
            body = dict(await self.runner.work(self.api.harness.translate, body))
        return await self.runner.result(self._forward(self.path, body, is_streamed))

    async def _complete(self, request: Json) -> Any:
        verdict = await self.runner.work(self.api.harness.before_llm, request, GEMINI.name, self._served_at())
        exchange = verdict.exchange
        if exchange is None:
            local = _response(LOCAL_HEADERS, verdict.reply or {})
            return self.runner.each([local]) if verdict.streamed else local
        loop = ExchangeLoop(exchange, Transport(self._send, body=_body_in), self.runner)
        await loop.send()
        if verdict.streamed:
            return loop.stream(ObjectFraming(_body_in, partial(_response, {})))
        last = await loop.finish()
        return _response(last.headers, exchange.reply or {}) if exchange.is_edited else last

    def _setting(self, name: str) -> Any:
        """The request's own, or else the client's."""
        return getattr(self.options, name, None) or getattr(self.api._http_options, name, None)

    def _as_sent(self, given: Json) -> Json:
        """The SDK drops its notes to itself and merges `extra_body` only after this point."""
        body = {name: value for name, value in given.items() if not name.startswith("_")}
        if extra := self._setting("extra_body"):
            sys.modules["google.genai._common"].recursive_dict_update(body, extra)
        return body

    def _served_at(self) -> str:
        return f"{self._setting('base_url')} {'vertex_ai' if self.api.vertexai else ''}"

    def _send(self, request: Mapping[str, Any]) -> Any:
        path, body = GEMINI.to_http(self.path, request)
        return self._forward(path, dict(body), request.get("stream") is True)

    def _forward(self, path: str, body: Json, is_streamed: bool) -> Any:
        original = self.api.original
        arguments = (self.method, path, body, self.options)
        if self.runner is BLOCKING:
            return _begun(original.request_streamed(*arguments)) if is_streamed else original.request(*arguments)
        return original.async_request_streamed(*arguments) if is_streamed else original.async_request(*arguments)


def _begun(chunks: Any) -> Iterator[Any]:
    """The SDK sends a request only when its first chunk is read, and a rejection has to be met before that."""
    first = list(islice(chunks, 1))

    def all_chunks() -> Iterator[Any]:
        with closing(chunks):
            yield from first
            yield from chunks

    return all_chunks()


def _body_in(response: Any) -> Json:
    return object_in(response.body or "") or {}


def _response(headers: Mapping[str, str], body: Json) -> Any:
    return sys.modules["google.genai.types"].HttpResponse(headers=dict(headers), body=to_json(body).decode())
