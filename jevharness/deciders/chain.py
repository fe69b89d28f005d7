"""Deciders in a row: each is asked only what those before it were unsure of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from jevharness.deciders.question import Answerer, Probabilities, Question, checked

SURE = 0.9
"""Where a chain stops if the point has no cascade threshold to stop at."""


class Tuning(BaseModel):
    """How the deciders must be run for a threshold to hold."""

    temperatures: dict[str, float] = {}
    depth: int | None = None
    """How many members of a chain are asked; None for all."""

    def cut(self, depth: int | None) -> Tuning:
        return self.model_copy(update={"depth": depth})

    def fit(self, point: str, signature: str, temperature: float) -> None:
        self.temperatures[f"{point} {signature}"] = temperature

    def temperature(self, point: str, signature: str) -> float:
        return self.temperatures.get(f"{point} {signature}", 1.0)


def confidence_of(answer: Probabilities) -> float:
    return max(answer.values())


def stop_of(answers: Sequence[Probabilities], sure: float) -> int:
    """How many of the members that gave these answers a chain would have asked."""
    return next((count for count, answer in enumerate(answers, 1) if confidence_of(answer) >= sure), len(answers))


def settled(answers: Sequence[Probabilities], sure: float) -> Probabilities:
    """The first answer that is sure, or else the surest."""
    return max(answers[: stop_of(answers, sure)], key=confidence_of)


@dataclass(frozen=True)
class Chain:
    members: Sequence[Answerer]
    sure: float

    def answer(self, questions: Sequence[Question]) -> Sequence[Probabilities]:
        given: list[list[Probabilities]] = [[] for _ in questions]
        for member in self.members:
            unsure = [n for n, answers in enumerate(given) if not answers or confidence_of(answers[-1]) < self.sure]
            if asked := [questions[number] for number in unsure]:
                for number, answer in zip(unsure, checked(asked, member.answer(asked)), strict=True):
                    given[number].append(answer)
        return [settled(answers, self.sure) for answers in given]
