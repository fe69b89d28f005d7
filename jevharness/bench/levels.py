"""What `bench l1` and `bench l2` share: a decider answers labelled questions, judged only by other tasks' labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from jevharness.bench.scores import score
from jevharness.calibration.points import Answered, calibrate_point
from jevharness.config import LEARNED, ArgumentPoint, Calibration, Config, Points, ToolPoint, Tools
from jevharness.conversation import Json, Tool, digest
from jevharness.deciders.learned import chooser_training
from jevharness.deciders.question import Answerer, Probabilities, Question
from jevharness.deciders.registry import make_deciders
from jevharness.errors import JevharnessError
from jevharness.learning.findings import percent
from jevharness.points.calls import argument_options, argument_wording
from jevharness.points.questions import ask

FOLDS = 3


class Item(NamedTuple):
    source: str
    task: str
    """Items of one task are held out together."""
    question: Question
    rights: tuple[str, ...]
    """Empty if the right answer is not among the options, which counts as a miss."""


class Result(NamedTuple):
    confidence: float
    right: bool
    delegated: bool
    milliseconds: float


class Scored(NamedTuple):
    item: Item
    result: Result
    majority: float
    """The chance of being right by taking the option that was right most often in other tasks."""


def deciding_with(config: Config, decider: str) -> Config:
    """The user's wording, bounds and deciders, with this one at both points and every threshold left to calibration."""
    points = Points(
        tool=ToolPoint(decider=decider, question=config.points.tool.question),
        argument=ArgumentPoint(decider=decider, question=config.points.argument.question),
    )
    return config.model_copy(update={"points": points, "tools": Tools(read_only=config.tools.read_only)})


@contextmanager
def asking(decider: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if decider == LEARNED:
            raise
        raise JevharnessError(f"The decider {decider!r} failed: {error}. Check it, and its deadline_ms.") from None


def folds_of(tasks: Iterable[str], parts: int) -> dict[str, int]:
    return {task: number % parts for number, task in enumerate(sorted(set(tasks), key=digest))}


def argument_item(
    source: str, task: str, state: str, tool: Tool, parameter: str, accepted: Sequence[Any], points: Points
) -> Item | None:
    """None where there is nothing to choose from, as for a list or an object."""
    if not (options := argument_options(tool, parameter, state)):
        return None
    question, values = ask("argument", points.argument, state, options, argument_wording(tool, parameter))
    return Item(source, task, question, tuple(option for option, value in values.items() if value in accepted))


def score_items(items: Sequence[Item], config: Config, limit: int, advance: Callable[[float], None]) -> list[Scored]:
    """The items are of one point. At most `limit` are used, taken task by task."""
    items = sorted(items, key=lambda item: digest("sample", item.task))[:limit]
    if not items:
        return []
    name = config.points.tool.decider
    named = make_deciders(config).get(name)
    fold_of = folds_of((item.task for item in items), FOLDS)
    answers: dict[int, tuple[Probabilities, float]] = {}
    if named:
        for number, item in enumerate(items):
            with asking(name):
                answers[number] = _timed(named, item)
            advance(1 / len(items))
    scored = []
    for fold in sorted(set(fold_of.values())):
        held = [number for number, item in enumerate(items) if fold_of[item.task] == fold]
        others = [item for item in items if fold_of[item.task] != fold]
        if named:
            known = [answers[number][0] for number, item in enumerate(items) if fold_of[item.task] != fold]
        elif trained := _train(others):
            chooser, known = trained
            answers |= {number: _timed(chooser, items[number]) for number in held}
            advance(1 / FOLDS)
        else:
            return []
        threshold = _threshold(others, known, config.calibration)
        usual = Counter(option for item in others for option in item.rights)
        scored += [_judge(items[number], *answers[number], threshold, usual) for number in held]
    return scored


def _timed(decider: Answerer, item: Item) -> tuple[Probabilities, float]:
    start = perf_counter()
    (answer,) = decider.answer([item.question])
    return answer, 1000 * (perf_counter() - start)


def _train(items: Sequence[Item]) -> tuple[Answerer, list[Probabilities]] | None:
    """A decider, and for each item an answer that was not fitted to it. None if there are too few tasks."""
    taught = [item for item in items if item.rights]
    if len({item.task for item in taught}) < chooser_training.FOLDS:
        return None
    chooser, held_out = chooser_training.train_chooser(
        [item.question for item in taught], [item.rights[0] for item in taught], [item.task for item in taught]
    )
    answers = iter(held_out)
    return chooser, [next(answers) if item.rights else chooser.answer([item.question])[0] for item in items]


def _threshold(items: Sequence[Item], answers: Sequence[Probabilities], wanted: Calibration) -> float | None:
    answered = [
        Answered(item.task, answer, max(item.rights, key=answer.__getitem__, default="(not offered)"))
        for item, answer in zip(items, answers, strict=True)
    ]
    return calibrate_point(items[0].question.point, answered, wanted).threshold if items else None


def _judge(
    item: Item, answer: Probabilities, milliseconds: float, threshold: float | None, usual: Counter[str]
) -> Scored:
    best = max(answer, key=answer.__getitem__)
    delegated = threshold is not None and answer[best] >= threshold
    most = max(usual[option] for option in item.question.options)
    majority = fmean(option in item.rights for option in item.question.options if usual[option] == most)
    return Scored(item, Result(answer[best], best in item.rights, delegated, milliseconds), majority)


def figures(results: Sequence[Result]) -> Json:
    taken = [each.right for each in results if each.delegated]
    found = score(
        [each.confidence for each in results],
        [each.right for each in results],
        [each.delegated for each in results],
        [each.milliseconds for each in results],
    )
    latency = {key: found.pop(key) for key in ("latency_ms", "latency_p99_ms")}
    return found | {"wrong_if_delegated": percent(taken.count(False), len(taken)) if taken else None} | latency


def summary(scored: Sequence[Scored]) -> Json:
    count = len(scored)
    return {
        "questions": count,
        "answerable": percent(sum(bool(each.item.rights) for each in scored), count),
        "random": percent(sum(len(each.item.rights) / len(each.item.question.options) for each in scored), count),
        "majority": percent(sum(each.majority for each in scored), count),
        **figures([each.result for each in scored]),
    }


def coverage(point: str, items: Sequence[Item], scored: Sequence[Scored]) -> list[str]:
    if items and not scored:
        return [f"The {point} questions come from too few tasks to train on some and score the others."]
    if len(scored) < len(items):
        return [f"Used {len(scored):,} of {len(items):,} {point} questions. Raise --limit for more."]
    return []


def method(config: Config) -> list[str]:
    wanted = config.calibration
    aim = f"at most {wanted.max_error:.0%} wrong answers" if wanted.rule == "bound" else "the cost-benefit rule"
    return [
        f"Questions are split into {FOLDS} folds. A fold's threshold is calibrated on the others, for {aim}.",
        "Shares are in percent. A question is answerable if a right answer is among its options; the rest are misses.",
        "Random takes any option. Majority takes the one that was right most often in the other folds.",
    ]
