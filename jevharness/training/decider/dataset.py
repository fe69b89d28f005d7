"""Labelled questions to train on and to hold out, from episodes and from recorded decisions."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple

from jevharness.config import Points
from jevharness.conversation import Episode, digest
from jevharness.deciders.question import Probabilities, Question
from jevharness.errors import LogError
from jevharness.points.calls import answered_at
from jevharness.storage.decisions import LabelledDecision
from jevharness.training.decider.recipe import Recipe

STEPS_AFTER_MISTAKE = 3
MISTAKES_PER_EPISODE = 8

Mistake = Callable[[Episode, random.Random], Episode | None]
"""The episode with a wrong step put in, starting just after it. None if it found no place for one."""


class LabelledQuestion(NamedTuple):
    task: str
    question: Question
    label: str
    after_mistake: bool = False
    teacher: Probabilities | None = None


class DeciderDataset(NamedTuple):
    training: list[LabelledQuestion]
    held_out: list[LabelledQuestion]
    """Of other tasks."""

    def dump(self) -> bytes:
        parts = []
        for part in self:
            parts.append([(task, asdict(question), *rest) for task, question, *rest in part])
        return json.dumps(parts).encode()

    @classmethod
    def parse(cls, data: bytes) -> DeciderDataset:
        training, held_out = json.loads(data)
        return cls(_parse_examples(training), _parse_examples(held_out))


def build_dataset(
    episodes: Sequence[Episode],
    decisions: Sequence[LabelledDecision],
    mistakes_among: Callable[[Sequence[Episode]], Mistake],
    points: Points,
    recipe: Recipe,
) -> DeciderDataset:
    usable = list(filter(_is_usable, episodes))
    tasks = {episode.task for episode in usable}
    tasks.update(decision.task for decision in decisions)
    held_out_count = max(1, round(recipe.held_out_share * len(tasks)))
    held = set(sorted(tasks, key=digest)[:held_out_count])
    parts = []
    for holding, most in ((False, recipe.max_states), (True, recipe.held_out)):
        rng = random.Random(f"{recipe.seed} {holding}")
        own = [episode for episode in usable if (episode.task in held) == holding]
        steps = []
        for episode in own:
            for step in episode.steps:
                steps.append((episode, step))
        labelled = []
        for decision in decisions:
            if (decision.task in held) == holding:
                labelled.append(LabelledQuestion(decision.task, decision.question, decision.label))
        plain = list(islice(_examples(rng.sample(steps, len(steps)), points), most))
        plain += filter(_is_a_choice, labelled)
        wanted = round(recipe.mistakes * min(most, len(plain) / (1 - recipe.mistakes)))
        steps_after_mistakes = _after_mistakes(own, mistakes_among(own), rng)
        wrong = list(islice(_examples(steps_after_mistakes, points), wanted))
        kept = rng.sample(plain, min(len(plain), most - len(wrong)))
        for example in wrong:
            kept.append(example._replace(after_mistake=True))
        parts.append(kept)
    if not all(parts):
        raise LogError(
            f"Too few usable tasks to train on some and hold out others: {len(tasks)}. An episode "
            "is usable if it has tools, did not fail and has no local steps. Record more, or add --gym 600."
        )
    return DeciderDataset(*parts)


def _examples(steps: Iterable[tuple[Episode, int]], points: Points) -> Iterator[LabelledQuestion]:
    for episode, step in steps:
        for name in ("tool", "argument"):
            for question, label in answered_at(name, points.by_name[name], episode.conversation, step):
                example = LabelledQuestion(episode.task, question, label)
                if _is_a_choice(example):
                    yield example


def _is_a_choice(example: LabelledQuestion) -> bool:
    return len(example.question.options) > 1 and example.label in example.question.options


def _after_mistakes(episodes: list[Episode], mistake: Mistake, rng: random.Random) -> Iterator[tuple[Episode, int]]:
    for _ in range(MISTAKES_PER_EPISODE):
        for episode in rng.sample(episodes, len(episodes)):
            if spoiled := mistake(episode, rng):
                for step in spoiled.steps[:STEPS_AFTER_MISTAKE]:
                    yield (spoiled, step)


def _is_usable(episode: Episode) -> bool:
    if episode.has_local_steps or episode.success is False:
        return False
    return bool(episode.steps and episode.conversation.tools)


def _parse_examples(rows: list[Any]) -> list[LabelledQuestion]:
    return [LabelledQuestion(task, Question(**question), *rest) for task, question, *rest in rows]
