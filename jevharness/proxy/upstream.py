"""The one place that the proxy sends anything to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

import httpx2
from starlette.requests import Request

from jevharness.errors import ConfigError

KEY_HEADER = "x-jevharness-key"
AGENT_HEADER = "x-jevharness-agent"
EPISODE_HEADER = "x-jevharness-episode"
_OUR_HEADERS = (KEY_HEADER.encode(), AGENT_HEADER.encode(), EPISODE_HEADER.encode())

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade host expect".split()
)
_VERSIONED = re.compile(r"/v\d")
_LEADING_VERSION = re.compile(rb"^/v1(?:beta1?)?(?=/)")


class Upstream:
    def __init__(self, url: str) -> None:
        self._url = _checked_url(url)
        self.host = self._url.host
        # An LLM can think for minutes, and the caller has a timeout of its own.
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
        )

    @property
    def may_hold_a_key(self) -> bool:
        """Then every request that is relayed spends it."""
        return bool(self._url.userinfo or set(self._url.params) - {"api-version"})

    async def send(self, request: Request, url: str, body: bytes, *dropped: bytes) -> httpx2.Response:
        """The caller's request with this path, query and body, without the `dropped` headers. The reply is unread."""
        return await self._send(request, request.method, url.encode("latin-1"), body, *dropped)

    async def status_of_models(self, request: Request, endpoint: str) -> int:
        """What the list of models beside an endpoint answers to the caller's headers."""
        parent = request.scope["raw_path"].rstrip(b"/").removesuffix(endpoint.removeprefix("/v1").encode())
        # A key may be in the query.
        query = b"&".join(part for part in request.scope["query_string"].split(b"&") if part != b"alt=sse")
        response = await self._send(
            request, "GET", parent + b"/models?" + query, b"", b"content-type", b"content-encoding"
        )
        await response.aclose()
        return response.status_code

    async def _send(self, request: Request, method: str, url: bytes, body: bytes, *dropped: bytes) -> httpx2.Response:
        path, _, own_query = url.partition(b"?")
        prefix, _, fixed_query = self._url.raw_path.partition(b"?")
        # Clients disagree on whether the base URL holds the version.
        if _VERSIONED.search(self._url.path):
            path = _LEADING_VERSION.sub(b"", path)
        target = prefix.rstrip(b"/") + path
        if query := b"&".join(filter(None, (fixed_query, own_query))):
            target += b"?" + query
        headers = forwarded(request.headers.raw, b"content-length", *_OUR_HEADERS, *dropped)
        # Built by hand, so that the client's cookie jar never carries one caller's cookies to another.
        built = httpx2.Request(method, self._url.copy_with(raw_path=target), headers=headers, content=body)
        return await self._http.send(built, stream=True)

    async def close(self) -> None:
        await self._http.aclose()


def forwarded(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> list[tuple[bytes, bytes]]:
    lowered = ((name.lower(), value) for name, value in headers)
    return [(name, value) for name, value in lowered if name not in _HOP_BY_HOP and name not in dropped]


def _checked_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    raise ConfigError("--upstream must be an http or https URL, such as https://api.openai.com/v1.")
