"""From bytes to records: JSON Lines, or JSON documents of any size with the records in lists."""

from __future__ import annotations

import codecs
import io
import json
import zlib
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import IO, Any, NamedTuple

import ijson  # type: ignore[import-untyped]

from jevharness.conversation import Json

MAX_RECORD = 64_000_000
MAX_DEPTH = 200
_READ_WHOLE = 8_000_000
_TOO_BIG = f"a record is over the limit of {MAX_RECORD:,} bytes"
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"
_LISTS = frozenset(
    """data records items results episodes simulations attempts observations traces runs post patch batches
    resourceSpans resource_spans scopeSpans scope_spans instrumentationLibrarySpans spans
    resourceLogs scopeLogs logRecords""".split()
)
# An object with one of these is a record, whatever lists it also has.
_RECORD_KEYS = frozenset({"messages", "message", "request", "run_type", "traj", "history", "attributes"})

Events = Iterator[tuple[str, Any]]


class Record(NamedTuple):
    where: str
    """What follows the file's name in a message."""
    value: Any
    envelope: Json


class Broken(NamedTuple):
    where: str
    cause: str


class _PastLimit(Exception):
    pass


class _Rest:
    """A stream whose opening can be read again, and that ends quietly where a gzip is damaged."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.again = io.BytesIO()
        self.damage = ""
        self.taken = 0
        """Bytes that the streaming parser has had since its last record."""

    def _fresh(self, size: int, line: bool) -> bytes:
        try:
            # read1 hands over what it has before it meets the damage.
            return b"" if self.damage else getattr(self._stream, "readline" if line else "read1")(size)
        except (OSError, EOFError, zlib.error) as error:
            self.damage = f"the file is cut off or damaged here ({error})"
            return b""

    def opening(self) -> bytes:
        """All of a small file. Of a large one, enough to hold its first few lines."""
        head, lines = bytearray(), 0
        while len(head) <= (_READ_WHOLE if lines > 3 else MAX_RECORD) and (chunk := self._fresh(1 << 18, False)):
            head += chunk
            lines += chunk.count(b"\n")
        opening = bytes(head).removeprefix(codecs.BOM_UTF8)
        self.again = io.BytesIO(opening)
        return opening

    def readline(self) -> bytes:
        line = self.again.readline(MAX_RECORD)
        return line if line.endswith(b"\n") else line + self._fresh(MAX_RECORD - len(line), True)

    def read(self, size: int) -> bytes:
        chunk = self.again.read(size) or self._fresh(size, False)
        self.taken += len(chunk)
        if self.taken > MAX_RECORD:
            raise _PastLimit(_TOO_BIG)
        return chunk


def read_records(stream: IO[bytes]) -> Iterator[Record | Broken]:
    rest = _Rest(stream)
    yield from _reader(rest)
    if rest.damage:
        yield Broken("", rest.damage)


def _reader(rest: _Rest) -> Iterator[Record | Broken]:
    opening = rest.opening()
    if not _is_document(opening):
        return _lines(rest)
    if len(opening) <= _READ_WHOLE:
        # Unlike the streaming parser, this one takes Python's NaN and does not mind the order of keys.
        try:
            return _numbered(_unwrap(_loads(opening), {}))
        except (ValueError, RecursionError):
            pass
    return _streamed(rest)


def _loads(text: bytes) -> Any:
    return json.loads(text.decode("utf-8-sig"))


def _is_document(opening: bytes) -> bool:
    """Whether the first value goes on past its line. A broken first line does not, as the lines after it show."""
    lines = list(islice(filter(bytes.strip, io.BytesIO(opening)), 3))
    if not lines or lines[0].strip() in (b"[", b"{") or len(lines[0]) >= MAX_RECORD:
        return bool(lines)
    try:
        _loads(lines[0])
    except RecursionError:
        return False
    except ValueError:
        try:
            ijson.basic_parse_coro(ijson.sendable_list()).send(b"".join(lines))
        except (ijson.JSONError, ValueError):
            return False
        # A whole record on the second line is the next of JSON Lines, not the rest of the first.
        return not (len(lines) == 2 and lines[1].rstrip().endswith(b"}"))
    return lines[0].lstrip().startswith(b"[") and len(lines) == 1


def _lines(rest: _Rest) -> Iterator[Record | Broken]:
    for number, line in enumerate(iter(rest.readline, b""), 1):
        where = f":{number}"
        if len(line) >= MAX_RECORD and not line.endswith(b"\n"):
            yield Broken(where, _TOO_BIG)
            while line and not line.endswith(b"\n"):
                line = rest.readline()
        elif not line.isspace():
            try:
                found = list(_unwrap(_loads(line), {}))
            except RecursionError:
                yield Broken(where, _TOO_DEEP)
            except UnicodeDecodeError:
                yield Broken(where, "the line is not UTF-8 text")
            except ValueError as error:
                kind = "the line is not JSON" if line.endswith(b"\n") else "the last line is cut off or not JSON"
                yield Broken(where, f"{kind} ({getattr(error, 'msg', error)})")
            else:
                yield from (Record(where, *each) for each in found)


def _unwrap(value: Any, envelope: Json) -> Iterator[tuple[Any, Json]]:
    if isinstance(value, list):
        if value and isinstance(value[0], dict) and "role" in value[0]:
            yield {"messages": value}, envelope
        else:
            for item in value:
                yield from _unwrap(item, envelope)
    elif isinstance(value, dict) and _RECORD_KEYS.isdisjoint(value):
        if lists := [items for key, items in value.items() if key in _LISTS and isinstance(items, list)]:
            yield from _unwrap(lists, value)
        elif isinstance(inner := value.get("trace") or value.get("result"), dict) and not _LISTS.isdisjoint(inner):
            yield from _unwrap(inner, value)
        else:
            yield value, envelope
    else:
        yield value, envelope


def _numbered(found: Iterator[tuple[Any, Json]]) -> Iterator[Record]:
    return iter([Record(f", record {number}", *each) for number, each in enumerate(found, 1)])


def _streamed(rest: _Rest) -> Iterator[Record | Broken]:
    events = ijson.basic_parse(rest, multiple_values=True, use_float=True, buf_size=1 << 20)
    numbers = count(1)
    try:
        for event, value in events:
            for each in _walk(event, value, events, {}, 0):
                rest.taken = 0
                yield Record(f", record {next(numbers)}", *each)
    except (ijson.JSONError, ValueError, _PastLimit) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:100]
        if not isinstance(error, _PastLimit):
            cause = f"the JSON is cut off or broken ({cause})"
        yield Broken(f", from record {next(numbers)} on", cause)


def _walk(event: str, value: Any, events: Events, envelope: Json, depth: int) -> Iterator[tuple[Any, Json]]:
    """As `_unwrap`, holding one record at a time."""
    if depth > MAX_DEPTH:
        raise _PastLimit(_TOO_DEEP)
    if event == "start_array":
        for event, value in events:
            if event == "end_array":
                return
            yield from _walk(event, value, events, envelope, depth + 1)
    elif event == "start_map":
        fields: Json = {}
        walked = False
        for event, key in events:
            if event == "end_map":
                break
            event, value = next(events)
            if event == "start_array" and key in _LISTS and _RECORD_KEYS.isdisjoint(fields):
                walked = True
                yield from _walk(event, value, events, fields, depth + 1)
            else:
                fields[key] = _build(chain([(event, value)], events), depth + 1)
        if not walked or not _RECORD_KEYS.isdisjoint(fields):
            yield from _unwrap(fields, envelope)
    else:
        yield value, envelope


def _build(events: Events, depth: int) -> Any:
    builder, level = ijson.ObjectBuilder(), depth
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
