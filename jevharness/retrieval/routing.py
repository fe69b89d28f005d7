"""ToolScout's router: how far to trust usage, given the style of the queries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.specialist import Specialist
from jevharness.retrieval.styles import Wording

Route = Literal["general", "blend", "specialist"]
"""The general retriever ignores usage. The specialist expects the tools that this style of query has needed. The blend
counts likeness to past queries but hardly expects any tool, so it is safe where the style is in doubt."""

MIN_BATCH = 4
WINDOWS = (1, 2, 4, 8)
BLEND_PRIOR = 0.15
MAX_BLEND_PRIOR = 1.0


def route_batch(specialist: Specialist | None, batch: Sequence[Wording]) -> Route:
    if not specialist:
        return "general"
    if len(batch) < MIN_BATCH or not any(MIN_BATCH in style.limits for style in specialist.usage.styles):
        return "blend"
    return "general" if specialist.detector.recognise(batch) is None else "specialist"


def route_latest(specialist: Specialist | None, recent: Sequence[Wording]) -> Route:
    """The route for the last of these queries. Short windows notice a change of source soon; long ones are surer."""
    route = route_batch(specialist, recent[-MIN_BATCH:])
    if specialist and route == "specialist":
        styles = {specialist.detector.recognise(recent[-size:]) for size in WINDOWS}
        return "specialist" if len(styles) == 1 else "blend"
    return route


def prior(specialist: Specialist, route: Route, batch: Sequence[Wording]) -> Floats | None:
    """The head start that a route gives each tool."""
    style = specialist.detector.recognise(batch)
    if route == "specialist":
        return specialist.priors[specialist.detector.nearest(batch) if style is None else style]
    return None if style is None else np.minimum(BLEND_PRIOR * specialist.priors[style], MAX_BLEND_PRIOR)
