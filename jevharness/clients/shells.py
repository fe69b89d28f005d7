"""The `request()` of a wrapped OpenAI or Anthropic client, which every way of calling one goes through.

A local reply is built as an HTTP response and parsed by the SDK, so the caller gets the SDK's own types.
"""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

import orjson

from jevharness.clients import bedrock
from jevharness.clients.attempts import Attempts, from_thread, in_flight
from jevharness.clients.relay import Relay
from jevharness.clients.tap import tap
from jevharness.conversation import Json
from jevharness.formats import FormatName, format_at
from jevharness.harness import Harness
from jevharness.pipeline.verdict import Verdict
from jevharness.runtime.pacing import off_loop

_RAW_HEADER = "X-Stainless-Raw-Response"
_FRAMING = ("content-length", "content-encoding", "transfer-encoding")
_ABSENT = ("Omit", "NotGiven")
_UNCONVERTED = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


@dataclass
class _Call:
    """One call of `request()`."""

    verdict: Verdict
    cast_to: Any
    options: Any
    streaming: Json
    upstream: Any = None

    def with_body(self, request: Mapping[str, Any]) -> Any:
        options = copy.copy(self.options)
        # Bedrock and Vertex clients take fields out of the body that they are given.
        options.json_data, options.extra_json = dict(request), None
        return options

    def whole(self) -> bytes:
        return json.dumps(self.verdict.reply).encode() if self.verdict.reply else bytes(self.upstream.content)

    def close_with(self, response: Any) -> None:
        response.stream.close = lambda: self.upstream.close()
        response.stream.aclose = lambda: self.upstream.aclose()


class Wrapped:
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
        body = self._prepare(body, location="body") if self._prepare and not _is_plain(body) else body
        return body, format.name, f"{self.base_url} {self._unwrapped.__name__}"

    @property
    def _jev_http(self) -> Any:
        """The SDKs are moving from httpx to httpx2, and a client may hold either."""
        return sys.modules[next(filter(None, map(_http_package, type(self._client).__mro__)))]

    def _jev_reply(self, call: _Call, content: Any, upstream: Any = None) -> Any:
        """Have the SDK turn a body of ours into what the caller asked for."""
        http, options = self._jev_http, copy.copy(call.options)
        cast_to = self._maybe_override_cast_to(call.cast_to, options)
        given = options.headers if isinstance(options.headers, Mapping) else {}
        headers = (
            {k: v for k, v in upstream.headers.items() if k not in _FRAMING} if upstream else {"x-jevharness": "local"}
        )
        headers["content-type"] = "application/json" if not call.verdict.streamed else "text/event-stream"
        request = http.Request("POST", self.base_url, headers={k: v for k, v in given.items() if isinstance(v, str)})
        response = http.Response(200, headers=headers, content=content, request=request)
        response.elapsed = timedelta(0)
        if not isinstance(content, bytes):
            # Closing a response does not close the generator that feeds it, nor the upstream behind that.
            call.close_with(response)
        arguments = {"stream": False, "stream_cls": None} | call.streaming
        return self._unwrapped._process_response(self, cast_to=cast_to, options=options, response=response, **arguments)

    def _jev_local(self, call: _Call) -> Any:
        verdict = call.verdict
        framed = verdict.streamed and bedrock.is_framed(self)
        return self._jev_reply(call, b"".join(map(bedrock.frame, verdict.events)) if framed else verdict.encode()[1])

    def _jev_encoding(self, verdict: Verdict) -> tuple[Callable[[Json], bytes], bytes]:
        """How one event is written, and what ends a stream."""
        return (
            (bedrock.frame, b"")
            if bedrock.is_framed(self)
            else (verdict.format.encode_event, verdict.format.stream_end)
        )

    def _jev_send(self, call: _Call) -> Any:
        """With hidden turns, the caller may not see the reply as it is."""
        if call.verdict.exchange:
            return self._jev_send_bare(call, call.verdict.request)
        return self._unwrapped.request(self, call.cast_to, call.with_body(call.verdict.request), **call.streaming)

    def _jev_send_bare(self, call: _Call, request: Mapping[str, Any]) -> Any:
        """Gives the HTTP response itself."""
        options = call.with_body(request)
        self._maybe_override_cast_to(call.cast_to, options)
        if isinstance(options.headers, Mapping):
            options.headers = {name: value for name, value in options.headers.items() if name != _RAW_HEADER}
        return self._unwrapped.request(self, self._jev_http.Response, options, stream=request.get("stream") is True)

    def _jev_again(self, call: _Call) -> bool:
        self._harness.after_llm(call.verdict, call.upstream.content)
        return call.verdict.again

    def _jev_record(self, verdict: Verdict, body: bytes) -> None:
        framed = verdict.streamed and bedrock.is_framed(self)
        self._harness.after_llm(verdict, bedrock.events(self, body) if framed else body)

    def _process_response(self, **arguments: Any) -> Any:
        if (
            (verdict := in_flight.get())
            and arguments["cast_to"] is not self._jev_http.Response
            and arguments["response"].is_success
        ):
            tap(arguments["response"], partial(self._jev_record, verdict))
        return self._unwrapped._process_response(self, **arguments)


