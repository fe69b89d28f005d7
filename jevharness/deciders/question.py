"""A decision whose options can be listed, as any decider gets it."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

YES = "yes"
NO = "no"
NONE = "(none)"
YES_NO = {YES: "", NO: ""}

Probabilities = Mapping[str, float]


@dataclass(frozen=True)
class Question:
    point: str
    text: str
    """What is asked, in words."""
    state: str
    options: Mapping[str, str]
    """Each option, with a description that may be empty."""
    rules: str = ""
    """The agent's system prompt, where the state was a conversation."""

    @property
    def is_yes_no(self) -> bool:
        return self.options.keys() == YES_NO.keys()


class Answerer(Protocol):
    def answer(self, questions: Sequence[Question]) -> Sequence[Probabilities]:
        """For each question, the probability of each option. All the questions share one state.

        If this raises, is late or returns anything else, the harness does what it would do without a decider.
        """
        ...


def likeliest(answer: Probabilities) -> str:
    return max(answer, key=answer.__getitem__)


def checked(questions: Sequence[Question], answers: Sequence[Probabilities]) -> list[dict[str, float]]:
    """Probabilities for every option, most likely first. What is missing from a total of 1 is doubt, and stays so."""
    whole = []
    for question, given in zip(questions, answers, strict=True):
        if not given or given.keys() - question.options.keys():
            raise ValueError("a decider must give probabilities for the question's own options")
        if not all(0 <= chance <= 1 for chance in given.values()) or not (total := sum(given.values())):
            raise ValueError("a decider's probabilities must be from 0 to 1, and not all 0")
        chances = {option: float(given.get(option, 0)) / max(total, 1) for option in question.options}
        whole.append(dict(sorted(chances.items(), key=lambda pair: -pair[1])))
    return whole


def tempered(answer: Probabilities, temperature: float) -> dict[str, float]:
    """As if the logits had been divided by `temperature`. The total and the order stay."""
    if temperature == 1:
        return dict(answer)
    top = max(answer.values())
    powers = {option: (chance / top) ** (1 / temperature) for option, chance in answer.items()}
    scale = min(1, sum(answer.values())) / sum(powers.values())
    return {option: power * scale for option, power in powers.items()}


def shuffled(options: Iterable[str], seed: str) -> list[str]:
    """The same order for the same options and seed."""
    given = list(options)
    return random.Random(f"{seed} {given!a}").sample(given, len(given))
