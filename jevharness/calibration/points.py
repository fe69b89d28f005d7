"""Thresholds for a point's modes, from held-out answers to labelled questions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jevharness.calibration.bound import Cluster, waste_bound
from jevharness.calibration.cost_benefit import Case, cost_benefit_threshold, estimate_error_cost
from jevharness.calibration.threshold import fewest_tasks
from jevharness.config import Calibration
from jevharness.conversation import digest
from jevharness.deciders.chain import SURE
from jevharness.deciders.question import NO, NONE, YES, Probabilities, likeliest
from jevharness.points.modes import chance_needed, chance_wrong
from jevharness.policy.evidence import Gate, PointEvidence

GRID = (0.9995, 0.999, 0.998, 0.995, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5)
GATES = (*GRID, 0.4, 0.3, 0.2, 0.1, 0.05)


class Answered(NamedTuple):
    task: str
    probabilities: Probabilities
    label: str
    taken: str | None = None
    """What the LLM chose, if that was recorded."""
    success: bool | None = None

    @property
    def best(self) -> str:
        return likeliest(self.probabilities)


class Trial(NamedTuple):
    task: str
    score: float
    hit: bool


def calibrate_point(
    point: str,
    answers: Sequence[Answered],
    wanted: Calibration,
    answers_at: Callable[[float], Sequence[Answered]],
    risk: float,
) -> PointEvidence:
    """`answers_at` gives those of a cascade with some threshold, on which a chain's depend, and `risk` is its own."""

    def acting(threshold: float) -> list[Answered]:
        # At these points a "no" is what happens anyway, so right ones must not hide wrong uses of "yes".
        return [answer for answer in answers_at(threshold) if point not in ("terminate", "route") or answer.best == YES]

    def accepted_at(threshold: float) -> list[Trial]:
        trials = (
            Trial(answer.task, answer.probabilities[answer.best], answer.best == answer.label)
            for answer in acting(threshold)
        )
        return [trial for trial in trials if trial.score >= threshold]

    most = wanted.max_write_error if point == "terminate" else wanted.max_error
    if wanted.rule == "cost_benefit" and point != "terminate":
        threshold = _by_cost(acting(SURE), wanted)
    else:
        threshold = _descend(accepted_at, most, risk)
    accepted = [] if threshold is None else accepted_at(threshold)
    needed = [
        Trial(answer.task, chance_needed(answer.probabilities), answer.label not in (NO, NONE)) for answer in answers
    ]
    return PointEvidence(
        examples=len(answers),
        tasks=len({answer.task for answer in answers}),
        accuracy=sum(answer.best == answer.label for answer in answers) / len(answers),
        threshold=threshold,
        delegated=len(accepted) / len(answers_at(SURE)),
        error_bound=waste_bound(clusters(accepted), risk),
        max_error=most,
        rule=wanted.rule,
        guard=_gate([*_proposals(answers)], wanted.max_error, wanted.risk),
        trigger=_gate(needed, 1, wanted.risk),
    )


def bounded_threshold(trials: Sequence[Trial], max_error: float, risk: float) -> float | None:
    return _descend(lambda threshold: [trial for trial in trials if trial.score >= threshold], max_error, risk)


def _descend(accepted_at: Callable[[float], list[Trial]], max_error: float, risk: float) -> float | None:
    """Fixed-sequence testing, from the first threshold that accepts enough to be able to pass."""
    fewest = fewest_tasks(max_error, risk)
    most = len({trial.task for trial in accepted_at(GRID[-1])})
    enough = min(most, max(fewest, min(3 * fewest, 0.9 * most)))
    best = None
    started = False
    for threshold in GRID:
        accepted = accepted_at(threshold)
        started = started or len({trial.task for trial in accepted}) >= enough
        if started and waste_bound(clusters(accepted), risk) > max_error:
            break
        best = threshold if started else None
    return best


def clusters(trials: Iterable[Trial]) -> list[Cluster]:
    by_task: defaultdict[str, list[bool]] = defaultdict(list)
    for trial in trials:
        by_task[trial.task].append(trial.hit)
    return [(len(hits), hits.count(False)) for hits in by_task.values()]


def _by_cost(answers: Sequence[Answered], wanted: Calibration) -> float | None:
    erred = {answer.task for answer in answers if (answer.taken or answer.best) != answer.label}
    outcomes = {answer.task: answer.success for answer in answers}
    error_cost = wanted.error_cost or estimate_error_cost((task in erred, won) for task, won in outcomes.items())
    cases = [Case(a.probabilities[a.best], a.best == a.label, a.taken in (None, a.label)) for a in answers]
    return cost_benefit_threshold(cases, error_cost, wanted.call_cost)


def _proposals(answers: Sequence[Answered]) -> Iterable[Trial]:
    """What a guard would have been shown. Without recorded mistakes, an arbitrary other option stands in for each."""
    has_mistakes = sum(answer.taken not in (None, answer.label) for answer in answers) >= 10
    for number, answer in enumerate(answers):
        others = sorted(
            (option for option in answer.probabilities if option != answer.label), key=lambda o: digest(o, str(number))
        )
        for proposed in [answer.taken or answer.label] if has_mistakes else [answer.label, *others[:1]]:
            yield Trial(answer.task, chance_wrong(answer.probabilities, proposed), proposed != answer.label)


def _gate(trials: Sequence[Trial], max_false: float, risk: float) -> Gate | None:
    """The threshold with the best J = TPR - FPR, if it surely beats chance. `hit` marks where it should fire."""
    positives, negatives = ([trial for trial in trials if trial.hit == kind] for kind in (True, False))
    best = None
    for threshold in GATES if positives and negatives else ():
        caught = [trial._replace(hit=trial.score >= threshold) for trial in positives]
        spared = [trial._replace(hit=trial.score < threshold) for trial in negatives]
        missed, false = (waste_bound(clusters(trials), risk / len(GATES)) for trials in (caught, spared))
        true_rate = sum(trial.hit for trial in caught) / len(caught)
        false_rate = 1 - sum(trial.hit for trial in spared) / len(spared)
        gate = Gate(threshold=threshold, j=true_rate - false_rate, true_rate=true_rate, false_rate=false_rate)
        # Among equals, the one nearest the middle leaves most room on both sides.
        if missed + false < 1 and false_rate <= max_false and (best is None or _merit(gate) > _merit(best)):
            best = gate
    return best


def _merit(gate: Gate) -> tuple[float, float]:
    return gate.j, -abs(gate.threshold - 0.5)
