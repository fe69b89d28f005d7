"""Request bodies: read within a limit, decompressed and parsed."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from contextlib import suppress

from starlette.requests import Request

from jevharness.conversation import Json
from jevharness.runtime.pacing import off_loop
from jevharness.runtime.zstd import zstd

LARGE = 2**19
"""Bytes of JSON that take a millisecond or two to parse."""


class UnreadableBody(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _too_large(limit: int) -> UnreadableBody:
    return UnreadableBody(413, f"The request is over {limit:,} bytes. Raise --max-body-mb.")


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length") or 0) > limit:
        raise _too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _too_large(limit)
    return bytes(body)


def decompressed(body: bytes, encoding: str | None, limit: int) -> bytes:
    """At most `limit` bytes of it."""
    encoding = (encoding or "identity").strip().lower()
    if encoding == "identity":
        return body
    try:
        if encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit)
        if encoding == "deflate":
            return zlib.decompressobj().decompress(body, limit)
        if encoding == "zstd":
            return bytes(zstd.ZstdFile(io.BytesIO(body)).read(limit))
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise UnreadableBody(400, f"The body is not valid {encoding}.") from None
    raise UnreadableBody(415, "Send the request uncompressed, or with gzip, deflate or zstd.")


async def request_in(body: bytes, encoding: str | None, limit: int) -> Json | None:
    """None for a body that we cannot read. The upstream may."""
    if encoding or len(body) >= LARGE:
        return await off_loop(_parsed_in_pieces, body, encoding, limit)
    with suppress(ValueError, RecursionError):
        return _if_object(json.loads(body))
    return None


def _parsed_in_pieces(body: bytes, encoding: str | None, limit: int) -> Json | None:
    try:
        text = decompressed(body, encoding, limit + 1)
    except UnreadableBody:
        return None
    if len(text) > limit:
        raise _too_large(limit)
    with suppress(ValueError, RecursionError):
        # A call back into Python for each object lets other threads run.
        return _if_object(json.loads(text, object_hook=lambda parsed: parsed))
    return None


def _if_object(value: object) -> Json | None:
    return value if isinstance(value, dict) else None
