"""Steps, into the journal's tables and the episodes that they belong to."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field

from jevharness.conversation import (
    Conversation,
    Json,
    Reply,
    TokenUsage,
    dialogue_digests,
    history_digests,
    is_local_id,
)
from jevharness.formats.caveats import merged_caveats
from jevharness.reasons import Reason
from jevharness.storage.database import Database, marks
from jevharness.storage.redaction import Redact, redacted, redacted_arguments
from jevharness.storage.state import Link, add_link
from jevharness.storage.texts import store_entry, store_text, unstored

HEADS_AT_ONCE = 256

_FLAGS = ("control", "live", "unproven", "assisted")


@dataclass(frozen=True)
class StepRecord:
    """One request, and what became of it."""

    at: float
    config: str
    reason: Reason
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    name: str | None = None
    conversation: Conversation | None = None
    """None if the request could not be read, or the provider did not accept it."""
    llm: str | None = None
    model: int | None = None
    answer: Json | None = None
    """What the decider proposed, and the ruling on each proposal."""
    reply: Reply | None = None
    error: str | None = None
    decide_ms: float = 0
    llm_ms: float | None = None
    control: bool = False
    live: bool = False
    unproven: bool = False
    assisted: bool = False
    changed: str = ""
    blocked_by: str | None = None
    facts: Json | None = None
    """What `drift` needs to know of it."""
    link: Link | None = None
    listed: list[str] | None = None
    hidden_calls: int = 0

    @property
    def missed(self) -> list[str]:
        """Tools that were not listed, and that the LLM used here for the first time."""
        if self.listed is None or not self.reply or not self.conversation:
            return []
        known = {*self.listed, *(call.name for call in self.conversation.calls)}
        return sorted({call.name for call in self.reply.message.calls} - known)

    @property
    def size(self) -> int:
        """About how much text it keeps in memory."""
        asked = self.conversation.size if self.conversation else 0
        return asked + (self.reply.message.size if self.reply else 0)


def add_step(database: Database, step: StepRecord, redact: Redact | None) -> None:
    # A batch that timed out is sent again, though it may have been written after all.
    if database.one("SELECT 1 FROM steps WHERE id = ?", step.id):
        return
    calls = step.reply.message.calls if step.reply else ()
    usage = step.reply.usage if step.reply else TokenUsage()
    row: Json = {
        **{name: getattr(step, name) for name in ("id", "at", "config", "llm", "model", "control", "error")},
        **{name: getattr(step, name) for name in ("blocked_by", "hidden_calls", "decide_ms", "llm_ms")},
        **{f"{kind}_tokens": count if isinstance(count, int) else 0 for kind, count in usage._asdict().items()},
        "local": step.reason is Reason.ACCEPTED,
        "reason": step.reason.value,
        "answer": _answer(step.answer, redact),
        "changed": step.changed or None,
        "facts": json.dumps(step.facts) if step.facts else None,
        "tools_listed": len(step.listed) if step.listed else None,
        "missed": json.dumps(step.missed) if step.missed else None,
        "calls": len(calls),
        "local_ids": " ".join(call.id for call in calls if is_local_id(call.id)) or None,
    }
    if step.conversation:
        row |= _place(database, step, step.conversation, redact)
    if step.link and step.reply:
        add_link(database, [step.reply.id], step.link)
    database.insert("steps", row)


def set_answer(database: Database, step_id: str, answer: Json, redact: Redact | None) -> None:
    database.run("UPDATE steps SET answer = ? WHERE id = ?", _answer(answer, redact), step_id)


def _answer(answer: Json | None, redact: Redact | None) -> str | None:
    if answer is None:
        return None
    proposals = [
        proposal | {"arguments": redacted_arguments(proposal["arguments"], redact)} for proposal in answer["proposals"]
    ]
    return json.dumps(answer | {"proposals": proposals})


def _place(database: Database, step: StepRecord, conversation: Conversation, redact: Redact | None) -> Json:
    """Store the history, and find or start its episode."""
    asked = len(conversation.messages)
    messages = [*conversation.messages, step.reply.message] if step.reply else conversation.messages
    chain = ["", *history_digests(messages)]
    for index in unstored(database, chain):
        store_entry(database, chain, index, redacted(messages[index], redact))
    dialogue = ["", *dialogue_digests(messages)] if conversation.notes else chain
    ending = dialogue[-1] if conversation.notes else None
    replies = [dialogue[index + 1] for index in range(asked) if messages[index].role == "assistant"]
    toolset = conversation.tools.digest
    earlier = _continued(database, [dialogue[asked], *reversed(replies)], toolset)
    later = _written_ahead(database, step, dialogue[-1], toolset) if step.reply and step.reply.message.calls else None
    episode = later or earlier or _start(database, step, conversation, redact)
    if later and earlier and later != earlier:
        _merge(database, earlier, later)
    _mark(database, episode, step, conversation.caveats)
    if later:
        _extend_back(database, later, step.at, asked)
    else:
        query = "UPDATE episodes SET head = ?, dialogue = ?, updated = ? WHERE id = ?"
        database.run(query, chain[-1], ending, step.at, episode)
    return {
        "episode": episode,
        "follows": replies[-1] if replies else None,
        "request": chain[asked],
        "reply": chain[-1] if step.reply else None,
        "dialogue": ending if step.reply else None,
    }


def _continued(database: Database, heads: list[str], toolset: str) -> str | None:
    """Among episodes that are alike so far, any will do. One that ends in a failed request is being retried."""
    # Nearly always it is the last reply, or the request itself. The rest are asked for in bulk.
    batches = [heads[:2], *(heads[start : start + HEADS_AT_ONCE] for start in range(2, len(heads), HEADS_AT_ONCE))]
    for batch in batches:
        query = f"""SELECT coalesce(dialogue, head), id FROM episodes
                    WHERE (head IN ({marks(batch)}) OR dialogue IN ({marks(batch)})) AND toolset = ? ORDER BY updated"""
        latest = dict(database.all(query, *batch, *batch, toolset))
        if episode := next((latest[head] for head in batch if head in latest), None):
            return str(episode)
    return None


def _mark(database: Database, episode: str, step: StepRecord, caveats: frozenset[str]) -> None:
    known = frozenset(json.loads(database.one("SELECT caveats FROM episodes WHERE id = ?", episode)))
    flags = ", ".join(f"{name} = {name} | {int(getattr(step, name))}" for name in _FLAGS)
    query = f"UPDATE episodes SET {flags}, name = coalesce(?, name), caveats = ? WHERE id = ?"
    database.run(query, step.name, json.dumps(sorted(merged_caveats(known, caveats))), episode)


def _written_ahead(database: Database, step: StepRecord, reply: str, toolset: str) -> str | None:
    """Processes write in batches, so the step after this one may be in the journal already."""
    query = """SELECT episode FROM steps JOIN episodes ON episodes.id = episode
               WHERE follows = ? AND at > ? AND toolset = ? ORDER BY at LIMIT 1"""
    found: str | None = database.one(query, reply, step.at, toolset)
    query = "SELECT 1 FROM steps WHERE coalesce(dialogue, reply) = ? AND episode = ?"
    known = found and database.one(query, reply, found)
    return None if known else found


def _merge(database: Database, earlier: str, later: str) -> None:
    (row,) = database.named("SELECT * FROM episodes WHERE id = ?", earlier)
    flags = ", ".join(f"{name} = {name} | {row[name]}" for name in _FLAGS)
    database.run(f"UPDATE episodes SET {flags} WHERE id = ?", later)
    _extend_back(database, later, row["started"], row["start"])
    database.run("UPDATE steps SET episode = ? WHERE episode = ?", later, earlier)
    database.run("DELETE FROM episodes WHERE id = ?", earlier)


def _extend_back(database: Database, episode: str, started: float, start: int) -> None:
    database.run(
        "UPDATE episodes SET started = ?, start = ? WHERE id = ? AND start > ?", started, start, episode, start
    )


def _start(database: Database, step: StepRecord, conversation: Conversation, redact: Redact | None) -> str:
    toolset = conversation.tools.digest
    tools = database.one("SELECT value FROM notes JOIN texts ON digest = value WHERE name = ?", f"tools {toolset}")
    if tools is None:
        tools = store_text(database, [*conversation.tools.values()])
        database.insert("notes", {"name": f"tools {toolset}", "value": tools}, replacing="name")
    row = {"id": secrets.token_hex(6), "started": step.at, "updated": step.at, "head": "", "llm": conversation.llm}
    row |= {"start": len(conversation.messages), "tools": tools, "toolset": toolset, "output": conversation.output}
    row["caveats"] = json.dumps(sorted(conversation.caveats))
    row["agent"] = conversation.agent
    database.insert("episodes", row | {"prompt": store_text(database, redacted(conversation.system, redact))})
    return str(row["id"])


def in_control(database: Database, history: str) -> bool:
    return bool(database.one("SELECT 1 FROM steps WHERE (reply = ? OR dialogue = ?) AND control = 1", history, history))
