"""Conversations that the provider holds, and that a request names only by an id: Responses chains and threads.

The provider has never heard of a local reply. So each is kept with the last id that the provider does know and the
items since then, and is on disk before the caller sees it: the next request may reach another process. A replica may
have a journal of its own, so unless the journal is on a server, the reply's id carries the same, sealed. A thread's
link needs neither, and is written with its step: its caller sends the whole history again if an id is not known.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from jevharness.conversation import Conversation, Json, Message, Reply
from jevharness.errors import HomeError
from jevharness.formats import Format
from jevharness.formats.caveats import HISTORY_AT_PROVIDER
from jevharness.formats.chaining import Chaining, Link
from jevharness.formats.responses import CHAINS, local_id_in
from jevharness.formats.streams import to_json
from jevharness.pipeline.sealing import Sealer
from jevharness.runtime.lru_cache import LRUCache
from jevharness.storage.journal import Journal
from jevharness.storage.state import add_link, add_response, delete_response, find_link, find_response

MAX_REMEMBERED = 1024
MAX_SEALED_BYTES = 32_000
"""Before compression, so that an id still fits in a URL."""


class OpenChain(NamedTuple):
    """A chain up to a request whose reply a later request can continue."""

    format: Format
    chaining: Chaining
    link: Link

    def after(self, message: Message, body: Json) -> Link:
        caveats = self.chaining.caveats_after(self.link.caveats, body)
        return self.link._replace(messages=(*self.link.messages, message), caveats=caveats)

    def after_unkept(self, message: Message, body: Json) -> Link:
        """With a reply that the provider does not hold."""
        return self.after(message, body)._replace(pending=(*self.link.pending, *self.format.replayed({}, body)))


class Followed(NamedTuple):
    conversation: Conversation | None
    """None if the chain began where this journal could not see it."""
    request: Mapping[str, Any]
    """In terms that the provider knows."""
    chain: OpenChain | None = None


class Chains:
    def __init__(self, journal: Journal, sealer: Sealer) -> None:
        self._journal = journal
        self._sealer = sealer
        self._recent: LRUCache[Link] = LRUCache(MAX_REMEMBERED)

    def follow(self, format: Format, request: Mapping[str, Any], served_at: str) -> Followed:
        chaining = format.chaining(request)
        if chaining is None:
            return Followed(format.parse(request, served_at), request)
        items = self._items(format, request)
        previous = chaining.previous(request)
        link = self._find(chaining, previous) if previous else Link()
        if link is None:
            return Followed(None, chaining.continuing(request, self._unsealed(chaining, previous), items))
        own = format.parse({**link.fields, **request, format.history_field: items}, served_at)
        conversation = replace(
            own,
            messages=link.messages + own.messages,
            system="\n".join(filter(None, (own.system, link.system))),
            caveats=own.caveats | link.caveats,
        )
        translated = chaining.continuing(request, link, items)
        if not chaining.is_kept(request) or not conversation.caveats.isdisjoint(HISTORY_AT_PROVIDER):
            return Followed(conversation, translated)
        if not previous:
            fields = {name: request[name] for name in chaining.lasting_fields if name in request}
            link = Link(system=_opening_system(format, items), fields=fields)
        link = link._replace(
            messages=conversation.messages,
            pending=chaining.extended(link.pending, items),
            caveats=conversation.caveats,
            is_chained=bool(previous),
        )
        return Followed(conversation, translated, OpenChain(format, chaining, link))

    def translate(self, format: Format, request: Mapping[str, Any]) -> Mapping[str, Any]:
        """For the other endpoints that take a history: the request in ids that the provider knows."""
        chaining = format.chaining(request)
        if chaining is None:
            return format.repaired(request, format.demands(request, "").repair)
        previous = chaining.previous(request)
        link = (self._find(chaining, previous) or self._unsealed(chaining, previous)) if previous else Link()
        return chaining.continuing(request, link, self._items(format, request))

    def add_local(self, chain: OpenChain, message: Message, body: Json) -> Json | None:
        """The reply under the id to give it. None if a replica could not continue from it."""
        link = chain.after_unkept(message, body)
        name = body["id"]
        if not self._journal.is_on_server:
            if _fits_an_id(link):
                sealed = self._sealer.seal([link.known, link.pending])
                body = body | {"id": f"{name}_{sealed}"} if sealed else body
            elif not _sends_its_history(link):
                return None
        # An `item_reference` names only its own call.
        names = [name, *(chain.chaining.id_prefix + call.id for call in message.calls[1:])]
        stored = body | {"id": name}
        if not self._journal.write_now(lambda database: add_response(database, names, link, stored)):
            raise HomeError("a local response could not be stored for the request that continues it")
        self._recent.put(name, link)
        return body

    def add_reply(self, chain: OpenChain, reply: Reply, body: Json, known: str = "", owed: Sequence[Json] = ()) -> Link:
        """After hidden turns the provider continues from `known`, and is `owed` the results of hidden calls."""
        link = chain.after(reply.message, body)._replace(known=known or reply.id, pending=tuple(owed))
        self._recent.put(reply.id, link)
        if (link.known != reply.id or owed) and not self._journal.redact:
            self._journal.write_now(lambda database: add_link(database, [reply.id], link))
        return link

    def add_unkept_reply(self, chain: OpenChain, reply: Reply, body: Json) -> Link:
        """The provider does not hold it, so the next request that goes out has it."""
        return self._recent.put(reply.id, chain.after_unkept(reply.message, body))

    def stored(self, response_id: str, delete: bool = False) -> Json | None:
        """The answer to fetching or deleting a local response. None for any other."""
        name = CHAINS.local_name(response_id)
        if name is None:
            return None
        if delete:
            self._journal.record(lambda database: delete_response(database, name), size=0)
            return {"id": response_id, "object": "response", "deleted": True}
        body = self._journal.read(lambda database: find_response(database, name), insist=True)
        return body and body | {"id": response_id}

    def _find(self, chaining: Chaining, reply_id: str) -> Link | None:
        local = chaining.local_name(reply_id)
        name = local or reply_id
        # Without its link, a request that names a local reply can only fail.
        return self._recent.get(name) or self._journal.read(lambda db: find_link(db, name), insist=bool(local))

    def _unsealed(self, chaining: Chaining, reply_id: str) -> Link:
        """What the provider needs, without the messages that it holds. The id itself, if that carries nothing."""
        name = chaining.local_name(reply_id)
        carried = self._sealer.unseal(reply_id[len(name) + 1 :]) if name else None
        return Link(known=carried[0], pending=tuple(carried[1])) if carried else Link(known=reply_id)

    def _items(self, format: Format, request: Mapping[str, Any]) -> list[Json]:
        items = format.history(request)
        return [self._dereferenced(item) if item.get("type") == "item_reference" else item for item in items]

    def _dereferenced(self, reference: Json) -> Json:
        """Some clients send an item that was stored as its id alone."""
        call_id = local_id_in(reference)
        link = self._find(CHAINS, CHAINS.id_prefix + call_id) if call_id else None
        if link is None:
            return reference
        return next((item for item in link.pending if item.get("id") == reference["id"]), reference)


def _opening_system(format: Format, items: list[Json]) -> str:
    opening = [*takewhile(lambda item: item.get("role") in ("system", "developer"), items)]
    return format.parse({format.history_field: opening}).system if opening else ""


def _fits_an_id(link: Link) -> bool:
    return len(to_json(link.pending)) <= MAX_SEALED_BYTES


def _sends_its_history(link: Link) -> bool:
    """Such a caller does not go on by `previous_response_id`."""
    return not link.is_chained and any(message.calls for message in link.messages[:-1])
