"""One number that makes a language model's confidences honest, without changing its choices."""

from __future__ import annotations

import math
from collections.abc import Iterable

from scipy.optimize import minimize_scalar

from jevharness.deciders.question import Probabilities, tempered

FEWEST = 20
RANGE = (0.2, 50)


def fit_temperature(answered: Iterable[tuple[Probabilities, str]]) -> float:
    """By the likelihood of the labels. A label that got no chance at all says nothing about it."""
    cases = [(answer, label) for answer, label in answered if answer.get(label)]
    if len(cases) < FEWEST:
        return 1.0

    def loss(log: float) -> float:
        misses = (-math.log(tempered(answer, math.exp(log))[label] + 1e-300) for answer, label in cases)
        # Without a prior, a sample with no error would push every confidence to 1.
        return sum(misses) + log**2

    return round(math.exp(minimize_scalar(loss, bounds=tuple(map(math.log, RANGE)), method="bounded").x), 3)
