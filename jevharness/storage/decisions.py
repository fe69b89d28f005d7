"""Decisions, their labels and the outcomes of episodes, in and out of the journal's tables."""

from __future__ import annotations

import json
import time
from typing import NamedTuple

from jevharness.conversation import Json
from jevharness.deciders.question import Probabilities, Question
from jevharness.points.modes import Decision
from jevharness.storage.database import Database
from jevharness.storage.redaction import Redact, redacted
from jevharness.storage.texts import store_text

MAX_EXAMPLES = 20_000


class LabelledDecision(NamedTuple):
    task: str
    question: Question
    label: str
    taken: str | None = None
    success: bool | None = None
    decider: str = ""
    probabilities: Probabilities | None = None
    """As that decider answered at the time."""


def add_decision(database: Database, decision: Decision, details: Json, redact: Redact | None) -> None:
    question = decision.question
    parts = [question.text, question.state, dict(question.options), *filter(None, [question.rules])]
    asked = redacted(parts, redact, keys=True)
    row = {"id": decision.id, "point": question.point, "mode": decision.mode, "reason": decision.reason.value}
    row["probabilities"] = json.dumps(redacted(dict(decision.probabilities), redact, keys=True))
    database.insert("decisions", details | row | {"question": store_text(database, asked)})


def add_label(database: Database, decision: str, kind: str, option: str, redact: Redact | None) -> None:
    """`kind` is "right" or "taken". A label may be written before its decision, by another process."""
    row = {"decision": decision, "kind": kind, "option": json.dumps(redacted(option, redact)), "at": time.time()}
    database.insert("labels", row, replacing="decision, kind")


def add_outcome(database: Database, name: str, success: bool) -> None:
    database.insert("outcomes", {"name": name, "at": time.time(), "success": success}, replacing="name")


def examples(database: Database, point: str, since: float) -> list[LabelledDecision]:
    """The latest decisions whose right answer is known: it was recorded, or the LLM's led to success."""
    rows = database.all(
        """SELECT d.name, d.question, body, given.option, taken.option, success, decider, probabilities
           FROM decisions d JOIN texts ON texts.digest = d.question
           LEFT JOIN labels given ON given.decision = d.id AND given.kind = 'right'
           LEFT JOIN labels taken ON taken.decision = d.id AND taken.kind = 'taken'
           LEFT JOIN outcomes ON outcomes.name = d.name
           WHERE point = ? AND d.at >= ? AND (given.option IS NOT NULL OR (taken.option IS NOT NULL AND success = 1))
           ORDER BY d.at DESC LIMIT ?""",
        *(point, since, MAX_EXAMPLES),
    )
    found = []
    for name, key, body, right, taken, success, decider, probabilities in reversed(rows):
        example = LabelledDecision(
            task=name or key,
            question=Question(point, *json.loads(body)),
            label=json.loads(right or taken),
            taken=taken and json.loads(taken),
            success=None if success is None else bool(success),
            decider=decider,
            probabilities=json.loads(probabilities) or None,
        )
        found.append(example)
    return found
