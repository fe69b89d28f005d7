"""What the formats' streams share: frames, and the classes that join a reply and that edit a stream."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import orjson

from jevharness.conversation import Call, Json

Rewrite = Callable[[Call], Call | None]
"""What a call becomes. None takes it out."""

DONE: Json = {"type": "[DONE]"}
"""Stands for the line `data: [DONE]`."""

_LINE_END = re.compile(rb"\r\n|\n|\r")


class Frame(NamedTuple):
    """One event of a stream."""

    event: Json | None
    """None for a comment, or for what cannot be read."""
    raw: Any = None
    """As it came, which is what the caller gets. None for an event that we wrote or edited."""


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        # Half of a surrogate pair, or a number over 64 bits.
        return json.dumps(value).encode()


def object_in(text: bytes | str) -> Json | None:
    """None unless the text is one JSON object."""
    try:
        value = orjson.loads(text)
    except ValueError:
        try:
            value = json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def mended(text: str) -> str:
    """Providers can cut a character in two between events."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class SSEReader:
    """Cuts server-sent events into frames that, joined again, are the very bytes that came."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._lines: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[Frame]:
        frames = []
        start = 0
        if self._after_return and chunk.startswith(b"\n"):
            # The second half of a line end.
            start = 1
            if self._lines:
                self._lines.append(b"\n")
            else:
                frames.append(Frame(None, b"\n"))
        for end in _LINE_END.finditer(chunk, start):
            line = b"".join([*self._unended, chunk[start : end.end()]])
            self._unended.clear()
            start = end.end()
            if frame := self._add(line):
                frames.append(frame)
        if start < len(chunk):
            self._unended.append(chunk[start:])
        if chunk:
            self._after_return = chunk.endswith(b"\r")
        return frames

    def finish(self) -> list[Frame]:
        if self._unended:
            frame = self._add(b"".join(self._unended))
            self._unended.clear()
            if frame:
                return [frame]
        return [self._frame()] if self._lines else []

    def _add(self, line: bytes) -> Frame | None:
        is_comment_alone = line.startswith(b":") and not self._lines
        self._lines.append(line)
        field = line.removeprefix(b"\xef\xbb\xbf")
        if field.startswith(b"data:"):
            self._data.append(field[5:].strip())
        if is_comment_alone or line[0] in b"\r\n":
            return self._frame()
        return None

    def _frame(self) -> Frame:
        raw = b"".join(self._lines)
        data = b"\n".join(self._data)
        self._lines.clear()
        self._data.clear()
        if data.startswith(b"[DONE]"):
            return Frame(DONE, raw)
        return Frame(object_in(data) if data else None, raw)


class Assembler(ABC):
    """Joins the events of one stream into its reply. The journal and narrowing both read streams with this."""

    @abstractmethod
    def add(self, event: Json) -> object: ...

    @abstractmethod
    def whole(self) -> Json | None:
        """None if the stream was cut short, or failed."""

    def end(self) -> None:  # noqa: B027
        """The provider closed the stream in good order."""


class Splice(ABC):
    """Joins the streams of a request's turns into one, with the calls to `held` tools rewritten or left out.

    Until it meets such a call, it passes on the frames that it was given.
    """

    def __init__(self, held: Collection[str], rewrite: Rewrite, may_reject_ending: bool) -> None:
        self.held = held
        self.rewrite = rewrite
        self.is_edited = False
        """What the caller gets is no longer the provider's own stream."""
        self._may_reject_ending = may_reject_ending
        self._is_first_turn = True
        self._start_turn()

    def _start_turn(self) -> None:
        self.is_turn_over = False
        self._ending: list[Frame] = []

    def next_turn(self) -> None:
        self.is_edited = True
        self._is_first_turn = False
        self._start_turn()

    @property
    @abstractmethod
    def assembler(self) -> Assembler:
        """Of the current turn."""

    def feed(self, frame: Frame) -> list[Frame]:
        """What the caller gets at once."""
        if frame.event is None:
            return self._in_order(frame)
        if frame.event is DONE:
            self.assembler.end()
            return self._end_turn(frame)
        return self._edit(frame, frame.event)

    def _in_order(self, frame: Frame) -> list[Frame]:
        """A keep-alive goes ahead of what is held back. Anything else that we cannot read keeps its place."""
        is_keep_alive = isinstance(frame.raw, bytes) and frame.raw[:1] in b":\r\n"
        if self._ending and not is_keep_alive:
            self._ending.append(frame)
            return []
        return [frame]

    def _end_turn(self, frame: Frame) -> list[Frame]:
        """The caller may send its next request on seeing the last frame, so that waits until the turn is stored."""
        self.is_turn_over = True
        self._ending.append(frame)
        return []

    def flush(self) -> list[Frame]:
        """No more will come in this turn. Gives the frames that only waited to see whose they are."""
        return []

    @abstractmethod
    def _edit(self, frame: Frame, event: Json) -> list[Frame]: ...

    @abstractmethod
    def close(self, reply: Json | None) -> list[Frame]:
        """The end of the stream, given the last turn's reply as the caller may see it, if it had one."""


