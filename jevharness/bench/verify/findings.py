"""The answers as plain data: each rate as served, beside the same rate from the recorded history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.stats import binomtest

from jevharness.bench.verify.asking import Answer
from jevharness.calibration.bound import ratio_margin, waste_bound
from jevharness.conversation import Json
from jevharness.learning.findings import percent

MEASURES = {
    "differs": "Next step differs from the recording",
    "repeats": "Repeats a lookup",
    "writes_differ": "Writes differ from the recording",
    "rejected": "History rejected",
}
TAIL = 0.025
MAX_CHANCE = 0.05


class Pair(NamedTuple):
    task: str
    recorded: Answer
    served: Answer


def compare_answers(pairs: Sequence[Pair]) -> list[Json]:
    """A state counts for the other measures only if both of its histories were accepted."""
    accepted = [pair for pair in pairs if not pair.recorded.rejected and not pair.served.rejected]
    return [_measure(name, pairs if name == "rejected" else accepted) for name in MEASURES]


def _measure(name: str, pairs: Sequence[Pair]) -> Json:
    recorded = [(pair.task, getattr(pair.recorded, name)) for pair in pairs]
    served = [(pair.task, getattr(pair.served, name)) for pair in pairs]
    changes = [after - before for (_, before), (_, after) in zip(recorded, served, strict=True) if after != before]
    chance = binomtest(changes.count(1), len(changes), alternative="greater").pvalue if changes else 1
    return {
        "name": name,
        "title": MEASURES[name],
        "states": len(pairs),
        "recorded": _rate(recorded),
        "served": _rate(served),
        "is_worse": bool(chance < MAX_CHANCE),
    }


def _rate(marks: Sequence[tuple[str, bool]]) -> Json:
    """With a 95% interval that allows for states of one task being alike."""
    by_task = defaultdict(list)
    for task, is_marked in marks:
        by_task[task].append(is_marked)
    high = waste_bound([(len(own), sum(own)) for own in by_task.values()], TAIL)
    low = 1 - waste_bound([(len(own), len(own) - sum(own)) for own in by_task.values()], TAIL)
    marked = sum(is_marked for _, is_marked in marks)
    return {"percent": percent(marked, len(marks)), "low": percent(low, 1), "high": percent(high, 1)}


def cost_of_skipped(answers: Sequence[Answer], per_episode: float) -> Json | None:
    answered = [answer for answer in answers if not answer.rejected]
    if not answered:
        return None
    found: Json = {"calls": len(answered), "per_episode": round(per_episode, 1)}
    for name in ("seconds", "tokens"):
        values = [getattr(answer, name) for answer in answered]
        margin = ratio_margin([(1, value) for value in values]) if len(values) > 1 else None
        found[name] = {"mean": round(fmean(values), 3), "margin": margin and round(margin, 3)}
    return found


def verdict_of(measures: Sequence[Json]) -> str:
    by_name = {measure["name"]: measure for measure in measures}
    if worse := [measure["title"].lower() for measure in measures if measure["is_worse"]]:
        return f"Served histories did worse than recorded ones: {'; '.join(worse)}."
    if not by_name["differs"]["states"]:
        return "No state was answered from both histories, so nothing is verified. Check --llm and --base-url."
    return "Served histories did no worse than recorded ones, as far as a sample of this size can show."
