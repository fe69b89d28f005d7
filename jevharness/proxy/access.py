"""Who may use the server: no web page unless it is named, and nobody for free whom the upstream would refuse."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import re
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from hmac import compare_digest

import httpx2
from starlette.requests import Request

from jevharness.conversation import digest
from jevharness.proxy.upstream import KEY_HEADER, Upstream
from jevharness.runtime.lru_cache import LRUCache

KEY_VARIABLE = "JEVHARNESS_SERVE_KEY"
TRUST_SECONDS = 600
CHECK_SECONDS = 5
MAX_KEYS = 10_000

_CREDENTIAL = re.compile("auth|key|token|secret|cookie")
_REFUSED = (400, 401, 403)
"""Some providers answer a bad key with 400."""


class Forbidden(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    def __init__(self, is_loopback: bool, origins: Collection[str]) -> None:
        self._is_loopback = is_loopback
        self._origins = {origin.rstrip("/") for origin in origins}
        self._key = os.environ.get(KEY_VARIABLE, "")

    def check(self, request: Request) -> None:
        """For every request."""
        if self._is_loopback and not _is_local_name(request.url.hostname or ""):
            # A web page can point its own domain at this machine.
            raise Forbidden(403, "This proxy listens on loopback and answers only to localhost or an IP address.")
        origin = request.headers.get("origin")
        is_from_a_page = origin or request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_from_a_page and origin not in self._origins:
            raise Forbidden(403, "This server answers no web page. Name yours with --allow-origin.")
        if ".." in re.split(r"[/\\]", request.scope["path"]):
            raise Forbidden(400, "The path may not leave the upstream's.")

    def check_key(self, request: Request) -> None:
        """For what the upstream does not guard: our own endpoints, and a key in its URL."""
        if not self._key:
            if self._is_loopback:
                return
            raise Forbidden(401, f"Beyond loopback this needs a key. Start the server with {KEY_VARIABLE} set.")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        offered = (bearer, *(request.headers.get(name, "") for name in (KEY_HEADER, "x-api-key", "x-goog-api-key")))
        if not any(compare_digest(key.encode(), self._key.encode()) for key in offered):
            raise Forbidden(401, f"Send the server's {KEY_VARIABLE} as your API key, or in {KEY_HEADER}.")


class AcceptedKeys:
    """The callers' keys that the upstream has lately taken, as salted hashes in memory."""

    def __init__(self, upstream: Upstream, is_loopback: bool) -> None:
        self._upstream = upstream
        self._is_loopback = is_loopback
        self._salt = secrets.token_hex(16)
        self._until: LRUCache[float] = LRUCache(MAX_KEYS)

    def is_accepted(self, request: Request) -> bool:
        return time.monotonic() < (self._until.get(self._hash(request)) or 0)

    def note(self, request: Request, status: int) -> None:
        """The upstream's answer to a request for an LLM."""
        if 200 <= status < 300:
            self._until.put(self._hash(request), time.monotonic() + TRUST_SECONDS)
        elif status in (401, 403):
            self._until.put(self._hash(request), 0)

    async def check(self, request: Request, endpoint: str) -> bool:
        """Ask the upstream about a new key. Some list their models to anyone, so that does only on loopback."""
        if not self._is_loopback:
            return False
        with suppress(httpx2.TransportError, TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                if await self._upstream.status_of_models(request, endpoint) in _REFUSED:
                    return False
        self.note(request, 200)
        return True

    def _hash(self, request: Request) -> str:
        credentials = sorted(
            f"{name}:{value}"
            for name, value in request.headers.items()
            if _CREDENTIAL.search(name) and "idempotency" not in name
        )
        return digest(self._salt, request.url.query, *credentials)


def _is_local_name(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return host in ("localhost", "host.docker.internal") or host.endswith(".localhost")
