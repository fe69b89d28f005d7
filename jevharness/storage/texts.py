"""Texts and histories, each stored once."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from jevharness.conversation import Call, Message, digest
from jevharness.runtime.pacing import paced
from jevharness.storage.database import Database, marks

NEAR = 20

_CHAIN = """WITH RECURSIVE chain (digest, parent, message, depth) AS (
    SELECT digest, parent, message, 0 FROM histories WHERE digest = ?
    UNION ALL
    SELECT h.digest, h.parent, h.message, depth + 1 FROM histories h JOIN chain ON h.digest = chain.parent)"""


def store_text(database: Database, value: object) -> str:
    # A list may be a whole catalogue, which one call into C would hold the interpreter for.
    body = f"[{', '.join(map(json.dumps, paced(value)))}]" if isinstance(value, list) else json.dumps(value)
    database.insert("texts", {"digest": (key := digest(body)), "body": body})
    return key


def load_text(database: Database, key: str) -> Any:
    return json.loads(database.one("SELECT body FROM texts WHERE digest = ?", key))


def unstored(database: Database, chain: Sequence[str]) -> range:
    """`chain` is "", then the digest at each message. Gives the positions of the messages that are new."""
    last = len(chain) - 1
    # Nearly always only the last few are new. Further back, to store some again costs less than to ask about each.
    distances = [*range(NEAR), *(NEAR << shift for shift in range(last.bit_length()))]
    lengths = {chain[last - distance]: last - distance for distance in distances if distance < last}
    if not lengths:
        return range(0)
    stored = database.all(f"SELECT digest FROM histories WHERE digest IN ({marks(lengths)})", *lengths)
    known = max((lengths[key] for (key,) in stored), default=0)
    return range(known, len(chain) - 1)


def store_entry(database: Database, chain: Sequence[str], index: int, message: object) -> None:
    database.insert(
        "histories", {"digest": chain[index + 1], "parent": chain[index], "message": store_text(database, message)}
    )


def load_history(database: Database, head: str) -> list[Any]:
    body = "SELECT body FROM texts WHERE texts.digest = message"
    rows = database.all(f"{_CHAIN} SELECT ({body}) FROM chain ORDER BY depth DESC", head)
    return [json.loads(body) for (body,) in rows]


def load_digests(database: Database, head: str) -> list[str]:
    return [key for (key,) in database.all(f"{_CHAIN} SELECT digest FROM chain ORDER BY depth DESC", head)]


def load_messages(database: Database, head: str) -> tuple[Message, ...]:
    fields = load_history(database, head)
    return tuple(
        Message(role, text, tuple(Call(*call) for call in calls), *rest) for role, text, calls, *rest in fields
    )
