"""An HTTP proxy with a harness in it, so that an agent in any language only changes its base URL."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from jevharness.clients.attempts import Attempts, from_thread
from jevharness.clients.relay import Relay
from jevharness.conversation import Json
from jevharness.errors import ConfigError, JevharnessError
from jevharness.formats import format_at
from jevharness.formats.format import decode_stream
from jevharness.harness import Harness
from jevharness.pipeline.verdict import Verdict
from jevharness.proxy import service
from jevharness.proxy.jev_api import JevAPI
from jevharness.runtime.pacing import off_loop

SETTINGS_VARIABLE = "JEVHARNESS_SERVE"
LARGE = 2**19
"""Bytes of JSON that take a millisecond or two to parse."""

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade host expect".split()
)
_VERSIONED = re.compile(r"/v\d")
_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


@dataclass(frozen=True)
class Settings:
    upstream: str | None
    home: str | None = None
    max_body: int = 64 * 2**20
    loopback: bool = True
    max_tools: int | None = None
    deciders: Sequence[str] = ()
    """Offered on the Jev API."""

    def export(self) -> None:
        """Worker processes make their own app, from the environment."""
        os.environ[SETTINGS_VARIABLE] = json.dumps(asdict(self))


class Rejected(Exception):
    """An error from the upstream, read whole."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(response.text)
        self.response, self.status_code = response, response.status_code


class Proxy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upstream = _checked_url(settings.upstream) if settings.upstream is not None else httpx2.URL()
        self._harness = Harness(settings.home, max_tools=settings.max_tools)
        self._jev = JevAPI(settings.home, settings.deciders, settings.max_body) if settings.deciders else None
        # An LLM can think for minutes, and the caller has a timeout of its own.
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
        )
        routes = [Route("/healthz", self._health), Route("/{path:path}", self._handle, methods=_METHODS)]
        self.app = Starlette(routes=routes, lifespan=self._lifespan)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        # A full collection stops every stream for as long as it takes to visit all that was loaded.
        gc.collect()
        gc.freeze()
        async with self._http:
            yield
        await asyncio.to_thread(self._harness.flush)

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "failures": self._harness.failures})

    async def _handle(self, request: Request) -> Response:
        if self._settings.loopback and not _is_local_name(request.url.hostname or ""):
            # A web page can point its own domain at this machine.
            return _error(403, "This proxy listens on loopback and answers only to localhost or an IP address.")
        if ".." in re.split(r"[/\\]", request.scope["path"]):
            return _error(400, "The path may not leave the upstream's.")
        if (body := await self._read(request)) is None:
            return _error(413, f"The request is over {self._settings.max_body:,} bytes. Raise --max-body-mb.")
        if request.scope["path"].startswith(service.PREFIX):
            return await self._serve(request, body)
        if self._jev and (answer := await self._jev.handle(request, body, relays=bool(self._upstream.host))):
            return answer
        if not self._upstream.host:
            return _error(404, "This server relays nothing. Start it with --upstream URL, or --decider NAME.")
        format = format_at(request.scope["path"]) if request.method == "POST" else None
        asked = None
        if format:
            with suppress(ValueError, RecursionError):
                asked = json.loads(body) if len(body) < LARGE else await off_loop(_parsed_in_pieces, body)
        try:
            if not format or not isinstance(asked, dict):
                upstream = await self._send(request, body, decoded=False)
                return _Relay([upstream], upstream.aiter_raw(), decoded=False)
            verdict = await self._harness.abefore_llm(asked, format.name, str(self._upstream.host))
            if verdict.local:
                content_type, content = verdict.encode()
                return Response(content, media_type=content_type, headers={"x-jevharness": "local"})
            return await self._ask(request, verdict, asked, body)
        except Rejected as rejected:
            return _whole(rejected.response)
        except httpx2.TransportError as error:
            return _error(502, f"The upstream {self._upstream.host} could not be reached ({type(error).__name__}).")

    async def _serve(self, request: Request, body: bytes) -> Response:
        # A web page can post a form to loopback, but not JSON.
        if request.method != "POST" or not request.headers.get("content-type", "").startswith("application/json"):
            return _error(415, "Send a POST with content-type: application/json.")
        try:
            return JSONResponse(await service.answer(self._harness, request.scope["path"][len(service.PREFIX) :], body))
        except (ValueError, TypeError, JevharnessError) as error:
            return _error(400, str(error))

    async def _read(self, request: Request) -> bytes | None:
        if int(request.headers.get("content-length") or 0) > self._settings.max_body:
            return None
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._settings.max_body:
                return None
        return bytes(body)

    async def _ask(self, request: Request, verdict: Verdict, asked: Any, body: bytes) -> Response:
        opened: list[httpx2.Response] = []

        async def ask() -> httpx2.Response:
            for attempt in Attempts(self._harness, verdict):
                with attempt:
                    content = body if verdict.request is asked else json.dumps(verdict.request).encode()
                    opened.append(await self._send(request, content, decoded=True))
                    if not (opened[-1].is_success and verdict.streamed):
                        await opened[-1].aread()
                    if not opened[-1].is_success:
                        raise Rejected(opened[-1])
                    break
            return opened[-1]

        async def try_out(trial: Json) -> bytes:
            return await (await self._send(request, json.dumps(trial).encode(), decoded=True)).aread()

        async def take(response: httpx2.Response) -> None:
            if verdict.exchange or verdict.retold or len(response.content) >= LARGE:
                await self._harness.aafter_llm(verdict, response.content)
            else:
                self._harness.after_llm(verdict, response.content)

        if verdict.trial:
            verdict.trial.send = from_thread(try_out)
        upstream = await ask()
        if verdict.streamed:
            chunks = self._spliced(upstream, verdict, ask) if verdict.exchange else self._recorded(upstream, verdict)
            return _Relay(opened, chunks, decoded=True)
        await take(upstream)
        while verdict.again:
            await take(upstream := await ask())
        return _whole(upstream, json.dumps(verdict.reply).encode() if verdict.reply else None)

    async def _spliced(
        self, first: httpx2.Response, verdict: Verdict, ask: Callable[[], Awaitable[httpx2.Response]]
    ) -> AsyncIterator[bytes]:
        async def send() -> AsyncIterator[Json]:
            return _events(await ask())

        try:
            async for event in Relay(self._harness, verdict).aevents(_events(first), send):
                yield verdict.format.encode_event(event)
        except Rejected as rejected:
            # The status line has gone out, so a hidden turn's error can only be an event.
            yield verdict.format.encode_event(_error_body(f"The upstream answered {rejected.status_code}: {rejected}"))
        yield verdict.format.stream_end

    async def _recorded(self, upstream: httpx2.Response, verdict: Verdict) -> AsyncIterator[bytes]:
        chunks = []
        try:
            async for chunk in upstream.aiter_bytes():
                chunks.append(chunk)
                yield chunk
        finally:
            await self._harness.aafter_llm(verdict, b"".join(chunks))

    async def _send(self, request: Request, body: bytes, decoded: bool) -> httpx2.Response:
        """`decoded` asks only for encodings that we can read."""
        prefix, _, fixed_query = self._upstream.raw_path.partition(b"?")
        path = request.scope["raw_path"]
        # Clients disagree on whether the base URL holds the version.
        if _VERSIONED.search(self._upstream.path) and path.startswith(b"/v1/"):
            path = path[3:]
        query = b"&".join(filter(None, (fixed_query, request.scope["query_string"])))
        url = self._upstream.copy_with(raw_path=prefix.rstrip(b"/") + path + (b"?" + query if query else b""))
        headers = _forwarded(request.headers.raw, b"content-length", *[b"accept-encoding"] * decoded)
        # Built by hand, so that the client's cookie jar never carries one caller's cookies to another.
        return await self._http.send(httpx2.Request(request.method, url, headers=headers, content=body), stream=True)


