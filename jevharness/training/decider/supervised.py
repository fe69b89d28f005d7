"""Supervised training: its steps, and the result on held-out questions."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from jevharness.conversation import Json, digest
from jevharness.deciders.question import likeliest
from jevharness.deciders.transformer.prompt import TokenizedPrompt
from jevharness.learning.findings import mean_percent
from jevharness.training.decider.dataset import LabelledQuestion
from jevharness.training.decider.losses import supervised_loss, target
from jevharness.training.decider.recipe import Recipe
from jevharness.training.decider.student import LossItem, Student

WARMUP_SHARE = 0.05
ORDERS = 4
"""Held-out questions share this many shuffles, so that a catalogue is read only so often."""


def steps_of(recipe: Recipe, examples: Sequence[LabelledQuestion]) -> int:
    return recipe.epochs * math.ceil(len(examples) / recipe.batch_size)


def supervised_step(student: Student, recipe: Recipe, examples: Sequence[LabelledQuestion], step: int) -> Json:
    """All that is random follows from the seed and the step, so a resumed run needs no generator's state."""
    steps = steps_of(recipe, examples)
    epoch, number = divmod(step, steps // recipe.epochs)
    order = random.Random(f"{recipe.seed} {epoch}").sample(examples, len(examples))
    start = number * recipe.batch_size
    batch = order[start : start + recipe.batch_size]
    items = []
    for example in student.share(batch):
        prompt = student.write(example.question, f"step {step}" if recipe.shuffle else None)
        # The shortlist can lose the right option.
        if example.label in prompt.options:
            wanted = target(prompt.options, example.label, example.teacher)
            items.append(LossItem(prompt, partial(supervised_loss, wanted=wanted)))
    warmup = (step + 1) / math.ceil(WARMUP_SHARE * steps)
    decay = (steps - step) / ((1 - WARMUP_SHARE) * steps)
    rate = recipe.learning_rate * min(1, warmup, decay)
    return {"loss": student.update(items, len(batch), rate, step)}


def evaluate(student: Student, examples: Sequence[LabelledQuestion]) -> Json:
    """Shares are in percent. An answer flips if it is another one when the options are shuffled."""
    own = student.share(examples)
    prompts = []
    shuffled_prompts = []
    for example in own:
        order = int(digest(example.task), 16) % ORDERS
        prompts.append(student.write(example.question))
        shuffled_prompts.append(student.write(example.question, f"order {order}"))
    rows = student.gather(list(map(_score, own, _answers(student, prompts), _answers(student, shuffled_prompts))))
    by_point: dict[str, list[bool]] = {}
    for row in rows:
        by_point.setdefault(row["point"], []).append(row["right"])
    return {
        "accuracy": mean_percent([row["right"] for row in rows]),
        "accuracy_by_point": {point: mean_percent(by_point[point]) for point in sorted(by_point)},
        "accuracy_after_mistakes": mean_percent([row["right"] for row in rows if row["after_mistake"]]),
        "brier": round(fmean(row["brier"] for row in rows), 4),
        "order_flips": mean_percent([row["flips"] for row in rows]),
    }


def _score(example: LabelledQuestion, answer: dict[str, float], shuffled: dict[str, float]) -> Json:
    squares = sum(probability**2 for probability in answer.values())
    return {
        "point": example.question.point,
        "after_mistake": example.after_mistake,
        "right": likeliest(answer) == example.label,
        "brier": 1 - 2 * answer.get(example.label, 0) + squares,
        "flips": likeliest(answer) != likeliest(shuffled),
    }


def _answers(student: Student, prompts: Sequence[TokenizedPrompt]) -> list[dict[str, float]]:
    answers = []
    for prompt, log_probabilities in zip(prompts, student.read(prompts), strict=True):
        answers.append(dict(zip(prompt.options, map(math.exp, log_probabilities), strict=True)))
    return answers
