"""Conversations that the Responses API holds, and that a request names only by `previous_response_id`.

The provider has never heard of a local response. So each is kept with the last id that the provider does know and
the items since then, and is on disk before the caller sees it: the next request may reach another process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jevharness.conversation import Conversation, Json, Message, Reply
from jevharness.formats.caveats import HISTORY_AT_PROVIDER
from jevharness.formats.responses import RESPONSES, items_of, local_id_in, read_items
from jevharness.runtime.recent import Recent
from jevharness.storage.journal import Journal
from jevharness.storage.state import Link, add_link, find_link

MAX_REMEMBERED = 1024


class Followed(NamedTuple):
    conversation: Conversation | None
    """None if the chain began where this journal could not see it."""
    request: Mapping[str, Any]
    """In terms that the provider knows."""
    link: Link | None = None
    """The chain up to this request; None if no later request can continue it."""


class Chains:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._recent: Recent[Link] = Recent(MAX_REMEMBERED)

    def follow(self, request: Mapping[str, Any], served_at: str) -> Followed:
        given = items_of(request)
        items = [self._dereferenced(item) if item.get("type") == "item_reference" else item for item in given]
        previous = request.get("previous_response_id")
        link = self._find(previous) if previous else Link()
        if link is None:
            return Followed(None, request)
        sent = [*map(_without_local_id, (*link.pending, *items))]
        if link.known != (previous or "") or sent != given:
            request = {key: value for key, value in request.items() if key != "previous_response_id"}
            request |= {"input": sent} | ({"previous_response_id": link.known} if link.known else {})
        own = RESPONSES.parse({**request, "input": items, "previous_response_id": previous}, served_at)
        # The opening system messages stay in a chain, unlike `instructions`.
        system = "\n".join(filter(None, (own.system, link.system)))
        conversation = replace(own, messages=link.messages + own.messages, system=system)
        if request.get("store") is False or not conversation.caveats.isdisjoint(HISTORY_AT_PROVIDER):
            return Followed(conversation, request)
        lasting = link.system if previous else "\n".join(filter(None, read_items(items)[0]))
        return Followed(
            conversation, request, Link(conversation.messages, lasting, link.known, (*link.pending, *items))
        )

    def add_local(self, link: Link, message: Message, body: Json) -> bool:
        """False if the reply could not be stored, and so must not be given."""
        link = link._replace(messages=(*link.messages, message), pending=(*link.pending, *body["output"]))
        names = [body["id"], *(f"resp_{call.id}" for call in message.calls[1:])]
        self._recent.put(body["id"], link)
        return self._journal.write_now(lambda database: add_link(database, names, link))

    def add_reply(self, link: Link, reply: Reply, known: str = "", owed: Sequence[Json] = ()) -> Link:
        """After hidden turns the provider continues from `known`, and is `owed` the results of hidden calls."""
        link = Link((*link.messages, reply.message), link.system, known or reply.id, tuple(owed))
        self._recent.put(reply.id, link)
        if (link.known != reply.id or owed) and not self._journal.redact:
            self._journal.write_now(lambda database: add_link(database, [reply.id], link))
        return link

    def _find(self, name: str) -> Link | None:
        return self._recent.get(name) or self._journal.read(lambda database: find_link(database, name))

    def _dereferenced(self, reference: Json) -> Json:
        """Some clients send an item that was stored as its id alone."""
        call_id = local_id_in(reference)
        link = self._find(f"resp_{call_id}") if call_id else None
        return (
            next((item for item in link.pending if item.get("id") == reference["id"]), reference) if link else reference
        )


def _without_local_id(item: Json) -> Json:
    """The provider looks item ids up, and it has never seen ours."""
    return {key: value for key, value in item.items() if key != "id"} if local_id_in(item) else item
