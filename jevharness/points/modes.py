"""What each mode makes of a decider's answer. Every point shares these."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jevharness.config import Mode
from jevharness.deciders.question import NO, NONE, Probabilities, Question
from jevharness.reasons import Reason


@dataclass
class Decision:
    """Until a mode says otherwise, every field says to do what the harness would do without a decider."""

    id: str
    question: Question = field(repr=False)
    mode: Mode
    reason: Reason
    options: list[Any]
    """What the LLM should choose from: the shortlist in assist mode, else all."""
    decided: bool = False
    """True if `answer` stands in for the LLM's choice."""
    answer: Any = None
    approved: bool = True
    """False if a guard rejects what the LLM proposed."""
    fire: bool = True
    """False if a trigger says to skip the optional module."""
    probabilities: Probabilities = field(default_factory=dict, repr=False)
    """Most likely first."""
    sampled: bool = False
    """For route in shadow: ask the cheap model too, and label this decision with whether it agreed."""

    @property
    def confidence(self) -> float:
        return next(iter(self.probabilities.values()), 0.0)

    @property
    def objection(self) -> str:
        """A guard's reason, in words for the LLM."""
        best = next(iter(self.probabilities), NONE)
        if self.approved:
            return ""
        return f'A check rejected this. Asked "{self.question.text}", it answered: {best}.'


@dataclass(frozen=True)
class Terms:
    values: Mapping[str, Any]
    threshold: float | None
    candidates: int
    proposed: str | None


def chance_wrong(probabilities: Probabilities, proposed: str) -> float:
    return sum(chance for option, chance in probabilities.items() if option != proposed)


def chance_needed(probabilities: Probabilities) -> float:
    return 1 - probabilities.get(NO, 0) - probabilities.get(NONE, 0)


def _replace(decision: Decision, terms: Terms) -> Reason:
    decision.decided = True
    decision.answer = terms.values[next(iter(decision.probabilities))]
    return Reason.ACCEPTED


def _cascade(decision: Decision, terms: Terms) -> Reason:
    if terms.threshold is None:
        return Reason.NOT_CALIBRATED
    if decision.confidence >= terms.threshold:
        return _replace(decision, terms)
    return Reason.UNSURE


def _assist(decision: Decision, terms: Terms) -> Reason:
    ranked = [terms.values[option] for option in decision.probabilities if option != NONE]
    decision.options = ranked[: terms.candidates]
    return Reason.ACCEPTED


def _guard(decision: Decision, terms: Terms) -> Reason:
    if terms.proposed is None:
        return Reason.NOTHING_PROPOSED
    if terms.threshold is None:
        return Reason.NOT_CALIBRATED
    decision.approved = chance_wrong(decision.probabilities, terms.proposed) < terms.threshold
    if decision.approved:
        return Reason.APPROVED
    return Reason.REJECTED


def _trigger(decision: Decision, terms: Terms) -> Reason:
    if terms.threshold is None:
        return Reason.NOT_CALIBRATED
    decision.fire = chance_needed(decision.probabilities) >= terms.threshold
    best = next((terms.values[option] for option in decision.probabilities if option not in (NO, NONE)), None)
    decision.decided = True
    decision.answer = best if decision.fire else terms.values.get(NO)
    return Reason.ACCEPTED


MODES: dict[Mode, Callable[[Decision, Terms], Reason]] = {
    "replace": _replace,
    "cascade": _cascade,
    "assist": _assist,
    "guard": _guard,
    "trigger": _trigger,
    "shadow": lambda decision, terms: Reason.SHADOW,
}