def _is_plain(body: Json) -> bool:
    """Twenty times as fast as the client's own walk, and it reads no generator."""
    try:
        orjson.dumps(body, option=_UNCONVERTED)
    except TypeError:
        return False
    return True


def _http_package(kind: type) -> str | None:
    package = kind.__module__.partition(".")[0]
    return package if package in ("httpx", "httpx2") else None


class Sync(Wrapped):
    def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        if (asked := self._jev_read(options)) is None:
            return self._unwrapped.request(self, cast_to, options, **streaming)
        verdict = self._harness.before_llm(*asked)
        call = _Call(verdict, cast_to, options, streaming)
        if verdict.local:
            return self._jev_local(call)
        if verdict.trial:
            verdict.trial.send = lambda request: self._jev_send_bare(call, request).content
        response = self._jev_attempt(call)
        if verdict.exchange is None:
            return response
        if verdict.streamed:
            return self._jev_reply(call, self._jev_relay(call), response)
        while self._jev_again(call):
            self._jev_attempt(call)
        return self._jev_reply(call, call.whole(), call.upstream)

    def _jev_attempt(self, call: _Call) -> Any:
        for attempt in Attempts(self._harness, call.verdict):
            with attempt:
                call.upstream = self._jev_send(call)
                return call.upstream

    def _jev_relay(self, call: _Call) -> Iterator[bytes]:
        def events(response: Any) -> Iterator[Json]:
            decoded = self._make_sse_decoder().iter_bytes(response.iter_bytes())
            return (event.json() for event in decoded if event.data.startswith("{"))

        encode, end = self._jev_encoding(call.verdict)
        relay = Relay(self._harness, call.verdict)
        yield from map(encode, relay.events(events(call.upstream), lambda: events(self._jev_attempt(call))))
        yield end


class Async(Wrapped):
    async def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        if (asked := self._jev_read(options)) is None:
            return await self._unwrapped.request(self, cast_to, options, **streaming)
        verdict = await self._harness.abefore_llm(*asked)
        call = _Call(verdict, cast_to, options, streaming)
        if verdict.local:
            return await self._jev_local(call)
        if verdict.trial:
            send = from_thread(partial(self._jev_send_bare, call))
            verdict.trial.send = lambda request: send(request).content
        response = await self._jev_attempt(call)
        if verdict.exchange is None:
            return response
        if verdict.streamed:
            return await self._jev_reply(call, self._jev_relay(call), response)
        while await off_loop(self._jev_again, call):
            await self._jev_attempt(call)
        return await self._jev_reply(call, call.whole(), call.upstream)

    async def _jev_attempt(self, call: _Call) -> Any:
        for attempt in Attempts(self._harness, call.verdict):
            with attempt:
                call.upstream = await self._jev_send(call)
                return call.upstream

    async def _jev_relay(self, call: _Call) -> AsyncIterator[bytes]:
        def events(response: Any) -> AsyncIterator[Json]:
            decoded = self._make_sse_decoder().aiter_bytes(response.aiter_bytes())
            return (event.json() async for event in decoded if event.data.startswith("{"))

        async def send() -> AsyncIterator[Json]:
            return events(await self._jev_attempt(call))

        encode, end = self._jev_encoding(call.verdict)
        async for event in Relay(self._harness, call.verdict).aevents(events(call.upstream), send):
            yield encode(event)
        yield end
