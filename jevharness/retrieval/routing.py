"""ToolScout's router: how far to trust usage, given the style of the queries."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import Literal

import numpy as np

from jevharness.retrieval.specialist import Bias, Specialist
from jevharness.retrieval.styles import word_set

Route = Literal["general", "blend", "specialist"]
"""The general retriever ignores usage. The specialist expects the tools that this style of query has needed. The blend
counts likeness to past queries but hardly expects any tool, so it is safe where the style is in doubt."""

MIN_BATCH = 4
WINDOW = 8
MIN_FAMILIARITY = 0.55
BLEND_PRIOR = 0.15
MAX_BLEND_PRIOR = 1.0


def route_batch(specialist: Specialist | None, texts: Sequence[str]) -> Route:
    route = _by_style(specialist, texts)
    # New wording for the old tools is no reason to throw away what is known of them.
    if specialist and route == "general" and median(map(specialist.familiarity, texts)) > MIN_FAMILIARITY:
        return "blend"
    return route


def route_latest(specialist: Specialist | None, recent: Sequence[str]) -> Route:
    """The route for the last of these queries.

    A window notices a change of source a few queries late, and a wrong route fails each of them. So the window is
    followed only where the latest queries themselves agree.
    """
    route = _by_style(specialist, recent)
    if not specialist or route == "blend":
        return route
    latest = [specialist.familiarity(text) for text in recent[-2:]]
    if route == "general":
        if min(latest) > MIN_FAMILIARITY or latest[-1] > 2 * MIN_FAMILIARITY:
            return "blend"
        return route
    if min(latest) > MIN_FAMILIARITY and _by_style(specialist, recent[-MIN_BATCH:]) == route:
        return route
    return "blend"


def _by_style(specialist: Specialist | None, texts: Sequence[str]) -> Route:
    if not specialist:
        return "general"
    if len(texts) < MIN_BATCH or not any(MIN_BATCH in style.limits for style in specialist.usage.styles):
        return "blend"
    if specialist.detector.recognise(list(map(word_set, texts))) is None:
        return "general"
    return "specialist"


def bias(specialist: Specialist, route: Route, texts: Sequence[str]) -> Bias | None:
    batch = list(map(word_set, texts))
    style = specialist.detector.recognise(batch)
    if route == "specialist":
        return specialist.biases[specialist.detector.nearest(batch) if style is None else style]
    if style is None:
        return None
    return Bias(np.minimum(BLEND_PRIOR * specialist.biases[style].prior, MAX_BLEND_PRIOR), None)
