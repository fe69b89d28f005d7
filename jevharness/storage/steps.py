"""Steps, into the journal's tables."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field

from jevharness.conversation import Conversation, Json, Reply, TokenUsage, is_local_id
from jevharness.formats.chaining import Link
from jevharness.reasons import Reason
from jevharness.storage.database import Database
from jevharness.storage.placing import FLAGS, Arrival, place
from jevharness.storage.redaction import Redact, redacted_arguments
from jevharness.storage.state import add_link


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
    """What the decider proposed, and why each proposal was accepted or not."""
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


def add_step(database: Database, step: StepRecord, redact: Redact | None, is_retry: bool) -> None:
    # A batch that timed out is sent again, though it may have been written after all.
    if is_retry and database.one("SELECT 1 FROM steps WHERE id = ?", step.id):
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
        flags = frozenset(name for name in FLAGS if getattr(step, name))
        reply = step.reply.message if step.reply else None
        row |= place(database, Arrival(step.conversation, reply, step.at, step.name, flags), redact)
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
