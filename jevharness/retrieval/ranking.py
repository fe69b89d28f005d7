"""From each step's candidates to one list."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from jevharness.retrieval.specialist import Specialist
from jevharness.retrieval.stages import Found

NO_MATCH_SCORE = 5.0
"""The score at which a step's only candidate is as likely as not."""
SHARPNESS = 2
PARTNER_WEIGHT = 0.5
PARTNER_SEEDS = 10
POPULARITY_WEIGHT = 2.0


def probabilities(found: Found) -> list[float]:
    """How likely each candidate is to be the step's tool. What is left over is the chance that none is."""
    if found.candidates:
        peak = max(NO_MATCH_SCORE, found.candidates[0].score)
    else:
        peak = NO_MATCH_SCORE
    odds = [math.exp(score - peak) for _, score in found.candidates]
    total = sum(odds) + math.exp(NO_MATCH_SCORE - peak)
    return [tool_odds / total for tool_odds in odds]


def ranking(plan: Sequence[Found], specialist: Specialist | None = None, habits: bool = False) -> dict[str, float]:
    """Tools by the number of steps that they are expected to serve, most first."""
    needs: defaultdict[str, float] = defaultdict(float)
    for found in plan:
        if found.step.kind != "context":
            weight = found.step.weight
            for (name, _), chance in zip(found.candidates, probabilities(found), strict=True):
                needs[name] += weight * chance
    # However vague the user's words are, the context alone never outranks their best match.
    ceiling = min(max(needs.values(), default=1), 1)
    for step, candidates in plan:
        if step.kind == "context" and candidates:
            for name, score in candidates:
                needs[name] += ceiling * step.weight * max(score / max(candidates[0].score, 1), 0) ** SHARPNESS
    if specialist:
        for name, need in sorted(needs.items(), key=lambda item: -item[1])[:PARTNER_SEEDS]:
            for other, share in specialist.partners(name).items():
                needs[other] += PARTNER_WEIGHT * min(need, 1) * share
        if habits:
            for name, share in specialist.shares().items():
                needs[name] += POPULARITY_WEIGHT * share
    return {name: needs[name] for name in sorted(needs, key=needs.__getitem__, reverse=True)}
