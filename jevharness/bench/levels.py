"""What `bench l1` and `bench l2` share: a decider answers labelled questions, judged only by other tasks' labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from jevharness.bench.scores import score
from jevharness.calibration.chain import Member, calibrate_chain
from jevharness.calibration.points import Answered
from jevharness.config import LEARNED, Calibration, Config, Points, Tools, chain_of
from jevharness.config.file import load_config
from jevharness.conversation import Conversation, Json, Tool, digest, folds_of
from jevharness.deciders.chain import SURE, Tuning, settled, stop_of
from jevharness.deciders.learned import chooser_training
from jevharness.deciders.question import Answerer, Probabilities, Question, likeliest, shuffled, tempered
from jevharness.deciders.registry import make_deciders
from jevharness.errors import JevharnessError
from jevharness.learning.findings import percent
from jevharness.points.calls import argument_options, argument_wording
from jevharness.points.questions import ask, state_text

FOLDS = 3

Timed = tuple[Probabilities, float]
"""An answer, and the milliseconds that it took."""


class Item(NamedTuple):
    source: str
    task: str
    """Items of one task are held out together."""
    question: Question
    rights: tuple[str, ...]
    """Empty if the right answer is not among the options, which counts as a miss."""


class ItemResult(NamedTuple):
    confidence: float
    right: bool
    delegated: bool
    milliseconds: float


class Scored(NamedTuple):
    item: Item
    result: ItemResult
    majority: float
    """The chance of being right by taking the option that was right most often in other tasks."""
    flips: bool | None = None
    """Whether the answer is another one with the options in another order, if that was tried."""


def deciding_with(config: Config, decider: str) -> Config:
    """The user's wording, bounds and deciders, with this one at both points and every threshold left to calibration."""
    wanted = {}
    for name in ("tool", "argument"):
        wanted[name] = {"decider": decider, "question": config.points.by_name[name].question}
    points = load_config({"points": wanted}).points
    return config.model_copy(update={"points": points, "tools": Tools(read_only=config.tools.read_only)})


