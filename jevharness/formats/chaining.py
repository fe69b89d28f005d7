"""How a request names a conversation that the provider holds, in the formats that allow it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from jevharness.conversation import Json, Message, is_local_id


class Link(NamedTuple):
    """What a reply's id stands for."""

    messages: tuple[Message, ...] = ()
    system: str = ""
    """The system messages that opened the history."""
    known: str = ""
    """The last id that the provider knows."""
    pending: tuple[Json, ...] = ()
    """The items since then."""
    fields: Mapping[str, Any] = MappingProxyType({})
    """Those of the first request that later ones leave out."""
    caveats: frozenset[str] = frozenset()
    """Of the items so far."""
    is_chained: bool = False
    """The request named an earlier reply. This is not stored."""


class Chaining(ABC):
    id_prefix: str
    lasting_fields: tuple[str, ...] = ()
    """Only a chain's first request has these."""
    is_best_effort = False
    """The provider may lose a chain at any time, so a caller answers that error by sending its whole history."""

    @abstractmethod
    def previous(self, request: Mapping[str, Any]) -> str:
        """The id that the request goes on from, if any."""

    @abstractmethod
    def is_kept(self, request: Mapping[str, Any]) -> bool:
        """Whether the provider will let a later request go on from this one's reply."""

    @abstractmethod
    def continuing(self, request: Mapping[str, Any], link: Link, items: list[Json]) -> Mapping[str, Any]:
        """A request with these items, in terms that the provider knows. The same object if it already was."""

    def extended(self, pending: Sequence[Json], items: Sequence[Json]) -> tuple[Json, ...]:
        return (*pending, *items)

    def caveats_after(self, before: frozenset[str], body: Json) -> frozenset[str]:
        """What later requests must know of a request's caveats and its reply, since they do not repeat the items."""
        return frozenset()

    def local_name(self, reply_id: str) -> str | None:
        """What the journal knows a local reply by. None for the id of any other."""
        found = re.match(rf"{self.id_prefix}(\w{{9}})(?=_|$)", reply_id)
        return found[0] if found and is_local_id(found[1]) else None
