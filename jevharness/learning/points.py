"""Trains and calibrates each point that has labelled decisions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jevharness.calibration.chain import Member, calibrate_chain
from jevharness.calibration.points import Answered
from jevharness.config import LEARNED, Config, chain_of
from jevharness.conversation import Episode
from jevharness.deciders.learned.chooser_training import FOLDS, train_chooser
from jevharness.deciders.question import Probabilities, likeliest
from jevharness.deciders.registry import Named, chain_signature
from jevharness.errors import JevharnessError
from jevharness.model.stored import PointModel, task_mark
from jevharness.points.calls import answered_at
from jevharness.storage.decisions import LabelledDecision

MAX_FROM_EPISODES = 5000
MAX_ASKED = 1000
"""Questions that `learn` puts to another decider for one point, beyond those that it answered in shadow."""

Answers = dict[int, Probabilities]
"""By the example's number."""


def learn_points(
    recorded: Mapping[str, list[LabelledDecision]],
    episodes: Sequence[Episode],
    config: Config,
    deciders: Mapping[str, Named],
    rivals: Mapping[str, PointModel],
) -> dict[str, PointModel]:
    """A point keeps its model in `rivals` if that does better on tasks that neither was trained on."""
    learned = {}
    for name, point in config.points.by_name.items():
        examples = [*recorded.get(name, ()), *_from_episodes(name, episodes, config)]
        chooser = None
        given = dict[str, Answers]()
        for member in chain_of(point.decider) if examples else ():
            if member != LEARNED:
                given[member] = _ask(deciders[member], member, examples)
            elif len({example.task for example in examples if example.label in example.question.options}) >= FOLDS:
                # A right answer that was not among the options teaches nothing, but still counts as a miss.
                questions, labels, tasks = zip(*((e.question, e.label, e.task) for e in examples), strict=True)
                chooser, answers = train_chooser(questions, labels, tasks)
                given[member] = dict(enumerate(answers))
        if not next(iter(given.values()), None):
            continue
        cases = [Answered(example.task, {}, example.label, example.taken, example.success) for example in examples]
        members = [
            Member.of(member, deciders, [*map(answers.get, range(len(cases)))]) for member, answers in given.items()
        ]
        fresh = PointModel(
            decider=chain_signature(point.decider, deciders),
            chooser=chooser,
            evidence=calibrate_chain(name, cases, members, config.calibration),
            trained_on={task_mark(example.task) for example in examples},
        )
        rival = rivals.get(name)
        comparable = rival and rival.decider == fresh.decider == LEARNED
        learned[name] = rival if rival and comparable and _does_better(rival, examples, given[LEARNED]) else fresh
    return learned


def _does_better(rival: PointModel, examples: Sequence[LabelledDecision], held_out: Answers) -> bool:
    unseen = {
        number: example for number, example in enumerate(examples) if task_mark(example.task) not in rival.trained_on
    }
    if not rival.chooser or not unseen:
        return False

    def right(answers: Sequence[Probabilities]) -> int:
        return sum(likeliest(a) == example.label for a, example in zip(answers, unseen.values(), strict=True))

    theirs = rival.chooser.answer([example.question for example in unseen.values()])
    return right(theirs) - right([held_out[number] for number in unseen]) > 0.01 * len(unseen)


def _ask(named: Named, name: str, examples: list[LabelledDecision]) -> Answers:
    try:
        seen = named.trained_on()
        named = named.patient()
        unseen = {number: example for number, example in enumerate(examples) if task_mark(example.task) not in seen}
        recalled = {number: named.recall(example.decider, example.probabilities) for number, example in unseen.items()}
        fresh = [number for number, answer in recalled.items() if not answer][-MAX_ASKED:]
        recalled |= {number: named.answer([examples[number].question])[0] for number in fresh}
        return {number: answer for number, answer in recalled.items() if answer}
    except Exception as error:
        raise JevharnessError(f"The decider {name!r} failed while it was being calibrated: {error}") from None


def _from_episodes(name: str, episodes: Sequence[Episode], config: Config) -> list[LabelledDecision]:
    """The agent's own steps are the labels of the points that `wrap()` asks about."""
    points = config.points
    point = points.by_name[name]
    wanted = {
        "tool": points.tool.force or points.tool.mode in ("assist", "guard"),
        "argument": points.argument.mode == "guard",
        "terminate": points.terminate.mode == "guard",
    }
    found: list[LabelledDecision] = []
    for episode in reversed(episodes) if wanted.get(name) else ():
        if not episode.has_local_steps and episode.success is not False and len(found) < MAX_FROM_EPISODES:
            found += [
                LabelledDecision(episode.task, question, label, None, episode.success)
                for step in episode.steps
                for question, label in answered_at(name, point, episode.conversation, step)
            ]
    return found