@contextmanager
def asking(decider: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if decider == LEARNED:
            raise
        raise JevharnessError(f"The decider {decider!r} failed: {error}. Check it, and its deadline_ms.") from None


def argument_item(
    source: str, task: str, state: Conversation, tool: Tool, parameter: str, accepted: Sequence[Any], points: Points
) -> Item | None:
    """None where there is nothing to choose from, as for a list or an object."""
    if not (options := argument_options(tool, parameter, state_text(state))):
        return None
    question, values = ask("argument", points.argument, state, options, argument_wording(tool, parameter))
    return Item(source, task, question, tuple(option for option, value in values.items() if value in accepted))


def score_items(
    items: Sequence[Item], config: Config, limit: int, order_bias: bool, advance: Callable[[float], None]
) -> list[Scored]:
    """The items are of one point. At most `limit` are used, taken task by task."""
    items = sorted(items, key=lambda item: digest("sample", item.task))[:limit]
    if not items:
        return []
    names = chain_of(config.points.tool.decider)
    deciders = make_deciders(config)
    versions = [items, [*map(_reordered, items)]] if order_bias else [items]
    given: dict[str, list[list[Timed]]] = {}
    for name, named in deciders.items():
        named = named.patient()
        given[name] = [[] for _ in items]
        for version in versions:
            for answers, item in zip(given[name], version, strict=True):
                with asking(name):
                    answers.append(_timed(named, item))
                advance(1 / (len(items) * len(versions) * len(names)))
    fold_of = folds_of((item.task for item in items), FOLDS)
    scored = []
    for fold in sorted(set(fold_of.values())):
        rest = [number for number, item in enumerate(items) if fold_of[item.task] != fold]
        others = [items[number] for number in rest]
        known = {}
        for name, answered in given.items():
            known[name] = [answered[number][0][0] for number in rest]
        if LEARNED in names:
            if not (trained := _train(others)):
                return []
            chooser, known[LEARNED] = trained
            advance(1 / (FOLDS * len(names)))
        members = [Member.of(name, deciders, known[name]) for name in names]
        threshold, tuning = _calibrated(others, members, config.calibration)
        usual: Counter[str] = Counter()
        for item in others:
            usual.update(item.rights)
        point = items[0].question.point
        temperatures = [tuning.temperature(point, member.signature) for member in members[: tuning.depth]]
        for number in sorted(set(range(len(items))) - set(rest)):
            outcomes = []
            for order, version in enumerate(versions):
                timed = []
                for name in names:
                    if name in given:
                        timed.append(given[name][number][order])
                    else:
                        timed.append(_timed(chooser, version[number]))
                outcomes.append(_in_turn(timed, temperatures, threshold))
            answer, milliseconds = outcomes[0]
            entry = _judge(items[number], answer, milliseconds, threshold, usual)
            if order_bias:
                reordered, _ = outcomes[1]
                entry = entry._replace(flips=likeliest(answer) != likeliest(reordered))
            scored.append(entry)
    return scored


def _reordered(item: Item) -> Item:
    options = item.question.options
    order = shuffled(options, item.task)
    order = order[::-1] if order == list(options) else order
    return item._replace(question=replace(item.question, options={option: options[option] for option in order}))


def _in_turn(given: Sequence[Timed], temperatures: Sequence[float], threshold: float | None) -> Timed:
    """What a chain makes of its members' answers, and the time of those that it would have asked."""
    answers = [tempered(answer, temperature) for (answer, _), temperature in zip(given, temperatures, strict=False)]
    sure = SURE if threshold is None else threshold
    return settled(answers, sure), sum(milliseconds for _, milliseconds in given[: stop_of(answers, sure)])


def _timed(decider: Answerer, item: Item) -> Timed:
    start = perf_counter()
    (answer,) = decider.answer([item.question])
    return answer, 1000 * (perf_counter() - start)


def _train(items: Sequence[Item]) -> tuple[Answerer, list[Probabilities]] | None:
    """A decider, and for each item an answer that was not fitted to it. None if there are too few tasks."""
    taught = [item for item in items if item.rights]
    if len({item.task for item in taught}) < chooser_training.FOLDS:
        return None
    questions = [item.question for item in taught]
    labels = [item.rights[0] for item in taught]
    tasks = [item.task for item in taught]
    chooser, held_out = chooser_training.train_chooser(questions, labels, tasks)
    unfitted = iter(held_out)
    answers: list[Probabilities] = []
    for item in items:
        if item.rights:
            answers.append(next(unfitted))
        else:
            answers += chooser.answer([item.question])
    return chooser, answers


def _calibrated(items: Sequence[Item], members: Sequence[Member], wanted: Calibration) -> tuple[float | None, Tuning]:
    if not items:
        return None, Tuning()
    cases = []
    for number, item in enumerate(items):
        # Of several right answers, the label is the one that some member came nearest to.
        chances = {}
        for right in item.rights:
            chances[right] = max((member.answers[number] or {})[right] for member in members)
        cases.append(Answered(item.task, {}, likeliest(chances) if chances else "(not offered)"))
    evidence = calibrate_chain(items[0].question.point, cases, members, wanted)
    return evidence.threshold, evidence.tuning


def _judge(
    item: Item, answer: Probabilities, milliseconds: float, threshold: float | None, usual: Counter[str]
) -> Scored:
    best = likeliest(answer)
    delegated = threshold is not None and answer[best] >= threshold
    most = max(usual[option] for option in item.question.options)
    majority = fmean(option in item.rights for option in item.question.options if usual[option] == most)
    return Scored(item, ItemResult(answer[best], best in item.rights, delegated, milliseconds), majority)


def metrics(results: Sequence[ItemResult]) -> Json:
    taken = [result.right for result in results if result.delegated]
    confidences, right, delegated, milliseconds = zip(*results, strict=True) if results else ((), (), (), ())
    found = score(confidences, right, delegated, milliseconds)
    latency = {key: found.pop(key) for key in ("latency_ms", "latency_p99_ms")}
    return found | {"wrong_if_delegated": percent(taken.count(False), len(taken)) if taken else None} | latency


def summary(scored: Sequence[Scored]) -> Json:
    answerable = 0
    by_chance = 0.0
    by_majority = 0.0
    results = []
    flips = []
    for entry in scored:
        answerable += bool(entry.item.rights)
        by_chance += len(entry.item.rights) / len(entry.item.question.options)
        by_majority += entry.majority
        results.append(entry.result)
        if entry.flips is not None:
            flips.append(entry.flips)
    count = len(scored)
    found = {
        "questions": count,
        "answerable": percent(answerable, count),
        "random": percent(by_chance, count),
        "majority": percent(by_majority, count),
        **metrics(results),
    }
    if flips:
        found["order_flips"] = percent(sum(flips), count)
    return found


def coverage(point: str, items: Sequence[Item], scored: Sequence[Scored]) -> list[str]:
    if items and not scored:
        return [f"The {point} questions come from too few tasks to train on some and score the others."]
    if len(scored) < len(items):
        return [f"Used {len(scored):,} of {len(items):,} {point} questions. Raise --limit for more."]
    return []


def method(config: Config) -> list[str]:
    wanted = config.calibration
    if wanted.rule == "bound":
        aim = f"at most {wanted.max_error:.0%} wrong answers"
    else:
        aim = "the cost-benefit rule"
    return [
        f"Questions are split into {FOLDS} folds. A fold's threshold is calibrated on the others, for {aim}.",
        "Shares are in percent. A question is answerable if a right answer is among its options; the rest are misses.",
        "Random takes any option. Majority takes the one that was right most often in the other folds.",
    ]
