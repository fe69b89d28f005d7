"""What serving needs from the journal: what callers never send back, and what every replica must know."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from itertools import accumulate
from types import MappingProxyType
from typing import NamedTuple

from jevharness.conversation import Json, digest, history_digests
from jevharness.formats.chaining import Link
from jevharness.formats.format import fingerprint
from jevharness.storage.database import Database, marks
from jevharness.storage.texts import load_history, load_messages, load_text, store_entry, store_text, unstored

BLOCK = 16
REFUSAL_SECONDS = 3600
"""How long an LLM that rejected a local step gets none."""


def add_link(database: Database, names: list[str], link: Link) -> str:
    """Gives the digest of the link's history."""
    history = ["", *history_digests(link.messages)]
    # The caller waits for this, and a fingerprint costs about as much for a block of items as for one.
    whole = len(link.pending) - len(link.pending) % BLOCK
    blocks = [*(link.pending[start : start + BLOCK] for start in range(0, whole, BLOCK)), *link.pending[whole:]]
    pending = list(accumulate(map(fingerprint, blocks), digest, initial=""))
    for chain, entries in ((history, link.messages), (pending, blocks)):
        for index in unstored(database, chain):
            store_entry(database, chain, index, entries[index])
    row = {"at": time.time(), "history": history[-1], "known": link.known, "pending": pending[-1]}
    lasting = {"system": link.system, "fields": dict(link.fields), "caveats": sorted(link.caveats)}
    row["prompt"] = store_text(database, lasting if link.fields or link.caveats else link.system)
    for name in names:
        database.insert("links", row | {"response": name})
    return history[-1]


def add_response(database: Database, names: list[str], link: Link, body: Json) -> None:
    """A local response: its link, and its body for a caller that fetches it."""
    add_turn(database, digest("response", names[0]), add_link(database, names, link), body)


def find_response(database: Database, name: str) -> Json | None:
    key = digest("response", name)
    return find_turns(database, [key]).get(key)


def delete_response(database: Database, name: str) -> None:
    database.run("DELETE FROM turns WHERE digest = ?", digest("response", name))


def find_link(database: Database, name: str) -> Link | None:
    for history, prompt, known, pending in database.all(
        "SELECT history, prompt, known, pending FROM links WHERE response = ?", name
    ):
        blocks = load_history(database, pending)
        items = (item for block in blocks for item in (block if isinstance(block, list) else [block]))
        link = Link(load_messages(database, history), known=known, pending=tuple(items))
        lasting = load_text(database, prompt)
        if isinstance(lasting, str):
            return link._replace(system=lasting)
        return link._replace(system=lasting["system"], fields=lasting["fields"], caveats=frozenset(lasting["caveats"]))
    return None


def add_turn(database: Database, key: str, history: str, turn: Json) -> None:
    row = {"digest": key, "at": time.time(), "history": history, "body": json.dumps(turn)}
    database.insert("turns", row, replacing="digest")


def find_turns(database: Database, keys: list[str]) -> dict[str, Json]:
    batches = (keys[start : start + 500] for start in range(0, len(keys), 500))
    return {
        key: json.loads(body)
        for some in batches
        for key, body in database.all(f"SELECT digest, body FROM turns WHERE digest IN ({marks(some)})", *some)
    }


class Restrictions(NamedTuple):
    """Where jevharness has had to step back."""

    refusals: Mapping[str, float] = MappingProxyType({})
    """When each LLM was last shown to reject local steps. 0 if a history was only retold for it."""
    demoted: frozenset[tuple[str, str]] = frozenset()
    """A scope, with a tool or "" for all of it."""

    @property
    def refusing(self) -> list[str]:
        return sorted(llm for llm, at in self.refusals.items() if time.time() < at + REFUSAL_SECONDS)


def find_restrictions(database: Database) -> Restrictions:
    return Restrictions(
        dict(database.all("SELECT llm, at FROM refusals")),
        frozenset(map(tuple, database.all("SELECT scope, subject FROM watches WHERE alarm IS NOT NULL"))),
    )


def add_refusal(database: Database, llm: str, at: float) -> None:
    database.insert("refusals", {"llm": llm, "at": at}, replacing="llm" if at else "")


def forget_refusals(database: Database) -> None:
    """The rows stay, so that histories that were retold go on being so."""
    database.run("UPDATE refusals SET at = 0")


def note(database: Database, name: str) -> float:
    return float(database.one("SELECT value FROM notes WHERE name = ?", name) or 0)


def set_note(database: Database, name: str, value: float) -> None:
    database.insert("notes", {"name": name, "value": str(value)}, replacing="name")


def json_note(database: Database, name: str) -> Json:
    return dict(json.loads(database.one("SELECT value FROM notes WHERE name = ?", name) or "{}"))


def set_json_note(database: Database, name: str, value: Json) -> None:
    database.insert("notes", {"name": name, "value": json.dumps(value)}, replacing="name")
