"""One request for the upstream: answered locally, carried through the exchange loop, or relayed as it is."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jevharness.conversation import Json
from jevharness.formats import RESPONSES, Format, format_at, takes_history, uncovered_at
from jevharness.formats.responses import local_response_at
from jevharness.formats.streams import object_in, to_json
from jevharness.harness import Harness
from jevharness.pipeline.exchange import LLMExchange
from jevharness.pipeline.framing import SSEFraming
from jevharness.pipeline.loop import ASYNC, ExchangeLoop, Transport
from jevharness.pipeline.verdict import LOCAL_HEADERS
from jevharness.proxy.access import AcceptedKeys
from jevharness.proxy.bodies import UnreadableBody, request_in
from jevharness.proxy.upstream import AGENT_HEADER, EPISODE_HEADER, Upstream, forwarded
from jevharness.runtime.pacing import off_loop

_OF_THE_ENCODED_BODY = (b"content-length", b"content-encoding")


class Rejected(Exception):
    """An error from the upstream, read whole."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(response.text)
        self.response = response
        self.status_code = response.status_code


@dataclass(frozen=True)
class ProxiedCall:
    request: Request
    body: bytes
    harness: Harness
    upstream: Upstream
    keys: AcceptedKeys
    max_body: int

    async def answer(self) -> Response:
        path = self.request.scope["path"]
        method = self.request.method
        format = format_at(path)
        if method == "POST" and (format or takes_history(path)) and (given := await self._parsed()):
            if format is None:
                return await self._translated(given)
            if asked := format.from_http(self._url, given):
                return await self._complete(asked, format)
        if method == "POST" and (api := uncovered_at(path)):
            self.harness.note_uncovered(api)
        response_id = local_response_at(path) if method in ("GET", "DELETE") else None
        if response_id and (stored := await self._stored(response_id)):
            return stored
        return _untouched(await self.upstream.send(self.request, self._url, self.body))

    @property
    def _url(self) -> str:
        """As the caller spelled it, from the path on."""
        scope = self.request.scope
        return b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")

    async def _parsed(self) -> Json | None:
        if self.request.headers.get("content-type", "").lower().startswith(("text/plain", "multipart/")):
            raise UnreadableBody(415, "Send content-type: application/json.")
        return await request_in(self.body, self.request.headers.get("content-encoding"), self.max_body)

    async def _complete(self, asked: Json, format: Format) -> Response:
        is_authorised = None
        if not self.keys.is_accepted(self.request):
            endpoint = format.endpoint_in(self._url.partition("?")[0].rstrip("/")) or ""
            is_authorised = partial(ASYNC.for_threads(self.keys.check), self.request, endpoint)
        harness = self.harness.for_agent(self._header(AGENT_HEADER))
        episode = self._header(EPISODE_HEADER)
        with harness.episode(episode) if episode else nullcontext():
            verdict = await harness.abefore_llm(asked, format.name, self.upstream.host, is_authorised)
        if verdict.exchange is None:
            content_type, content = verdict.encode()
            return Response(content, media_type=content_type, headers=LOCAL_HEADERS)
        try:
            return await self._exchanged(asked, verdict.exchange, verdict.streamed)
        except Rejected as rejected:
            return _whole(rejected.response, rejected.response.content)

    def _header(self, name: str) -> str:
        """Starlette reads headers as Latin-1, and a name must be the same as in `wrap()` and in logs."""
        text = self.request.headers.get(name, "")
        try:
            return text.encode("latin-1").decode()
        except UnicodeError:
            return text

    async def _exchanged(self, asked: Json, exchange: LLMExchange, is_streamed: bool) -> Response:
        transport = Transport(
            partial(self._send, exchange.format, asked),
            body=lambda response: response.content,
            chunks=lambda response: response.aiter_bytes(),
        )
        loop = ExchangeLoop(exchange, transport, ASYNC)
        first = await loop.send()
        if is_streamed:
            chunks = _with_errors_as_events(loop.stream(SSEFraming(exchange.format)), exchange.format)
            return RelayedStream(first, chunks, loop.close, *_OF_THE_ENCODED_BODY)
        last = await loop.finish()
        return _whole(last, to_json(exchange.reply) if exchange.is_edited else last.content)

    async def _send(self, format: Format, asked: Json, edited: Mapping[str, Any]) -> httpx2.Response:
        url, body = (self._url, asked) if edited is asked else format.to_http(self._url, edited)
        # Without the caller's accept-encoding, the reply comes in one that we can read.
        response = await self._forward(url, asked, body, b"accept-encoding")
        self.keys.note(self.request, response.status_code)
        if response.is_success and edited.get("stream") is True:
            return response
        try:
            await response.aread()
        finally:
            await response.aclose()
        if not response.is_success:
            raise Rejected(response)
        return response

    async def _forward(self, url: str, asked: Json, edited: Mapping[str, Any], *dropped: bytes) -> httpx2.Response:
        if edited is asked:
            return await self.upstream.send(self.request, url, self.body, *dropped)
        return await self.upstream.send(self.request, url, json.dumps(edited).encode(), b"content-encoding", *dropped)

    async def _translated(self, asked: Json) -> Response:
        return _untouched(await self._forward(self._url, asked, await off_loop(self.harness.translate, asked)))

    async def _stored(self, response_id: str) -> Response | None:
        endpoint = f"{RESPONSES.path}/{response_id}"
        if not self.keys.is_accepted(self.request) and not await self.keys.check(self.request, endpoint):
            return None
        body = await off_loop(self.harness.local_response, response_id, self.request.method == "DELETE")
        if body is None:
            return None
        if self.request.query_params.get("stream") == "true" and "output" in body:
            events = b"".join(map(RESPONSES.encode_event, RESPONSES.events({}, body)))
            return Response(events, media_type="text/event-stream", headers=LOCAL_HEADERS)
        return Response(to_json(body), media_type="application/json", headers=LOCAL_HEADERS)


class RelayedStream(Response):
    """With the status and headers of the upstream's response, which is closed however this ends."""

    def __init__(
        self,
        upstream: httpx2.Response,
        chunks: AsyncIterator[bytes],
        close: Callable[[], Awaitable[None]],
        *dropped: bytes,
    ) -> None:
        super().__init__(status_code=upstream.status_code)
        self.raw_headers = forwarded(upstream.headers.raw, *dropped)
        self._chunks = chunks
        self._close = close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        finally:
            await self._close()
        await send({"type": "http.response.body"})


def _untouched(upstream: httpx2.Response) -> Response:
    return RelayedStream(upstream, upstream.aiter_raw(), upstream.aclose)


def _whole(upstream: httpx2.Response, content: bytes) -> Response:
    response = Response(content, upstream.status_code)
    response.raw_headers += forwarded(upstream.headers.raw, *_OF_THE_ENCODED_BODY)
    return response


async def _with_errors_as_events(chunks: AsyncIterator[bytes], format: Format) -> AsyncIterator[bytes]:
    """The status line has gone out, so a hidden turn's error can only be an event."""
    try:
        async for chunk in chunks:
            yield chunk
    except Rejected as rejected:
        own = (object_in(rejected.response.content) or {}).get("error")
        event = error_body(f"The upstream answered {rejected.status_code}: {rejected}")
        yield format.encode_event(event | {"error": own} if isinstance(own, dict) else event) + format.stream_end


def error_body(message: str) -> Json:
    """In a shape that OpenAI's, Anthropic's and Google's clients all show."""
    return {"type": "error", "error": {"type": "jevharness_proxy_error", "message": message}}
