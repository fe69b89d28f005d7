"""Wraps the providers' own SDK clients by overriding `request()`, which every way of calling them goes through.

A local reply is built as an HTTP response and parsed by the SDK, so the caller gets the SDK's own types.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, TypeVar

from jevharness.clients.tap import tap
from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.harness import Harness
from jevharness.verdict import Verdict
from jevharness.wire.chat import CHAT
from jevharness.wire.format import Format

Client = TypeVar("Client")

_HOOKS = ("request", "_process_response", "_maybe_override_cast_to", "copy")
_in_flight: ContextVar[Verdict | None] = ContextVar("jevharness_verdict", default=None)


class _Wrapped:
    _harness: ClassVar[Harness]
    _unwrapped: ClassVar[Any]
    _client: Any
    base_url: Any

    def _jev_read(self, options: Any) -> tuple[Json, Format] | None:
        body = options.json_data
        if options.method.lower() != "post" or not isinstance(body, Mapping):
            return None
        if not options.url.partition("?")[0].endswith(CHAT.path):
            return None
        return {**body, **(options.extra_json or {})}, CHAT

    def _jev_local(self, verdict: Verdict, cast_to: Any, options: Any, streaming: Json) -> Json:
        """The arguments with which the SDK turns a response into what the caller asked for."""
        cast_to = self._maybe_override_cast_to(cast_to, options)  # type: ignore[attr-defined]
        # The SDKs are moving from httpx to httpx2, and a client may hold either.
        http = next(sys.modules[kind.__module__.partition(".")[0]] for kind in type(self._client).__mro__[-2::-1])
        given = options.headers if isinstance(options.headers, Mapping) else {}
        headers = {name: value for name, value in given.items() if isinstance(value, str)}
        content_type, content = verdict.encode()
        response = http.Response(
            200,
            headers={"content-type": content_type, "x-jevharness": "local"},
            content=content,
            request=http.Request("POST", self.base_url, headers=headers),
        )
        response.elapsed = timedelta(0)
        return {
            "cast_to": cast_to,
            "options": options,
            "response": response,
            "stream": False,
            "stream_cls": None,
        } | streaming

    def _process_response(self, **arguments: Any) -> Any:
        if verdict := _in_flight.get():
            tap(arguments["response"], partial(self._harness.after_llm, verdict))
        return self._unwrapped._process_response(self, **arguments)


class _Sync(_Wrapped):
    def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        send = partial(self._unwrapped.request, self)
        if (asked := self._jev_read(options)) is None:
            return send(cast_to, options, **streaming)
        verdict = self._harness.before_llm(*asked)
        if verdict.local:
            return self._process_response(**self._jev_local(verdict, cast_to, options, streaming))
        with _Sending(self._harness, verdict):
            return send(cast_to, options, **streaming)


class _Async(_Wrapped):
    async def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        send = partial(self._unwrapped.request, self)
        if (asked := self._jev_read(options)) is None:
            return await send(cast_to, options, **streaming)
        verdict = await self._harness.abefore_llm(*asked)
        if verdict.local:
            return await self._process_response(**self._jev_local(verdict, cast_to, options, streaming))
        with _Sending(self._harness, verdict):
            return await send(cast_to, options, **streaming)


class _Sending:
    def __init__(self, harness: Harness, verdict: Verdict) -> None:
        self._harness, self._verdict = harness, verdict

    def __enter__(self) -> None:
        self._token = _in_flight.set(self._verdict)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _in_flight.reset(self._token)
        if error is not None:
            self._harness.after_llm(self._verdict, error)


def client_inside(client: Any) -> Any:
    """The SDK client that this object is, or that it forwards to, as tracing wrappers do."""
    openai = sys.modules.get("openai")
    inner = getattr(getattr(getattr(client, "chat", None), "completions", None), "_client", None)
    return inner if openai and isinstance(inner, openai.OpenAI | openai.AsyncOpenAI) else None


def is_wrapped(client: Any) -> bool:
    return isinstance(client, _Wrapped)


def wrap_client(client: Client, inner: Any, harness: Harness) -> Client:
    kind = inner._unwrapped if is_wrapped(inner) else type(inner)
    if missing := [hook for hook in _HOOKS if not hasattr(kind, hook)]:
        raise JevharnessError(
            f"This version of {kind.__module__.partition('.')[0]} lacks {', '.join(missing)}, which jevharness "
            "relies on. Upgrade jevharness, or use Harness.before_llm."
        )
    # A tracer's patches are bound to the client that it was given, and a copy would lose them.
    if id(client) == id(inner) and not _is_patched(inner):
        client = inner = inner.copy()
    shell = _Async if inspect.iscoroutinefunction(kind.request) else _Sync
    overrides = {"request": shell.request, "_process_response": shell._process_response}
    # Python changes an object's class only to one whose first base has the same layout.
    inner.__class__ = type(kind.__name__, (kind, shell), overrides | {"_harness": harness, "_unwrapped": kind})
    return client


def _is_patched(client: Any) -> bool:
    return not {"create", "parse", "stream"}.isdisjoint(vars(client.chat.completions))
