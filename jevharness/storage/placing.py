"""Puts an exchange into its episode, which keeps the whole conversation however the requests were trimmed."""

from __future__ import annotations

import json
import secrets
from typing import NamedTuple

from jevharness.conversation import Conversation, Json, Message, Tool, Toolset, digest, history_digests
from jevharness.following import KEY_LENGTH, RANDOM_CALLS, Dialogue, Overlap, Trail, joined_tools
from jevharness.formats.caveats import merged_caveats
from jevharness.storage.database import Database
from jevharness.storage.predecessors import Predecessor, find_predecessors, reply_key, stored_trail
from jevharness.storage.redaction import Redact, redacted
from jevharness.storage.texts import load_text, store_entry, store_text, unstored

FLAGS = ("control", "live", "unproven", "assisted")
"""An episode has each that one of its steps has."""


class Arrival(NamedTuple):
    conversation: Conversation
    reply: Message | None
    at: float
    name: str | None
    flags: frozenset[str]


def place(database: Database, arrival: Arrival, redact: Redact | None) -> Json:
    """Store the history, and find or start its episode. Gives the step's columns that say where it is."""
    dialogue = Dialogue(arrival.conversation)
    found = find_predecessors(database, dialogue, arrival.name)
    own = [candidate for candidate in found if candidate.is_own]
    earlier = own[0] if len(own) == 1 else None
    overlap = earlier.overlap if earlier else Overlap(0)
    trail = dialogue.trail(earlier.trail if earlier else Trail(), overlap, arrival.reply)
    columns = _keys(dialogue, trail, arrival.reply) | _store_history(database, dialogue, arrival.reply, earlier, redact)
    later = _written_ahead(database, arrival, columns["mark"])
    if later:
        _join(database, arrival, later, earlier)
        return columns | {"episode": later}
    state = {
        "head": columns["reply"] or columns["request"],
        "dialogue": columns["dialogue"],
        "trail": stored_trail(trail),
        "mark": trail.stamps[-1][:KEY_LENGTH] if trail.stamps else None,
        "said": trail.said,
        "toolset": arrival.conversation.tools.digest,
        "instructions": digest(arrival.conversation.system),
        "updated": arrival.at,
        **dict.fromkeys(arrival.flags, 1),
    }
    if arrival.name:
        state["name"] = arrival.name
    if earlier:
        _continue(database, earlier, arrival.conversation, state)
        return columns | {"episode": earlier.row["id"]}
    state["untraced"] = len(own) > 1 or (not found and not arrival.name and dialogue.is_resumed)
    return columns | {"episode": _start(database, arrival, state, redact)}


def _keys(dialogue: Dialogue, trail: Trail, reply: Message | None) -> Json:
    follows = reply_key(dialogue, dialogue.replied) if dialogue.replied else None
    if reply is None:
        return {"follows": follows, "dialogue": dialogue.digests[-1], "mark": None}
    (ending,) = history_digests([reply], dialogue.digests[-1])
    mark = trail.stamps[-1][:KEY_LENGTH]
    return {"follows": follows, "dialogue": ending, "mark": mark if mark[0] == RANDOM_CALLS else ending}


def _store_history(
    database: Database, dialogue: Dialogue, reply: Message | None, earlier: Predecessor | None, redact: Redact | None
) -> Json:
    """A whole history is stored as it was sent. Of a trimmed one, what is new is added to the episode's."""
    messages = dialogue.conversation.messages
    replies = [reply] if reply else []
    sent = ["", *history_digests(messages)] if dialogue.conversation.notes else dialogue.digests
    chain = [*sent, *history_digests(replies, sent[-1])]
    columns: Json = {}
    if earlier and earlier.overlap.view:
        view = json.dumps(dialogue.view(earlier.overlap))
        columns = {"view": view, "sent_request": sent[-1], "sent_reply": chain[-1]}
        messages = tuple(dialogue.since(earlier.overlap.length))
        chain = [earlier.row["head"], *history_digests([*messages, *replies], earlier.row["head"])]
        new = range(len(chain) - 1)
    elif earlier and chain[earlier.overlap.length] == earlier.row["head"]:
        new = range(earlier.overlap.length, len(chain) - 1)
    else:
        new = unstored(database, chain)
    entries = [*messages, *replies]
    for index in new:
        store_entry(database, chain, index, redacted(entries[index], redact))
    return columns | {"request": chain[len(messages)], "reply": chain[-1] if reply else None}


