"""Bedrock streams Anthropic's events in AWS's binary frames, and its client reads nothing else."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any
from zlib import crc32

from jevharness.conversation import Json
from jevharness.formats.streams import Frame, object_in, to_json

_PRELUDE_BYTES = 12
_CHECKSUM_BYTES = 4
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


class AWSFraming:
    def __init__(self) -> None:
        self._unread = bytearray()

    def frames(self, chunk: bytes) -> list[Frame]:
        self._unread += chunk
        frames = []
        while len(self._unread) >= _PRELUDE_BYTES:
            # A length too short to be true is the client's to complain of.
            length = max(int.from_bytes(self._unread[:4]), _PRELUDE_BYTES)
            if len(self._unread) < length:
                break
            raw = bytes(self._unread[:length])
            del self._unread[:length]
            frames.append(Frame(_event_in(raw), raw))
        return frames

    def finish(self) -> list[Frame]:
        rest = bytes(self._unread)
        self._unread.clear()
        return [Frame(None, rest)] if rest else []

    def chunks(self, frames: list[Frame]) -> list[bytes]:
        return [frame.raw or _encoded(frame.event or {}) for frame in frames]

    def keep_alive(self) -> list[bytes]:
        return []

    def reply_in(self, chunks: list[bytes]) -> list[Json]:
        return [frame.event for chunk in chunks for frame in self.frames(chunk) if frame.event]


def _event_in(raw: bytes) -> Json | None:
    """None for a frame that reports an error."""
    start = _PRELUDE_BYTES + int.from_bytes(raw[4:8])
    payload = object_in(raw[start:-_CHECKSUM_BYTES]) or {}
    with suppress(KeyError, TypeError, ValueError):
        return object_in(b64decode(payload["bytes"]))
    return None


def _encoded(event: Json) -> bytes:
    payload = to_json({"bytes": b64encode(to_json(event)).decode()})
    prelude = struct.pack(">II", _PRELUDE_BYTES + len(_HEADERS) + len(payload) + _CHECKSUM_BYTES, len(_HEADERS))
    message = prelude + struct.pack(">I", crc32(prelude)) + _HEADERS + payload
    return message + struct.pack(">I", crc32(message))
