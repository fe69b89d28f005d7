"""Wraps OpenAI's and Anthropic's clients by overriding `request()`, which every way of calling them goes through.

A local reply is built as an HTTP response and parsed by the SDK, so the caller gets the SDK's own types.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, TypeVar

from jevharness.clients import bedrock
from jevharness.clients.attempts import Attempts, in_flight
from jevharness.clients.tap import tap
from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.harness import Harness
from jevharness.verdict import Verdict
from jevharness.wire import FormatName, format_at

Client = TypeVar("Client")

_HOOKS = ("request", "_process_response", "_maybe_override_cast_to", "_make_sse_decoder", "copy")
_RESOURCES = ("chat.completions", "responses", "messages", "beta.messages")
_ABSENT = ("Omit", "NotGiven")


class _Wrapped:
    _harness: ClassVar[Harness]
    _unwrapped: ClassVar[Any]
    _prepare: ClassVar[Any]
    _client: Any
    _make_sse_decoder: Any
    _maybe_override_cast_to: Any
    base_url: Any

    def _jev_read(self, options: Any) -> tuple[Json, FormatName, str] | None:
        format = format_at(options.url) if options.method.lower() == "post" else None
        if format is None or not isinstance(options.json_data, Mapping):
            return None
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if type(value).__name__ not in _ABSENT}
        # Newer Anthropic clients pass on the caller's own objects and generators, which can be read only once.
        body = self._prepare(body, location="body") if self._prepare else body
        return body, format.name, f"{self.base_url} {self._unwrapped.__name__}"

    def _jev_local(self, verdict: Verdict, cast_to: Any, options: Any, streaming: Json) -> Json:
        """The arguments with which the SDK turns a response into what the caller asked for."""
        cast_to = self._maybe_override_cast_to(cast_to, options)
        # The SDKs are moving from httpx to httpx2, and a client may hold either.
        http = sys.modules[next(filter(None, map(_http_package, type(self._client).__mro__)))]
        given = options.headers if isinstance(options.headers, Mapping) else {}
        content_type, content = verdict.encode()
        if verdict.streamed and bedrock.is_framed(self):
            content = bedrock.frames(verdict.events)
        response = http.Response(
            200,
            headers={"content-type": content_type, "x-jevharness": "local"},
            content=content,
            request=http.Request("POST", self.base_url, headers={k: v for k, v in given.items() if isinstance(v, str)}),
        )
        response.elapsed = timedelta(0)
        arguments = {"cast_to": cast_to, "options": options, "response": response, "stream": False, "stream_cls": None}
        return arguments | streaming

    def _jev_record(self, verdict: Verdict, body: bytes) -> None:
        framed = verdict.streamed and bedrock.is_framed(self)
        self._harness.after_llm(verdict, bedrock.events(self, body) if framed else body)

    def _process_response(self, **arguments: Any) -> Any:
        if (verdict := in_flight.get()) and arguments["response"].is_success:
            tap(arguments["response"], partial(self._jev_record, verdict))
        return self._unwrapped._process_response(self, **arguments)


def _http_package(kind: type) -> str | None:
    package = kind.__module__.partition(".")[0]
    return package if package in ("httpx", "httpx2") else None


def _with_body(options: Any, request: Mapping[str, Any]) -> Any:
    options = copy.copy(options)
    # Bedrock and Vertex clients take fields out of the body that they are given.
    options.json_data, options.extra_json = dict(request), None
    return options


class _Sync(_Wrapped):
    def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        send = partial(self._unwrapped.request, self, cast_to, **streaming)
        if (asked := self._jev_read(options)) is None:
            return send(options)
        verdict = self._harness.before_llm(*asked)
        if verdict.local:
            return self._process_response(**self._jev_local(verdict, cast_to, options, streaming))
        for attempt in Attempts(self._harness, verdict):
            with attempt:
                return send(_with_body(options, verdict.request))


class _Async(_Wrapped):
    async def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        send = partial(self._unwrapped.request, self, cast_to, **streaming)
        if (asked := self._jev_read(options)) is None:
            return await send(options)
        verdict = await self._harness.abefore_llm(*asked)
        if verdict.local:
            return await self._process_response(**self._jev_local(verdict, cast_to, options, streaming))
        for attempt in Attempts(self._harness, verdict):
            with attempt:
                return await send(_with_body(options, verdict.request))


def _resources(client: Any) -> list[Any]:
    found = []
    for path in _RESOURCES:
        resource = client
        for name in path.split("."):
            resource = getattr(resource, name, None)
        if hasattr(resource, "_client"):
            found.append(resource)
    return found


def _package(kind: type) -> str | None:
    bases = (base.__module__.partition(".")[0] for base in kind.__mro__ if base.__name__ == "BaseClient")
    return next((package for package in bases if package in ("openai", "anthropic")), None)


def client_inside(client: Any) -> Any:
    """The SDK client that this object is, or that it forwards to, as tracing wrappers do."""
    return next((each._client for each in _resources(client) if _package(type(each._client))), None)


def accepts(client: Any) -> bool:
    return client_inside(client) is not None


def is_wrapped(client: Any) -> bool:
    return isinstance(client_inside(client), _Wrapped)


def wrap_client(client: Client, harness: Harness) -> Client:
    inner = client_inside(client)
    kind = inner._unwrapped if isinstance(inner, _Wrapped) else type(inner)
    if missing := [hook for hook in _HOOKS if not callable(getattr(kind, hook, None))]:
        raise JevharnessError(
            f"This version of {_package(kind)} lacks {', '.join(missing)}, which jevharness relies on. "
            "Upgrade jevharness, or use `jevharness serve`."
        )
    # A tracer's patches are bound to the client that it was given, and a copy would lose them.
    patched = any(not {"create", "parse", "stream"}.isdisjoint(vars(each)) for each in _resources(inner))
    if id(client) == id(inner) and not patched:
        client = inner = inner.copy()
    shell = _Async if inspect.iscoroutinefunction(kind.request) else _Sync
    prepare = getattr(sys.modules[f"{_package(kind)}._utils"], "prepare_request_data", None)
    members = {
        "request": shell.request,
        "_process_response": shell._process_response,
        "_prepare": prepare and staticmethod(prepare),
        "_harness": harness,
        "_unwrapped": kind,
    }
    # Python changes an object's class only to one whose first base has the same layout.
    inner.__class__ = type(kind.__name__, (kind, shell), members)
    return client
