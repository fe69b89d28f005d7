"""Puts a question to a point's decider, applies the point's mode, and records the decision."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jevharness.config import LEARNED, Point, RoutePoint, switch
from jevharness.conversation import Conversation, Json, digest, history_digests
from jevharness.deciders.question import NONE, Answerer, Question, checked
from jevharness.monitoring import telemetry
from jevharness.pipeline.episodes import current_name
from jevharness.pipeline.oversight import Oversight
from jevharness.points.modes import MODES, Decision, Terms
from jevharness.points.questions import Options, ask, name_of
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage import decisions
from jevharness.storage.installation import Installation
from jevharness.storage.journal import Journal

NOTHING: Any = object()


@dataclass(frozen=True)
class PosedQuestion:
    """A question that is ready for its decider."""

    untouched: Decision
    """What the harness would do without a decider."""
    answerer: Answerer | None
    terms: Terms
    shadow_reason: Reason
    row: Json
    started: float


class Deciding:
    def __init__(self, journal: Journal, failures: Failures, oversight: Oversight) -> None:
        self._journal = journal
        self._failures = failures
        self._oversight = oversight

    def decide(
        self,
        installed: Installation,
        name: str,
        state: Any,
        options: Options = None,
        proposed: Any = NOTHING,
        wording: str = "",
    ) -> Decision:
        started = time.perf_counter()
        forced = switch()
        point = _point(installed, name, is_off=forced == "off")
        question, values = ask(name, point, state, options, wording)
        everything = [value for option, value in values.items() if option != NONE]
        if forced == "off":
            return Decision(secrets.token_hex(8), question, "shadow", Reason.OFF, everything)
        learned = installed.model.points.get(name) if installed.model else None
        scope = learned.id if learned else ""
        held = self._oversight.shadow_reason(scope, installed.config.control, None)
        mode = "shadow" if forced or held else point.mode
        is_sampled = mode == "shadow" and _is_sampled(point, question)
        untouched = Decision(secrets.token_hex(8), question, mode, Reason.OFF, everything, sampled=is_sampled)
        answerer, signature, threshold = installed.answerer(name, point)
        terms = Terms(values, threshold, point.candidates, None if proposed is NOTHING else name_of(proposed))
        row = _context_of(state) | {"decider": signature, "model": scope or None, "config": installed.config.hash}
        posed = PosedQuestion(untouched, answerer, terms, held or Reason.SHADOW, row, started)
        if terms.proposed is not None:
            self.label(untouched.id, "taken", proposed)
        if mode == "shadow" and point.decider != LEARNED:
            self._journal.run_in_background(partial(self._settle, posed))
            return replace(untouched, reason=posed.shadow_reason)
        return self._settle(posed)

    def label(self, decision: str, kind: str, value: Any) -> None:
        if switch() == "off":
            return
        option = name_of(value)
        self._journal.record(
            lambda database: decisions.add_label(database, decision, kind, option, self._journal.redact),
            size=len(option),
        )

    def _settle(self, posed: PosedQuestion) -> Decision:
        decision, is_vetoed = self._oversight.between_hooks(
            lambda: posed.untouched.question, partial(self._answer, posed), lambda _, answered: answered
        )
        if decision is None or is_vetoed:
            probabilities = decision.probabilities if decision else {}
            decision = replace(posed.untouched, reason=Reason.VETOED, probabilities=probabilities)
        if decision.reason is Reason.SHADOW:
            decision = replace(decision, reason=posed.shadow_reason)
        self._record(posed, decision)
        return decision

    def _answer(self, posed: PosedQuestion) -> Decision:
        question = posed.untouched.question
        if posed.answerer is None:
            return replace(posed.untouched, reason=Reason.NO_MODEL)
        if not question.options:
            return replace(posed.untouched, reason=Reason.NO_CANDIDATE)
        with self._failures.caught("decider"):
            (probabilities,) = checked([question], posed.answerer.answer([question]))
            decision = replace(posed.untouched, probabilities=probabilities)
            reason = MODES[decision.mode](decision, posed.terms)
            return replace(decision, reason=reason)
        return replace(posed.untouched, reason=Reason.FAILURE)

    def _record(self, posed: PosedQuestion, decision: Decision) -> None:
        milliseconds = 1000 * (time.perf_counter() - posed.started)
        row = posed.row | {"ms": milliseconds}
        # The caller may change its own.
        copy = replace(decision)
        self._journal.record(
            lambda database: decisions.add_decision(database, copy, row, self._journal.redact),
            size=len(str(decision.question)),
        )
        with self._failures.caught("telemetry"):
            details: Json = {"jevharness.confidence": decision.confidence}
            telemetry.report(decision.question.point, decision.reason.value, milliseconds, details)


def _point(installed: Installation, name: str, is_off: bool) -> Point:
    points = installed.config.points.by_name
    if name in points:
        return points[name]
    if is_off or installed.broken:
        return Point(question=name)
    raise ValueError(f"There is no point {name!r}. Use {', '.join(points)}, or define it under `points`.")


def _context_of(state: Any) -> Json:
    """When a question was asked, and in which episode."""
    histories = [*history_digests(state.messages)] if isinstance(state, Conversation) else []
    return {"at": time.time(), "name": current_name.get(), "history": histories[-1] if histories else None}


def _is_sampled(point: Point, question: Question) -> bool:
    return isinstance(point, RoutePoint) and int(digest(question.state)[:8], 16) < point.sample * 2**32
