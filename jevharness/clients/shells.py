"""The `request()` of a wrapped OpenAI or Anthropic client, which every way of calling one goes through.

A reply of ours is built as an HTTP response and parsed by the SDK, so the caller gets the SDK's own types.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

import orjson

from jevharness.clients.bedrock import AWSFraming, is_framed
from jevharness.clients.tap import tap
from jevharness.conversation import Json
from jevharness.formats import RESPONSES, Format, format_at, takes_history, uncovered_at
from jevharness.formats.responses import local_response_at
from jevharness.formats.streams import Frame, to_json
from jevharness.harness import Harness
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import Framing, SSEFraming
from jevharness.pipeline.loop import ASYNC, BLOCKING, ExchangeLoop, Runner, Transport, blocking
from jevharness.pipeline.verdict import LOCAL_HEADERS, Verdict

_RAW_HEADER = "X-Stainless-Raw-Response"
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")
_ABSENT = ("Omit", "NotGiven")
_UNCONVERTED = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS

_in_flight: ContextVar[list[Any] | None] = ContextVar("jevharness_responses", default=None)
"""Gets the HTTP response that the SDK is about to parse."""


@dataclass(frozen=True)
class SDKCall:
    """One call of `request()`. Its methods are written once for both kinds of client."""

    client: Wrapped
    runner: Runner
    cast_to: Any
    options: Any
    streaming: Json

    async def answer(self) -> Any:
        method = self.options.method.lower()
        has_body = method == "post" and isinstance(self.options.json_data, Mapping)
        harness = self.client._harness
        if has_body and (format := format_at(self.options.url)):
            return await self._complete(format)
        if has_body and takes_history(self.options.url):
            return await self.runner.result(self._send(await self.runner.work(harness.translate, self._body())))
        response_id = local_response_at(self.options.url) if method in ("get", "delete") else None
        if response_id and (body := await self.runner.work(harness.local_response, response_id, method == "delete")):
            return await self._stored(body)
        if method == "post" and (api := uncovered_at(self.options.url)):
            harness.note_uncovered(api)
        unwrapped = self.client._unwrapped.request(self.client, self.cast_to, self.options, **self.streaming)
        return await self.runner.result(unwrapped)

    async def _complete(self, format: Format) -> Any:
        served_at = f"{self.client.base_url} {self.client._unwrapped.__name__}"
        verdict = await self.runner.work(self.client._harness.before_llm, self._body(), format.name, served_at)
        if verdict.exchange is None:
            return await self._local(verdict)
        if verdict.exchange.hidden_turns:
            return await self._with_hidden_turns(verdict.exchange, verdict.streamed)
        return await self._passed_on(verdict.exchange, verdict.streamed)

    async def _local(self, verdict: Verdict) -> Any:
        if verdict.streamed and is_framed(self.client):
            content = b"".join(AWSFraming().chunks([*map(Frame, verdict.events)]))
            return await self._parsed(self._response(content, "text/event-stream"))
        content_type, content = verdict.encode()
        return await self._parsed(self._response(content, content_type))

    async def _stored(self, body: Json) -> Any:
        if not self.streaming.get("stream"):
            return await self._parsed(self._response(to_json(body), "application/json"))
        events = b"".join(map(RESPONSES.encode_event, RESPONSES.events({}, body)))
        return await self._parsed(self._response(events, "text/event-stream"))

    async def _passed_on(self, exchange: LLMExchange, is_streamed: bool) -> Any:
        """The caller gets what the SDK made of the provider's own response."""
        transport = Transport(self._send, body=_content, send_sample=self._send_bare)
        responses: list[Any] = []
        token = _in_flight.set(responses)
        try:
            parsed = await ExchangeLoop(exchange, transport, self.runner).send()
        finally:
            _in_flight.reset(token)
        framing = self._framing(exchange.format) if is_streamed else SSEFraming(exchange.format)
        if responses and responses[-1].is_closed:
            await self.runner.work(exchange.take, framing.reply_in([responses[-1].content]))
        elif responses:
            tap(responses[-1], lambda chunks: exchange.take(framing.reply_in(chunks)))
        return parsed

    async def _with_hidden_turns(self, exchange: LLMExchange, is_streamed: bool) -> Any:
        loop = ExchangeLoop(exchange, Transport(self._send_bare, body=_content, chunks=self._bytes_of), self.runner)
        upstream = await loop.send()
        if not is_streamed:
            upstream = await loop.finish()
            content = to_json(exchange.reply) if exchange.is_edited else upstream.content
            return await self._parsed(self._response(content, "application/json", upstream))
        response = self._response(loop.stream(self._framing(exchange.format)), "text/event-stream", upstream)
        # Closing a response does not close the generator that feeds it, nor the upstream behind that.
        response.stream.close = lambda: blocking(loop.close())
        response.stream.aclose = loop.close
        return await self._parsed(response)

    def _body(self) -> Json:
        merged = {**self.options.json_data, **(self.options.extra_json or {})}
        body = {key: value for key, value in merged.items() if type(value).__name__ not in _ABSENT}
        # Newer Anthropic clients pass on the caller's own objects and generators, which can be read only once.
        if self.client._prepare and not _is_plain(body):
            return dict(self.client._prepare(body, location="body"))
        return body

    def _options_for(self, request: Mapping[str, Any]) -> Any:
        options = copy.copy(self.options)
        # Bedrock and Vertex clients take fields out of the body that they are given.
        options.json_data = dict(request)
        options.extra_json = None
        return options

    def _send(self, request: Mapping[str, Any]) -> Any:
        return self.client._unwrapped.request(self.client, self.cast_to, self._options_for(request), **self.streaming)

    def _send_bare(self, request: Mapping[str, Any]) -> Any:
        """Gives the HTTP response itself."""
        options = self._options_for(request)
        self.client._maybe_override_cast_to(self.cast_to, options)
        if isinstance(options.headers, Mapping):
            options.headers = {name: value for name, value in options.headers.items() if name != _RAW_HEADER}
        is_streamed = request.get("stream") is True
        return self.client._unwrapped.request(self.client, self._http.Response, options, stream=is_streamed)

    def _bytes_of(self, response: Any) -> Any:
        return response.iter_bytes() if self.runner is BLOCKING else response.aiter_bytes()

    def _framing(self, format: Format) -> Framing:
        return AWSFraming() if is_framed(self.client) else SSEFraming(format)

    @property
    def _http(self) -> Any:
        """The SDKs are moving from httpx to httpx2, and a client may hold either."""
        packages = (kind.__module__.partition(".")[0] for kind in type(self.client._client).__mro__)
        return sys.modules[next(package for package in packages if package in ("httpx", "httpx2"))]

    def _response(self, content: Any, content_type: str, upstream: Any = None) -> Any:
        headers = {"content-type": content_type}
        if upstream is None:
            headers |= LOCAL_HEADERS
        else:
            headers |= {name: value for name, value in upstream.headers.items() if name not in _FRAMING_HEADERS}
        given = self.options.headers if isinstance(self.options.headers, Mapping) else {}
        sent = {name: value for name, value in given.items() if isinstance(value, str)}
        request = self._http.Request("POST", self.client.base_url, headers=sent)
        response = self._http.Response(200, headers=headers, content=content, request=request)
        response.elapsed = timedelta(0)
        return response

    async def _parsed(self, response: Any) -> Any:
        """Have the SDK turn a response of ours into what the caller asked for."""
        options = copy.copy(self.options)
        cast_to = self.client._maybe_override_cast_to(self.cast_to, options)
        arguments = {"stream": False, "stream_cls": None} | self.streaming
        process = partial(self.client._unwrapped._process_response, self.client)
        return await self.runner.result(process(cast_to=cast_to, options=options, response=response, **arguments))


def _content(response: Any) -> bytes:
    return bytes(response.content)


def _is_plain(body: Json) -> bool:
    """Twenty times as fast as the client's own walk, and it reads no generator."""
    try:
        orjson.dumps(body, option=_UNCONVERTED)
    except TypeError:
        return False
    return True


class Wrapped:
    _harness: ClassVar[Harness]
    _unwrapped: ClassVar[Any]
    _prepare: ClassVar[Any]
    _client: Any
    _maybe_override_cast_to: Any
    base_url: Any

    def _process_response(self, **arguments: Any) -> Any:
        responses = _in_flight.get()
        if responses is not None and arguments["response"].is_success:
            responses.append(arguments["response"])
        return self._unwrapped._process_response(self, **arguments)


class Sync(Wrapped):
    def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        return blocking(SDKCall(self, BLOCKING, cast_to, options, streaming).answer())


class Async(Wrapped):
    async def request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        return await SDKCall(self, ASYNC, cast_to, options, streaming).answer()
