"""Decisions, their labels and the outcomes of episodes, in and out of the journal's tables."""

from __future__ import annotations

import json
import time
from typing import NamedTuple

from jevharness.conversation import Json
from jevharness.deciders.question import Probabilities, Question
from jevharness.home.records import Records
from jevharness.points.modes import Decision

MAX_EXAMPLES = 20_000


class Example(NamedTuple):
    task: str
    question: Question
    label: str
    taken: str | None = None
    success: bool | None = None
    decider: str = ""
    probabilities: Probabilities | None = None
    """As that decider answered at the time."""


def add_decision(records: Records, decision: Decision, name: str | None, decider: str, config: str, ms: float) -> None:
    question = decision.question
    asked = records.store_text([question.text, question.state, question.options])
    records.run(
        "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(decision.id, time.time(), name, question.point, decision.mode, decider, asked),
            *(json.dumps(decision.probabilities), decision.reason.value, config, ms),
        ),
    )


def add_label(records: Records, decision: str, kind: str, option: str) -> None:
    """`kind` is "right" or "taken". A label may be written before its decision, by another process."""
    records.run(
        "INSERT INTO labels VALUES (?, ?, ?) ON CONFLICT (decision, kind) DO UPDATE SET option = excluded.option",
        (decision, kind, json.dumps(option)),
    )


def add_outcome(records: Records, name: str, success: bool) -> None:
    records.run(
        "INSERT INTO outcomes VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET success = excluded.success",
        (name, time.time(), int(success)),
    )


def examples(records: Records, point: str) -> list[Example]:
    """The latest decisions whose right answer is known: it was recorded, or the LLM's led to success."""
    rows = records.run(
        """SELECT d.name, d.question, body, given.option, taken.option, success, decider, probabilities
           FROM decisions d JOIN texts ON texts.digest = d.question
           LEFT JOIN labels given ON given.decision = d.id AND given.kind = 'right'
           LEFT JOIN labels taken ON taken.decision = d.id AND taken.kind = 'taken'
           LEFT JOIN outcomes ON outcomes.name = d.name
           WHERE point = ? AND (given.option IS NOT NULL OR (taken.option IS NOT NULL AND success = 1))
           ORDER BY d.at DESC LIMIT ?""",
        (point, MAX_EXAMPLES),
    ).fetchall()
    found = []
    for name, key, body, right, taken, success, decider, probabilities in reversed(rows):
        question, label = Question(point, *json.loads(body)), json.loads(right or taken)
        succeeded, answer = None if success is None else bool(success), json.loads(probabilities) or None
        found.append(Example(name or key, question, label, taken and json.loads(taken), succeeded, decider, answer))
    return found


def counts(records: Records) -> Json:
    found: Json = {}
    query = "SELECT point, reason, count(*) FROM decisions GROUP BY point, reason ORDER BY point, 3 DESC"
    for point, reason, times in records.run(query, ()).fetchall():
        found.setdefault(point, {})[reason] = times
    return found
