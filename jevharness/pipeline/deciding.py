"""Puts a question to a point's decider, applies the point's mode, and records the decision."""

from __future__ import annotations

import secrets
import time
from dataclasses import replace
from typing import Any

from jevharness.config import LEARNED, Point, RoutePoint, switch
from jevharness.conversation import Conversation, digest, history_digests
from jevharness.deciders.question import NONE, Answerer, Question, checked
from jevharness.monitoring import telemetry
from jevharness.monitoring.drift import WHOLE
from jevharness.pipeline.control import is_named_control
from jevharness.pipeline.episodes import current_name
from jevharness.pipeline.hooks import Hooks
from jevharness.points.modes import MODES, Decision, Terms
from jevharness.points.questions import Options, ask, name_of
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage import decisions
from jevharness.storage.installation import Installation
from jevharness.storage.journal import Journal

NOTHING: Any = object()


class Deciding:
    def __init__(self, journal: Journal, failures: Failures, hooks: Hooks) -> None:
        self._journal, self._failures, self._hooks = journal, failures, hooks

    def decide(
        self,
        installed: Installation,
        name: str,
        state: Any,
        options: Options = None,
        proposed: Any = NOTHING,
        wording: str = "",
        point: Point | None = None,
    ) -> Decision:
        """`point` stands in for the configured settings."""
        started, points, forced = time.perf_counter(), installed.config.points.by_name, switch()
        if name not in points and forced != "off" and not installed.broken:
            raise ValueError(f"There is no point {name!r}. Use {', '.join(points)}, or define it under `points`.")
        point = point or points.get(name) or Point(question=name)
        question, values = ask(name, point, state, options, wording)
        everything = [value for option, value in values.items() if option != NONE]
        untouched = Decision(secrets.token_hex(8), question, "shadow" if forced else point.mode, Reason.OFF, everything)
        if forced == "off":
            return untouched
        episode, learned = current_name.get(), installed.model.points.get(name) if installed.model else None
        held = Reason.DEMOTED if learned and (learned.id, WHOLE) in self._journal.setbacks().demoted else None
        held = held or (Reason.CONTROL if episode and is_named_control(episode, installed.config.control) else None)
        untouched.mode = "shadow" if held else untouched.mode
        untouched.sampled = untouched.mode == "shadow" and _is_sampled(point, question)
        answerer, signature, threshold = installed.answerer(name, point)
        terms = Terms(values, threshold, point.candidates, None if proposed is NOTHING else name_of(proposed))
        history = [*history_digests(state.messages)][-1:] if isinstance(state, Conversation) else []
        details: dict[str, Any] = {
            "at": time.time(),
            "name": episode,
            "history": next(iter(history), None),
            "decider": signature,
        }
        details |= {"model": learned and learned.id, "config": installed.config.hash}

        def settle() -> Decision:
            decision = self._settled(untouched, answerer, terms)
            decision.reason = held if held and decision.reason is Reason.SHADOW else decision.reason
            row, stored = details | {"ms": (ms := 1000 * (time.perf_counter() - started))}, replace(decision)
            self._journal.record(
                lambda database: decisions.add_decision(database, stored, row, self._journal.redact),
                size=len(str(question)),
            )
            with self._failures.caught("telemetry"):
                telemetry.report(name, decision.reason.value, ms, {"jevharness.confidence": decision.confidence})
            return decision

        if terms.proposed is not None:
            self.label(untouched.id, "taken", proposed)
        if untouched.mode == "shadow" and point.decider != LEARNED:
            self._journal.aside(settle)
            return replace(untouched, reason=held or Reason.SHADOW)
        return settle()

    def label(self, decision: str, kind: str, value: Any) -> None:
        if switch() != "off":
            option = name_of(value)
            self._journal.record(
                lambda database: decisions.add_label(database, decision, kind, option, self._journal.redact),
                size=len(option),
            )

    def _settled(self, untouched: Decision, answerer: Answerer | None, terms: Terms) -> Decision:
        question = untouched.question
        if not self._hooks.allow(self._hooks.before, question):
            return replace(untouched, reason=Reason.VETOED)
        decision = replace(untouched, reason=Reason.NO_CANDIDATE if answerer else Reason.NO_MODEL)
        if answerer and question.options:
            decision.reason = Reason.FAILURE
            with self._failures.caught("decider"):
                (decision.probabilities,) = checked([question], answerer.answer([question]))
                decision.reason = MODES[decision.mode](decision, terms)
        if not self._hooks.allow(self._hooks.after, decision):
            return replace(untouched, reason=Reason.VETOED, probabilities=decision.probabilities)
        return decision


def _is_sampled(point: Point, question: Question) -> bool:
    return isinstance(point, RoutePoint) and int(digest(question.state)[:8], 16) < point.sample * 2**32
