"""The changes that narrowing makes to a wire format's requests, replies and streams."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from jevharness.conversation import Call, Json, Tool
from jevharness.formats.format import plain

Rewrite = Callable[[Call], Call | None]
"""What a call becomes. None takes it out."""


class Splice(ABC):
    """Joins the streams of a request's turns into one, without the calls to the pair."""

    def __init__(self, hidden: Sequence[str], rewrite: Rewrite) -> None:
        self.hidden, self.rewrite = hidden, rewrite

    @abstractmethod
    def feed(self, event: Json) -> list[Json]:
        """What the caller gets at once."""

    @abstractmethod
    def close(self, reply: Json) -> list[Json]:
        """The end of the stream, given the reply as the caller may see it."""


class Editor(ABC):
    field = "messages"
    splice: type[Splice]
    no_tools: Any = "none"
    most_tools = 10_000

    @abstractmethod
    def define(self, tool: Tool) -> Json: ...

    @abstractmethod
    def turn(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        """A reply as it goes back in the history, with its reasoning and signatures."""

    @abstractmethod
    def results(self, texts: Mapping[str, str]) -> list[Json]:
        """Tool results for the history, from the text for each call id."""

    @abstractmethod
    def with_calls(self, item: Json, rewrite: Rewrite) -> Json | None:
        """A history item with its calls rewritten."""

    @abstractmethod
    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        """A reply with its calls rewritten."""

    def history(self, request: Mapping[str, Any]) -> list[Json]:
        return [*map(plain, request[self.field])]

    def turns(self, history: list[Json]) -> Iterator[tuple[bool, list[Json]]]:
        """The history in runs, with whether each is one assistant message."""
        for from_llm, items in groupby(history, lambda item: item.get("role") == "assistant"):
            yield from ((from_llm, [item]) for item in items)

    def replacing(self, shown: list[Json], actual: list[Json]) -> list[Json]:
        """What goes in the history in place of the reply that the caller was shown."""
        return actual

    def joined(self, history: list[Json]) -> list[Json]:
        return history
