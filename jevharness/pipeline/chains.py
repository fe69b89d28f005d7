"""Conversations that the Responses API holds, and that a request names only by `previous_response_id`.

The provider has never heard of a local response. So each is kept with the last id that the provider does know and
the items since then, and is on disk before the caller sees it: the next request may reach another process. A replica
may have a journal of its own, so unless the journal is on a server, the response's id carries the same, sealed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from jevharness.conversation import Conversation, Json, Message, Reply
from jevharness.errors import HomeError
from jevharness.formats.caveats import HISTORY_AT_PROVIDER
from jevharness.formats.responses import RESPONSES, items_of, local_id_in, local_name, read_items, without_id
from jevharness.formats.streams import to_json
from jevharness.pipeline.sealing import Sealer
from jevharness.runtime.lru_cache import LRUCache
from jevharness.storage.journal import Journal
from jevharness.storage.state import Link, add_link, add_response, delete_response, find_link, find_response

MAX_REMEMBERED = 1024
MAX_SEALED_BYTES = 32_000
"""Before compression, so that an id still fits in a URL."""


class Followed(NamedTuple):
    conversation: Conversation | None
    """None if the chain began where this journal could not see it."""
    request: Mapping[str, Any]
    """In terms that the provider knows."""
    link: Link | None = None
    """The chain up to this request; None if no later request can continue it."""


class Chains:
    def __init__(self, journal: Journal, sealer: Sealer) -> None:
        self._journal = journal
        self._sealer = sealer
        self._recent: LRUCache[Link] = LRUCache(MAX_REMEMBERED)

    def follow(self, request: Mapping[str, Any], served_at: str) -> Followed:
        items = self._items(request)
        previous = str(request.get("previous_response_id") or "")
        link = self._find(previous) if previous else Link()
        if link is None:
            return Followed(None, _translated(request, self._unsealed(previous), items))
        own = RESPONSES.parse({**request, "input": items}, served_at)
        # The opening system messages stay in a chain, unlike `instructions`.
        system = "\n".join(filter(None, (own.system, link.system)))
        conversation = replace(own, messages=link.messages + own.messages, system=system)
        translated = _translated(request, link, items)
        if request.get("store") is False or not conversation.caveats.isdisjoint(HISTORY_AT_PROVIDER):
            return Followed(conversation, translated)
        lasting = link.system if previous else _opening_system(items)
        link = Link(conversation.messages, lasting, link.known, (*link.pending, *items), is_chained=bool(previous))
        return Followed(conversation, translated, link)

    def translate(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        """For the other endpoints that take a history: the request in ids that the provider knows."""
        previous = str(request.get("previous_response_id") or "")
        link = (self._find(previous) or self._unsealed(previous)) if previous else Link()
        return _translated(request, link, self._items(request))

    def add_local(self, link: Link, message: Message, body: Json) -> Json | None:
        """The reply under the id to give it. None if a replica could not continue from it."""
        link = link._replace(messages=(*link.messages, message), pending=(*link.pending, *body["output"]))
        name = body["id"]
        if not self._journal.is_on_server:
            if _fits_an_id(link):
                sealed = self._sealer.seal([link.known, link.pending])
                body = body | {"id": f"{name}_{sealed}"} if sealed else body
            elif not _sends_its_history(link):
                return None
        # An `item_reference` names only its own call.
        names = [name, *(f"resp_{call.id}" for call in message.calls[1:])]
        stored = body | {"id": name}
        if not self._journal.write_now(lambda database: add_response(database, names, link, stored)):
            raise HomeError("a local response could not be stored for the request that continues it")
        self._recent.put(name, link)
        return body

    def add_reply(self, link: Link, reply: Reply, known: str = "", owed: Sequence[Json] = ()) -> Link:
        """After hidden turns the provider continues from `known`, and is `owed` the results of hidden calls."""
        link = Link((*link.messages, reply.message), link.system, known or reply.id, tuple(owed))
        self._recent.put(reply.id, link)
        if (link.known != reply.id or owed) and not self._journal.redact:
            self._journal.write_now(lambda database: add_link(database, [reply.id], link))
        return link

    def stored(self, response_id: str, delete: bool = False) -> Json | None:
        """The answer to fetching or deleting a local response. None for any other."""
        name = local_name(response_id)
        if name is None:
            return None
        if delete:
            self._journal.record(lambda database: delete_response(database, name), size=0)
            return {"id": response_id, "object": "response", "deleted": True}
        body = self._journal.read(lambda database: find_response(database, name), insist=True)
        return body and body | {"id": response_id}

    def _find(self, response_id: str) -> Link | None:
        local = local_name(response_id)
        name = local or response_id
        # Without its link, a request that names a local response can only fail.
        return self._recent.get(name) or self._journal.read(lambda db: find_link(db, name), insist=bool(local))

    def _unsealed(self, response_id: str) -> Link | None:
        """It has what the provider needs, but not the messages that the provider already holds."""
        name = local_name(response_id)
        carried = self._sealer.unseal(response_id[len(name) + 1 :]) if name else None
        return Link(known=carried[0], pending=tuple(carried[1])) if carried else None

    def _items(self, request: Mapping[str, Any]) -> list[Json]:
        items = items_of(request)
        return [self._dereferenced(item) if item.get("type") == "item_reference" else item for item in items]

    def _dereferenced(self, reference: Json) -> Json:
        """Some clients send an item that was stored as its id alone."""
        call_id = local_id_in(reference)
        link = self._find(f"resp_{call_id}") if call_id else None
        if link is None:
            return reference
        return next((item for item in link.pending if item.get("id") == reference["id"]), reference)


def _translated(request: Mapping[str, Any], link: Link | None, items: list[Json]) -> Mapping[str, Any]:
    previous = request.get("previous_response_id") or ""
    link = link or Link(known=previous)
    # The provider looks item ids up, and it has never seen ours.
    sent = [without_id(item) if local_id_in(item) else item for item in (*link.pending, *items)]
    if link.known == previous and sent == items_of(request):
        return request
    translated = {**request, "input": sent, "previous_response_id": link.known}
    if not link.known:
        del translated["previous_response_id"]
    return translated


def _opening_system(items: list[Json]) -> str:
    opening = takewhile(lambda item: item.get("role") in ("system", "developer"), items)
    return "\n".join(filter(None, read_items(opening)[0]))


def _fits_an_id(link: Link) -> bool:
    return len(to_json(link.pending)) <= MAX_SEALED_BYTES


def _sends_its_history(link: Link) -> bool:
    """Such a caller does not go on by `previous_response_id`."""
    return not link.is_chained and any(message.calls for message in link.messages[:-1])
