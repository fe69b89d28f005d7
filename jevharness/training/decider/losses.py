"""The targets and losses, over one question's options. `read` is a tensor of their log-probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jevharness.deciders.question import Probabilities, likeliest

TEACHER_WEIGHT = 0.7


def target(options: Sequence[str], label: str, teacher: Probabilities | None) -> list[float]:
    """One-hot, mixed with the teacher's distribution if its top choice is right."""
    if not teacher or likeliest(teacher) != label:
        return [float(option == label) for option in options]
    total = sum(teacher.get(option, 0) for option in options)
    return [(1 - TEACHER_WEIGHT) * (o == label) + TEACHER_WEIGHT * teacher.get(o, 0) / total for o in options]


def supervised_loss(read: Any, wanted: Sequence[float]) -> Any:
    """Cross-entropy plus the Brier score."""
    goal = read.new_tensor(wanted)
    return -(goal * read).sum() + (read.exp() - goal).square().sum()


def policy_loss(read: Any, gains: Sequence[float], reference: Sequence[float], kl: float) -> Any:
    """`gains` is the summed advantage of the times that each option was taken.

    Each batch of episodes is used for one update, so GRPO's ratio is 1 and its clipping never acts. The options are
    few enough for the KL divergence from `reference` to be exact.
    """
    return -(read.new_tensor(gains) * read).sum() + kl * (read.exp() * (read - read.new_tensor(reference))).sum()