class ItemAssembler(Assembler):
    """For formats that stream a reply as numbered items, each with a first and a last event."""

    def __init__(self) -> None:
        self.items: list[Json] = []

    @abstractmethod
    def add(self, event: Json) -> int | None:
        """The position of the item that the event belongs to."""

    @abstractmethod
    def item(self, position: int) -> Json:
        """As far as it has come."""


class ItemSplice(Splice):
    """Holds an item back until its last event if it is a call to a held tool, and numbers the others anew."""

    index_field: str
    last_event: str

    def __init__(self, held: Collection[str], rewrite: Rewrite, may_reject_ending: bool) -> None:
        self._shown = 0
        super().__init__(held, rewrite, may_reject_ending)

    def _start_turn(self) -> None:
        super()._start_turn()
        self._indexes: dict[int, int | None] = {}
        """For each item that is passed on, its new index, or None to keep the provider's."""
        self._waiting: dict[int, list[Frame]] = {}
        self._dropped: set[int] = set()

    @property
    @abstractmethod
    def assembler(self) -> ItemAssembler: ...

    @abstractmethod
    def _is_held(self, item: Json) -> bool: ...

    @abstractmethod
    def _rewritten(self, item: Json) -> Json | None: ...

    @abstractmethod
    def _events(self, item: Json, index: int) -> Iterable[Json]: ...

    def _edit_item(self, frame: Frame, event: Json, position: int) -> list[Frame]:
        if position in self._dropped:
            return []
        if position not in self._indexes and position not in self._waiting:
            if self._is_held(self.assembler.item(position)):
                self._waiting[position] = []
            else:
                self._show(position)
        if position not in self._waiting:
            return [self._renumbered(frame, position)]
        self._waiting[position].append(frame)
        return self._settle(position) if event.get("type") == self.last_event else []

    def _show(self, position: int) -> None:
        if any(earlier < position for earlier in self._waiting):
            self.is_edited = True
        self._indexes[position] = self._shown if self.is_edited else None
        self._shown += 1

    def _renumbered(self, frame: Frame, position: int) -> Frame:
        index = self._indexes[position]
        if frame.event is None or index in (None, frame.event.get(self.index_field)):
            return frame
        return Frame(frame.event | {self.index_field: index})

    def _settle(self, position: int) -> list[Frame]:
        frames = self._waiting.pop(position)
        item = self.assembler.item(position)
        shown = self._rewritten(item)
        if shown is item and frames:
            self._show(position)
            return [self._renumbered(frame, position) for frame in frames]
        self.is_edited = True
        self._dropped.add(position)
        if shown is None:
            return []
        self._shown += 1
        return [Frame(event) for event in self._events(shown, self._shown - 1)]

    def _settle_all(self) -> list[Frame]:
        """Some providers leave out an item's last event."""
        return [frame for position in list(self._waiting) for frame in self._settle(position)]
