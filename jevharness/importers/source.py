"""What a log format provides, and what it finds in a record."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jevharness.conversation import Conversation, Episode, Json, TokenUsage, View


class UnreadableFile(Exception):
    """Says what kind of file it is, and what to do."""


class LoggedCall(NamedTuple):
    """One request and its reply, to be folded into an episode."""

    conversation: Conversation
    """Its last message is the reply, if there was one."""
    answered: bool = False
    id: str = ""
    """The provider's id for the reply, which is the same in every tool's export."""
    trace: str = ""
    previous: str = ""
    """The reply that this request continues instead of repeating the history."""
    lasting_system: str = ""
    """The end of the system prompt, which a request that continues this one inherits."""
    kin: str = ""
    """The digest of the tools with which its episode began, if they may have been others."""
    views: tuple[tuple[int, View], ...] = ()
    """For each step up to here whose history was trimmed, and is now whole again."""
    view: View | None = None
    """What this request and its reply kept."""
    untraced: bool = False
    usage: TokenUsage = TokenUsage()
    at: float | None = None
    seconds: float | None = None


class Part(NamedTuple):
    """A record that means something only beside the others with its key, wherever in the logs they are."""

    key: str
    value: Any


class LogOrigin(NamedTuple):
    source: str
    file: int
    where: str
    """What follows the file's name in a message."""
    order: int


@dataclass
class Context:
    """What is known of a file at one of its records."""

    path: str
    envelope: Json = field(default_factory=dict)
    """The other fields of the object whose list holds the record."""
    source: str = ""
    """The format of the record before."""
    session: str = ""
    position: int = 0
    """How many records of the session came before."""


Found = Episode | LoggedCall


class LogFormat(NamedTuple):
    name: str
    claims: Callable[[Json, Context], bool]
    read: Callable[[Json, Context], Iterable[Found | Part]]
    """If it trips over a misshapen record, the record is reported and skipped."""
    join: Callable[[str, list[Any]], Iterable[Found]] = lambda key, parts: ()
    """Takes the parts with one key, in the order in which they were read."""
    connect: str = ""
    """How to put jevharness in front of the agent that writes it, if `wrap()` is not the way."""


def decoded(value: Any) -> Any:
    """Exports hold JSON as text, some of them twice over. Other text stays as it is."""
    inner = value
    while isinstance(inner, str) and inner.lstrip()[:1] in ("{", "[", '"'):
        try:
            inner = json.loads(inner)
        except ValueError:
            break
    return value if isinstance(inner, str) else inner


def fields_of(value: Any) -> Json:
    """An optional object, which may be given as JSON text."""
    fields = decoded(value)
    return fields if isinstance(fields, dict) else {}


def first_of(record: Json, *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def id_of(record: Json, *keys: str) -> str:
    value = first_of(record, *keys)
    # A data frame with a gap in a column writes 12 as 12.0.
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
