"""From a file to its records: JSON Lines, or JSON documents of any size, compressed or not."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import ijson  # type: ignore[import-untyped]

from jevharness.errors import JevharnessError
from jevharness.runtime.zstd import zstd

STDIN = Path("-")
MAX_RECORD = 64_000_000
MAX_DEPTH = 200
_READ_WHOLE = 8_000_000
_CHUNK = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
TOO_BIG = f"a record is over the limit of {MAX_RECORD:,} bytes"
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"

Fields = dict[str, Any]
Events = Iterator[tuple[str, Any]]
Unwrapped = Iterator[tuple[Any, Fields]]
"""Each record, with the object whose list it stood in."""


class Record(NamedTuple):
    where: str
    """What follows the file's name in a message."""
    value: Any
    envelope: Fields


class BrokenRecord(NamedTuple):
    where: str
    cause: str


class RecordLayout:
    """Where the records stand in a JSON value. Here, each item of a list is one, and so is any other value."""

    salvages = False
    """Whether to yield the records that a broken document has before its fault."""

    def unwrap(self, value: Any, envelope: Fields) -> Unwrapped:
        if isinstance(value, list):
            for item in value:
                yield item, envelope
        else:
            yield value, envelope

    def holds_records(self, key: str, earlier: Fields) -> bool:
        """Whether the list under this key holds records, given the object's fields before it."""
        return False

    def is_record(self, fields: Fields) -> bool:
        """Whether an object is a record, whatever lists it also has."""
        return True


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        stream = io.BufferedReader(cast(io.RawIOBase, file), _CHUNK)
        # Standard input is not ours to close.
        stack.callback(stream.detach)
        if stream.peek(2).startswith(_GZIP_MAGIC):
            yield cast(IO[bytes], stack.enter_context(gzip.open(stream)))
        elif stream.peek(4).startswith(_ZSTD_MAGIC):
            yield stack.enter_context(zstd.open(stream))
        else:
            yield stream


def read_records(path: Path, layout: RecordLayout, read: Reader) -> Generator[Record | BrokenRecord, None, None]:
    """Goes on after a broken line, and holds one record at a time."""
    with open_file(path) as file:
        stream = RewindableStream(file)
        yield from read(stream, layout)
        if stream.damage:
            yield BrokenRecord("", stream.damage)


def read_values(path: Path, cure: str) -> list[tuple[str, Any]]:
    """Each record with its place, from a file that has to be whole."""
    values = []
    for record in read_records(path, RecordLayout(), json_records):
        where = f"{path}{record.where}"
        if isinstance(record, BrokenRecord):
            raise JevharnessError(f"{where} is neither JSON nor JSON Lines: {record.cause}. {cure}")
        values.append((where, record.value))
    return values


class _PastLimit(Exception):
    pass


