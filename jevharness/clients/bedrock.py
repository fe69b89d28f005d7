"""Bedrock streams Anthropic's events in AWS's binary frames, and its client reads nothing else."""

from __future__ import annotations

import struct
from base64 import b64encode
from contextlib import suppress
from typing import Any
from zlib import crc32

import orjson

from jevharness.conversation import Json

_HEADERS = b"".join(
    struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
    for name, value in (
        (b":event-type", b"chunk"),
        (b":content-type", b"application/json"),
        (b":message-type", b"event"),
    )
)


def is_framed(client: Any) -> bool:
    return type(client._make_sse_decoder()).__name__ == "AWSEventStreamDecoder"


def frame(event: Json) -> bytes:
    payload = orjson.dumps({"bytes": b64encode(orjson.dumps(event)).decode()})
    prelude = struct.pack(">II", 16 + len(_HEADERS) + len(payload), len(_HEADERS))
    message = prelude + struct.pack(">I", crc32(prelude)) + _HEADERS + payload
    return message + struct.pack(">I", crc32(message))


def events(client: Any, body: bytes) -> list[Json]:
    """The events up to the first that is broken. The caller has had its own error for that."""
    found = []
    with suppress(Exception):
        for event in client._make_sse_decoder().iter_bytes(iter([body])):
            found.append(event.json())
    return found
