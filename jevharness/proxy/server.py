"""An HTTP proxy with a harness in it, so that an agent in any language only changes its base URL."""

from __future__ import annotations

import asyncio
import gc
import json
import os
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any

import httpx2
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from jevharness.config import MaxTools
from jevharness.errors import JevharnessError
from jevharness.harness import Harness
from jevharness.proxy import service
from jevharness.proxy.access import AcceptedKeys, Access, Forbidden
from jevharness.proxy.bodies import UnreadableBody, read_body
from jevharness.proxy.jev_api import JevAPI
from jevharness.proxy.relaying import ProxiedCall, error_body
from jevharness.proxy.upstream import Upstream
from jevharness.runtime.pacing import off_loop

SETTINGS_VARIABLE = "JEVHARNESS_SERVE"


@dataclass(frozen=True)
class ProxySettings:
    upstream: str | None
    home: str | None = None
    max_body: int = 64 * 2**20
    loopback: bool = True
    max_tools: MaxTools = None
    deciders: Sequence[str] = ()
    """Offered on the Jev API."""
    origins: Sequence[str] = ()
    """Of the web pages that may use it."""

    def export(self) -> None:
        """Worker processes make their own app, from the environment."""
        os.environ[SETTINGS_VARIABLE] = json.dumps(asdict(self))


class Proxy:
    def __init__(self, settings: ProxySettings) -> None:
        self._max_body = settings.max_body
        self._access = Access(settings.loopback, settings.origins)
        self._upstream = None if settings.upstream is None else Upstream(settings.upstream)
        self._keys = AcceptedKeys(self._upstream, settings.loopback) if self._upstream else None
        self._harness = Harness(settings.home, max_tools=settings.max_tools)
        self._jev = JevAPI(settings.home, settings.deciders, settings.max_body) if settings.deciders else None
        self.app = Starlette(
            routes=[Route("/healthz", self._health), Route("/{path:path}", self)], lifespan=self._lifespan
        )
        if settings.origins:
            origins = [origin.rstrip("/") for origin in settings.origins]
            self.app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        # A full collection stops every stream for as long as it takes to visit all that was loaded.
        gc.collect()
        gc.freeze()
        yield
        # Before the upstream's connections go, since a sample may still be using one.
        await off_loop(self._harness.flush)
        if self._upstream:
            await self._upstream.close()

    async def _health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "failures": self._harness.failures})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._access.check(request)
            body = await read_body(request, self._max_body)
        except (Forbidden, UnreadableBody) as error:
            await _error(error.status, str(error))(scope, receive, send)
            return
        except ClientDisconnect:
            return

        async def respond() -> None:
            response = await self._answer(request, body)
            await response(scope, receive, send)

        await _until_hang_up(respond(), receive)

    async def _answer(self, request: Request, body: bytes) -> Response:
        try:
            if request.scope["path"].startswith(service.PREFIX):
                self._access.check_key(request)
                return await self._decide(request, body)
            if self._jev and self._jev.serves(request, relays=self._upstream is not None):
                self._access.check_key(request)
                return await self._jev.handle(request, body)
            return await self._relay(request, body)
        except (Forbidden, UnreadableBody) as error:
            return _error(error.status, str(error))

    async def _decide(self, request: Request, body: bytes) -> Response:
        if request.method != "POST" or not request.headers.get("content-type", "").startswith("application/json"):
            return _error(415, "Send a POST with content-type: application/json.")
        try:
            return JSONResponse(await service.answer(self._harness, request.scope["path"][len(service.PREFIX) :], body))
        except (ValueError, TypeError, JevharnessError) as error:
            return _error(400, str(error))

    async def _relay(self, request: Request, body: bytes) -> Response:
        if self._upstream is None or self._keys is None:
            return _error(404, "This server relays nothing. Start it with --upstream URL, or --decider NAME.")
        if self._upstream.may_hold_a_key:
            self._access.check_key(request)
        try:
            return await ProxiedCall(request, body, self._harness, self._upstream, self._keys, self._max_body).answer()
        except httpx2.TransportError as error:
            return _error(502, f"The upstream {self._upstream.host} could not be reached ({type(error).__name__}).")


async def _until_hang_up(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """A caller that hangs up should not go on paying for tokens, nor keep the server from stopping."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        working.cancel()

    working = asyncio.create_task(work)
    watching = asyncio.create_task(watch())
    try:
        with suppress(asyncio.CancelledError):
            await working
    finally:
        watching.cancel()


def _error(status: int, message: str) -> Response:
    return JSONResponse(error_body(message), status)


def app_from_environment() -> Starlette:
    return Proxy(ProxySettings(**json.loads(os.environ[SETTINGS_VARIABLE]))).app