class RewindableStream(io.RawIOBase):
    """A stream whose opening can be read again, and that ends quietly where its compression is damaged."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._opening = io.BytesIO()
        self.damage = ""

    def _fresh(self, method: str, size: int) -> bytes:
        if self.damage:
            return b""
        try:
            return cast(bytes, getattr(self._stream, method)(size))
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            self.damage = f"the file is cut off or damaged here ({error})"
            return b""

    @cached_property
    def opening(self) -> bytes:
        """All of a small file. Of a large one, enough to hold its first few lines."""
        head = bytearray()
        lines = 0
        limit = MAX_RECORD
        # read1 hands over what it has before it meets the damage.
        while len(head) <= limit and (chunk := self._fresh("read1", _CHUNK)):
            head += chunk
            lines += chunk.count(b"\n")
            if lines > 3:
                limit = _READ_WHOLE
        opening = bytes(head).removeprefix(codecs.BOM_UTF8)
        self._opening = io.BytesIO(opening)
        return opening

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._opening.read(len(buffer)) or self._fresh("read1", len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def next_line(self) -> bytes:
        line = self._opening.readline(MAX_RECORD)
        if line.endswith(b"\n"):
            return line
        return line + self._fresh("readline", MAX_RECORD - len(line))


Reader = Callable[[RewindableStream, RecordLayout], Iterator[Record | BrokenRecord]]


class _Limited:
    """Stops the streaming parser in a record that is too large."""

    def __init__(self, stream: RewindableStream) -> None:
        self._stream = stream
        self.taken = 0
        """Bytes since the last record."""

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.taken += len(chunk)
        if self.taken > MAX_RECORD:
            raise _PastLimit(TOO_BIG)
        return chunk


def json_records(stream: RewindableStream, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    opening = stream.opening
    if not _is_document(opening):
        return _lines(stream, layout)
    if len(opening) <= _READ_WHOLE:
        # Unlike the streaming parser, this one takes Python's NaN and does not mind the order of keys.
        try:
            found = layout.unwrap(json.loads(opening), {})
            return iter([Record(f", record {number}", *pair) for number, pair in enumerate(found, 1)])
        except json.JSONDecodeError as error:
            if not layout.salvages and error.msg != "Extra data":
                return iter([BrokenRecord(f":{error.lineno}", error.msg)])
        except (ValueError, RecursionError):
            pass
    return _streamed(stream, layout)


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _is_document(opening: bytes) -> bool:
    """Whether the first value goes on past its line. A broken first line does not, as the lines after it show."""
    lines = list(islice(filter(bytes.strip, io.BytesIO(opening)), 3))
    if not lines:
        return False
    first = lines[0]
    if first.strip() in (b"[", b"{") or len(first) >= MAX_RECORD:
        return True
    try:
        if _is_json(first):
            return len(lines) == 1 and first.lstrip().startswith(b"[")
        if len(opening) <= _READ_WHOLE and _is_json(opening):
            return True
        ijson.basic_parse_coro(ijson.sendable_list()).send(b"".join(lines))
    except (RecursionError, ijson.JSONError, ValueError):
        return False
    # A whole record on the second line is the next of JSON Lines, not the rest of the first.
    return not (len(lines) == 2 and lines[1].rstrip().endswith(b"}"))


def _lines(stream: RewindableStream, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    for number, line in enumerate(iter(stream.next_line, b""), 1):
        where = f":{number}"
        if len(line) >= MAX_RECORD and not line.endswith(b"\n"):
            yield BrokenRecord(where, TOO_BIG)
            while line and not line.endswith(b"\n"):
                line = stream.next_line()
        elif not line.isspace():
            yield from _in_line(line, where, layout)


def _in_line(line: bytes, where: str, layout: RecordLayout) -> list[Record | BrokenRecord]:
    try:
        return [Record(where, *pair) for pair in layout.unwrap(json.loads(line.decode("utf-8-sig")), {})]
    except RecursionError:
        return [BrokenRecord(where, _TOO_DEEP)]
    except UnicodeDecodeError:
        return [BrokenRecord(where, "the line is not UTF-8 text")]
    except ValueError as error:
        detail = getattr(error, "msg", error)
        if line.endswith(b"\n"):
            return [BrokenRecord(where, f"the line is not JSON ({detail})")]
        return [BrokenRecord(where, f"the last line is cut off or not JSON ({detail})")]


def _streamed(stream: RewindableStream, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    limited = _Limited(stream)
    events = ijson.basic_parse(limited, multiple_values=True, use_float=True, buf_size=1 << 20)
    number = 1
    try:
        for event, value in events:
            for record, envelope in _walk(event, value, events, layout, {}, 0):
                limited.taken = 0
                yield Record(f", record {number}", record, envelope)
                number += 1
    except (ijson.JSONError, ValueError, _PastLimit) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:100]
        if not isinstance(error, _PastLimit):
            cause = f"the JSON is cut off or broken ({cause})"
        yield BrokenRecord(f", from record {number} on", cause)


def _walk(event: str, value: Any, events: Events, layout: RecordLayout, envelope: Fields, depth: int) -> Unwrapped:
    """As `RecordLayout.unwrap`, holding one record at a time."""
    if depth > MAX_DEPTH:
        raise _PastLimit(_TOO_DEEP)
    if event == "start_array":
        for event, value in events:
            if event == "end_array":
                return
            yield from _walk(event, value, events, layout, envelope, depth + 1)
    elif event == "start_map":
        yield from _walk_object(events, layout, envelope, depth)
    else:
        yield value, envelope


def _walk_object(events: Events, layout: RecordLayout, envelope: Fields, depth: int) -> Unwrapped:
    fields: Fields = {}
    had_records = False
    for event, key in events:
        if event == "end_map":
            break
        event, value = next(events)
        if event == "start_array" and layout.holds_records(key, fields):
            had_records = True
            yield from _walk(event, value, events, layout, fields, depth + 1)
        else:
            fields[key] = _build(chain([(event, value)], events), depth + 1)
    if not had_records or layout.is_record(fields):
        yield from layout.unwrap(fields, envelope)


def _build(events: Events, depth: int) -> Any:
    builder = ijson.ObjectBuilder()
    level = depth
    for event, value in events:
        builder.event(event, value)
        if event in ("start_map", "start_array"):
            level += 1
            if level > MAX_DEPTH:
                raise _PastLimit(_TOO_DEEP)
        elif event in ("end_map", "end_array"):
            level -= 1
        if level == depth:
            break
    return builder.value