def _start(database: Database, arrival: Arrival, state: Json, redact: Redact | None) -> str:
    conversation = arrival.conversation
    episode = secrets.token_hex(6)
    row = {
        "id": episode,
        "started": arrival.at,
        "start": len(conversation.messages),
        "agent": conversation.agent,
        "llm": conversation.llm,
        "output": conversation.output,
        "caveats": json.dumps(sorted(conversation.caveats)),
        "tools": _store_tools(database, conversation.tools),
        "prompt": store_text(database, redacted(conversation.system, redact)),
    }
    database.insert("episodes", row | state)
    return episode


def _continue(database: Database, earlier: Predecessor, conversation: Conversation, state: Json) -> None:
    row = earlier.row
    caveats = merged_caveats(frozenset(json.loads(row["caveats"])), conversation.caveats)
    state = state | {"caveats": json.dumps(sorted(caveats))}
    if earlier.overlap.view:
        state["trimmed"] = 1
    if row["toolset"] != conversation.tools.digest:
        known = Toolset(Tool(*tool) for tool in load_text(database, row["tools"]))
        state["tools"] = _store_tools(database, joined_tools(known, conversation.tools))
    # To set a column is to rewrite its indexes.
    changed = {name: value for name, value in state.items() if name in ("head", "trail") or row.get(name) != value}
    _update(database, row["id"], changed)


def _update(database: Database, episode: str, columns: Json) -> None:
    settings = ", ".join(f"{name} = ?" for name in columns)
    database.write(f"UPDATE episodes SET {settings} WHERE id = ?", *columns.values(), episode)


def _store_tools(database: Database, tools: Toolset) -> str:
    note = f"tools {tools.digest}"
    key: str | None = database.one("SELECT value FROM notes JOIN texts ON digest = value WHERE name = ?", note)
    if key is None:
        key = store_text(database, [*tools.values()])
        database.insert("notes", {"name": note, "value": key}, replacing="name")
    return key


def _written_ahead(database: Database, arrival: Arrival, mark: str | None) -> str | None:
    """A process may have had to wait for the journal, so the step after this one can be in it already."""
    if not arrival.reply or not arrival.reply.calls:
        return None
    found: str | None = database.one(
        """SELECT episode FROM steps AS later JOIN episodes ON episodes.id = later.episode
           WHERE follows = ? AND at > ? AND toolset = ? AND agent = ?
           AND NOT EXISTS (SELECT 1 FROM steps WHERE steps.mark = later.follows AND steps.episode = later.episode)
           ORDER BY at LIMIT 1""",
        mark,
        arrival.at,
        arrival.conversation.tools.digest,
        arrival.conversation.agent,
    )
    return found


def _join(database: Database, arrival: Arrival, later: str, earlier: Predecessor | None) -> None:
    """The episode that was written ahead takes this step, and those before it."""
    flags = set(arrival.flags)
    started = arrival.at
    start = len(arrival.conversation.messages)
    if earlier and earlier.row["id"] != later:
        (row,) = database.named("SELECT * FROM episodes WHERE id = ?", earlier.row["id"])
        flags.update(name for name in FLAGS if row[name])
        started = row["started"]
        start = row["start"]
        database.run("UPDATE steps SET episode = ? WHERE episode = ?", later, row["id"])
        database.run("DELETE FROM episodes WHERE id = ?", row["id"])
    if flags:
        _update(database, later, dict.fromkeys(flags, 1))
    database.run("UPDATE episodes SET started = ?, start = ? WHERE id = ? AND start > ?", started, start, later, start)
