"""How a client's stream holds its events: as bytes, or as objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from jevharness.conversation import Json
from jevharness.formats import Format
from jevharness.formats.streams import Frame, SSEReader


class Framing(Protocol):
    def frames(self, chunk: Any) -> list[Frame]:
        """Those that this chunk completes."""

    def finish(self) -> list[Frame]:
        """What is left at the end of a stream. The next chunk begins another."""

    def chunks(self, frames: list[Frame]) -> list[Any]: ...

    def keep_alive(self) -> list[Any]:
        """Shows a caller with a read timeout that the provider is still sending, while its events are held back."""

    def reply_in(self, chunks: list[Any]) -> Any:
        """A whole stream, in a form that `Format.body_of` reads."""


class SSEFraming:
    def __init__(self, format: Format) -> None:
        self._format = format
        self._reader = SSEReader()

    def frames(self, chunk: bytes) -> list[Frame]:
        return self._reader.feed(chunk)

    def finish(self) -> list[Frame]:
        return self._reader.finish()

    def chunks(self, frames: list[Frame]) -> list[bytes]:
        encoded = [frame.raw or self._format.encode_event(frame.event or {}) for frame in frames]
        return [b"".join(encoded)] if encoded else []

    def keep_alive(self) -> list[bytes]:
        return [self._format.keep_alive] if self._format.keep_alive else []

    def reply_in(self, chunks: list[bytes]) -> bytes:
        return b"".join(chunks)


class ObjectFraming:
    """For a client that parses its stream itself. `read` gives a chunk's event, and `make` the chunk of an event."""

    def __init__(self, read: Callable[[Any], Json], make: Callable[[Json], Any]) -> None:
        self._read = read
        self._make = make

    def frames(self, chunk: Any) -> list[Frame]:
        return [Frame(self._read(chunk), chunk)]

    def finish(self) -> list[Frame]:
        return []

    def chunks(self, frames: list[Frame]) -> list[Any]:
        return [self._make(frame.event or {}) if frame.raw is None else frame.raw for frame in frames]

    def keep_alive(self) -> list[Any]:
        return []

    def reply_in(self, chunks: list[Any]) -> list[Json]:
        return [*map(self._read, chunks)]
