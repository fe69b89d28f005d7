"""GRPO in the gym: groups of episodes on one task, an update from their advantages, and the held-out reward."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from jevharness.config import Points
from jevharness.conversation import Json
from jevharness.deciders.question import Question
from jevharness.deciders.transformer.prompt import TokenizedPrompt
from jevharness.training.decider.losses import policy_loss
from jevharness.training.decider.recipe import Recipe
from jevharness.training.decider.rewards import advantages, reward
from jevharness.training.decider.shop import MARK, Pick, Rollout, roll_out
from jevharness.training.decider.student import LossItem, Student

Key = tuple[str, str]


def grpo_step(student: Student, recipe: Recipe, points: Points, step: int) -> Json:
    seeds = [f"{MARK} {recipe.seed} step {step} task {number}" for number in range(recipe.grpo_tasks)]
    prompts: dict[Key, TokenizedPrompt] = {}
    gains: defaultdict[Key, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    visits: Counter[Key] = Counter()
    played = []
    for seed in student.share(seeds):
        group, written = _play(student, [seed] * recipe.grpo_group, points, random.Random(seed), recipe.shuffle)
        prompts |= written
        played += group
        rewards = list(map(_reward, group))
        states = list(map(_states, group))
        for rollout, found in zip(group, advantages(rewards, states), strict=True):
            for (question, option), advantage in zip(rollout.choices, found, strict=True):
                gains[_key(question)][option] += advantage
                visits[_key(question)] += 1
    with student.as_reference():
        references = student.read([prompts[key] for key in visits])
    # A state that recurs is read once, with all its visits' advantages.
    items = []
    for (key, times), reference in zip(visits.items(), references, strict=True):
        option_gains = [gains[key][option] for option in prompts[key].options]
        loss = partial(policy_loss, gains=option_gains, reference=reference, kl=recipe.kl * times)
        items.append(LossItem(prompts[key], loss))
    student.update(items, sum(student.gather([visits.total()])), recipe.grpo_learning_rate, step)
    return _metrics(student, played)


def evaluate_in_gym(student: Student, recipe: Recipe, points: Points) -> Json:
    """On tasks that no run trains on, taking the likeliest option as serving does."""
    seeds = [f"{MARK} held out {number}" for number in range(recipe.grpo_held_out)]
    return _metrics(student, _play(student, student.share(seeds), points, None, False)[0])


def _play(
    student: Student, seeds: Sequence[str], points: Points, rng: random.Random | None, shuffle: bool
) -> tuple[list[Rollout], dict[Key, TokenizedPrompt]]:
    """The episodes advance side by side, so that their questions are read in batches."""
    games = [roll_out(seed, points) for seed in seeds]
    waiting = {game: next(game) for game in games}
    prompts: dict[Key, TokenizedPrompt] = {}
    answers: dict[Key, list[float]] = {}
    order_seed = seeds[0] if shuffle else None
    ended = []
    while waiting:
        fresh = {_key(question): question for question in waiting.values() if _key(question) not in prompts}
        for key, question in fresh.items():
            prompts[key] = student.write(question, order_seed)
        answers |= zip(fresh, student.read([prompts[key] for key in fresh]), strict=True)
        for game, question in list(waiting.items()):
            try:
                waiting[game] = game.send(_pick(prompts[_key(question)].options, answers[_key(question)], rng))
            except StopIteration as stop:
                ended.append(stop.value)
                del waiting[game]
    return ended, prompts


def _pick(options: list[str], log_probabilities: list[float], rng: random.Random | None) -> Pick:
    probabilities = list(map(math.exp, log_probabilities))
    if rng:
        (option,) = rng.choices(options, probabilities)
    else:
        option = options[log_probabilities.index(max(log_probabilities))]
    return option, max(probabilities)


def _states(rollout: Rollout) -> list[Key]:
    return [_key(question) for question, _ in rollout.choices]


def _key(question: Question) -> Key:
    return question.text, question.state


def _reward(played: Rollout) -> float:
    return reward(played.success, played.llm_calls, played.irreversible)


def _metrics(student: Student, played: list[Rollout]) -> Json:
    outcomes = []
    for rollout in played:
        outcomes.append((_reward(rollout), rollout.success, rollout.llm_calls, rollout.irreversible))
    rows = student.gather(outcomes)
    mean_reward, success, llm_calls, irreversible = map(fmean, zip(*rows, strict=True))
    return {
        "reward": round(mean_reward, 4),
        "success": round(100 * success, 1),
        "llm_calls": round(llm_calls, 2),
        "irreversible_errors": round(100 * irreversible, 1),
    }