class _Relay(StreamingResponse):
    def __init__(self, opened: list[httpx2.Response], chunks: AsyncIterator[bytes], decoded: bool) -> None:
        super().__init__(chunks, opened[-1].status_code)
        self._opened = opened
        self.raw_headers = _forwarded(opened[-1].headers.raw, *[b"content-length", b"content-encoding"] * decoded)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A caller that hangs up should not go on paying for tokens.
            await self._opened[-1].aclose()


async def _events(upstream: httpx2.Response) -> AsyncIterator[Json]:
    rest = b""
    async for chunk in upstream.aiter_bytes():
        lines, end, rest = (rest + chunk).rpartition(b"\n")
        for event in decode_stream(lines + end):
            yield event


def _parsed_in_pieces(body: bytes) -> Any:
    """A call back into Python for each object lets other threads run."""
    return json.loads(body, object_hook=lambda parsed: parsed)


def _whole(upstream: httpx2.Response, content: bytes | None = None) -> Response:
    response = Response(content or upstream.content, upstream.status_code)
    response.raw_headers += _forwarded(upstream.headers.raw, b"content-length", b"content-encoding")
    return response


def _forwarded(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> list[tuple[bytes, bytes]]:
    lowered = ((name.lower(), value) for name, value in headers)
    return [(name, value) for name, value in lowered if name not in _HOP_BY_HOP and name not in dropped]


def _error_body(message: str) -> Json:
    """In a shape that both OpenAI's and Anthropic's clients show."""
    return {"type": "error", "error": {"type": "jevharness_proxy_error", "message": message}}


def _error(status: int, message: str) -> Response:
    return JSONResponse(_error_body(message), status)


def _is_local_name(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return host in ("localhost", "host.docker.internal") or host.endswith(".localhost")


def _checked_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError("--upstream must be an http or https URL, such as https://api.openai.com/v1.")


def app_from_environment() -> Starlette:
    return Proxy(Settings(**json.loads(os.environ[SETTINGS_VARIABLE]))).app
