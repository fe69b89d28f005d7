"""Trains and calibrates each point that has labelled decisions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jevharness.calibration.points import Answered, calibrate_point
from jevharness.config import LEARNED, Config
from jevharness.conversation import Episode
from jevharness.deciders.learned.chooser_training import FOLDS, train_chooser
from jevharness.deciders.question import NO, NONE, YES
from jevharness.deciders.registry import Named
from jevharness.errors import JevharnessError
from jevharness.home.decisions import Example
from jevharness.model import PointModel, task_mark
from jevharness.points.calls import argument_questions, tool_options
from jevharness.points.questions import ask, name_of

MAX_FROM_EPISODES = 5000
MAX_ASKED = 1000
"""Questions that `learn` puts to a remote decider for one point, beyond those that it answered in shadow."""


def learn_points(
    recorded: Mapping[str, list[Example]],
    episodes: Sequence[Episode],
    config: Config,
    deciders: Mapping[str, Named],
    rivals: Mapping[str, PointModel],
) -> dict[str, PointModel]:
    """A point keeps its model in `rivals` if that does better on tasks that neither was trained on."""
    learned = {}
    for name, point in config.points.by_name.items():
        examples = [*recorded.get(name, ()), *_from_episodes(name, episodes, config)]
        if point.decider != LEARNED:
            named = deciders[point.decider]
            examples, answers = _ask(named, point.decider, examples)
            chooser, signature = None, named.signature
        elif len({each.task for each in examples if each.label in each.question.options}) >= FOLDS:
            # A right answer that was not among the options teaches nothing, but still counts as a miss.
            questions, labels, tasks = zip(*((each.question, each.label, each.task) for each in examples), strict=True)
            (chooser, answers), signature = train_chooser(questions, labels, tasks), LEARNED
        else:
            continue
        if examples:
            held_out = [
                Answered(e.task, a, e.label, e.taken, e.success) for e, a in zip(examples, answers, strict=True)
            ]
            evidence = calibrate_point(name, held_out, config.calibration)
            tasks_seen = {task_mark(each.task) for each in examples}
            fresh = PointModel(decider=signature, chooser=chooser, evidence=evidence, trained_on=tasks_seen)
            rival = rivals.get(name)
            learned[name] = rival if rival and chooser and _does_better(rival, examples, held_out) else fresh
    return learned


def _does_better(rival: PointModel, examples: Sequence[Example], held_out: Sequence[Answered]) -> bool:
    unseen = [(e, a) for e, a in zip(examples, held_out, strict=True) if task_mark(e.task) not in rival.trained_on]
    if not rival.chooser or not unseen:
        return False
    answers = rival.chooser.answer([example.question for example, _ in unseen])
    right = sum(max(given, key=given.__getitem__) == e.label for given, (e, _) in zip(answers, unseen, strict=True))
    return right - sum(answer.best == answer.label for _, answer in unseen) > 0.01 * len(unseen)


def _ask(named: Named, name: str, examples: list[Example]) -> tuple[list[Example], list[dict[str, float]]]:
    known = [each for each in examples if each.decider == named.signature and each.probabilities]
    fresh = [each for each in examples if each.decider != named.signature or not each.probabilities][-MAX_ASKED:]
    answers = [dict(each.probabilities or {}) for each in known]
    try:
        answers += [named.answer([each.question])[0] for each in fresh]
    except Exception as error:
        raise JevharnessError(f"The decider {name!r} failed while it was being calibrated: {error}") from None
    return known + fresh, answers


def _from_episodes(name: str, episodes: Sequence[Episode], config: Config) -> list[Example]:
    """The agent's own steps are the labels of the points that `wrap()` asks about."""
    points = config.points
    point = points.by_name[name]
    wanted = {
        "tool": points.tool.force or points.tool.mode in ("assist", "guard"),
        "argument": points.argument.mode == "guard",
        "terminate": points.terminate.mode == "guard",
    }
    found: list[Example] = []
    for episode in reversed(episodes) if wanted.get(name) else ():
        whole = episode.conversation
        if episode.has_local_steps or episode.success is False or len(found) >= MAX_FROM_EPISODES:
            continue
        for step in episode.steps:
            state, calls = whole.with_messages(whole.messages[:step]), whole.messages[step].calls
            if name == "tool":
                asked = [(ask(name, point, state, tool_options(state))[0], calls[0].name if calls else NONE)]
            elif name == "terminate":
                asked = [(ask(name, point, state, None)[0], NO if calls else YES)]
            else:
                asked = [
                    (ask(name, point, state, options, wording)[0], name_of(value))
                    for call in calls
                    for wording, options, value in argument_questions(state, call)
                ]
            found += [Example(episode.task, question, label, None, episode.success) for question, label in asked]
    return found
