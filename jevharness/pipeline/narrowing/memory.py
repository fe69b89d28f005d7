"""Keeps what the caller will never send back: a conversation's list of tools, and its hidden turns.

Nothing of one conversation may enter another, however alike. So a reply is stored under all that the request shows
of its conversation. Every reply is stored, even with nothing to hide, and where two that differ meet under one key,
neither is restored. A prompt may hold a nonce, and a history may be trimmed. So a reply is also stored under what came
since the last id that nobody else can have, or without the prompt if the episode has a name.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jevharness.conversation import Conversation, Json, Message, dialogue_digests, digest, history_digests
from jevharness.following import KEY_LENGTH, has_random_id, stamp_of
from jevharness.formats.streams import to_json
from jevharness.pipeline.parsing import Incoming
from jevharness.runtime.lru_cache import LRUCache
from jevharness.storage.database import Database
from jevharness.storage.journal import Journal
from jevharness.storage.state import add_turn, find_turns

MAX_REMEMBERED = 8192
COLLIDED = "collided"


class StoredTurn(NamedTuple):
    tools: list[str] | None
    """The list, with every reply, since earlier ones may be trimmed. An empty one stands for the whole catalogue."""
    items: list[Json] | None
    """What really passed, if the caller saw less."""
    found: list[str]
    """The tools that the LLM had been shown."""
    announced: list[str] | None = None
    """The tools that were shown with the user's message before this reply."""


class TurnMemory:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._recent: LRUCache[Json] = LRUCache(MAX_REMEMBERED)

    def recall(self, incoming: Incoming, conversation: Conversation) -> list[StoredTurn]:
        """For each assistant message."""
        keys = _keys(incoming, conversation, conversation.messages)
        wanted = [key for of_reply in keys for key in of_reply]
        stored = self._journal.read(lambda database: find_turns(database, wanted)) if wanted else None
        turns = []
        for of_reply in keys:
            rows = (_merged(self._recent.get(key), (stored or {}).get(key)) for key in of_reply)
            row = next(filter(None, rows), {})
            is_same_format = row.get("format") == incoming.format.name
            items = row.get("items") if is_same_format else None
            found = row.get("found", []) if items else []
            turns.append(StoredTurn(row.get("tools"), items, found, row.get("announced")))
        return turns

    def keep(self, incoming: Incoming, conversation: Conversation, reply: Message, turn: StoredTurn) -> None:
        """On disk before the caller's next request, which may reach another process."""
        messages = (*conversation.messages, reply)
        keys = _keys(incoming, conversation, messages)[-1]
        *_, history = history_digests(messages)
        public: Json = {"mark": digest(to_json(turn.items).decode()), "tools": turn.tools, "announced": turn.announced}
        row = public | {"format": incoming.format.name, "items": turn.items, "found": turn.found}
        for key in keys:
            self._recent.put(key, _merged(row, self._recent.get(key)) or row)
        # Hidden turns are of no use once redacted, so then only this process knows them.
        written = public if self._journal.redact or not turn.items else row

        def write(database: Database) -> None:
            earlier = find_turns(database, keys)
            for key in keys:
                add_turn(database, key, history, _merged(written, earlier.get(key)) or written)

        self._journal.record(write, size=len(str(written)))


def _merged(row: Json | None, other: Json | None) -> Json | None:
    """What two rows under one key agree on."""
    if row is None or other is None:
        return row or other
    agreed = {key: row.get(key) if row.get(key) == other.get(key) else None for key in ("tools", "announced")}
    if row["mark"] == other["mark"]:
        return other | row | agreed
    return {"mark": COLLIDED} | agreed


def _keys(incoming: Incoming, conversation: Conversation, messages: Sequence[Message]) -> list[list[str]]:
    """For each assistant message, the exact key, then any that holds less."""
    caller = _caller(incoming)
    exact = digest(caller, conversation.system)
    since_random_id = ""
    keys = []
    for message, dialogue in zip(messages, dialogue_digests(messages), strict=True):
        if message.unread:
            exact = digest(exact, str(message.unread))
        if any(map(has_random_id, message.calls)):
            since_random_id = digest("since", caller, stamp_of(message))
        elif since_random_id and message.role != "system":
            since_random_id = digest(since_random_id, stamp_of(message)[:KEY_LENGTH])
        if message.role != "assistant":
            continue
        keys.append([digest("exact", exact, dialogue)])
        if since_random_id:
            keys[-1].append(since_random_id)
        elif incoming.episode:
            keys[-1].append(digest("any prompt", caller, dialogue))
    return keys


def _caller(incoming: Incoming) -> str:
    request = incoming.asked
    metadata = request.get("metadata")
    user_id = metadata.get("user_id") if isinstance(metadata, dict) else None
    names = (incoming.episode, request.get("user"), request.get("safety_identifier"), user_id)
    return digest(*map(str, names))
