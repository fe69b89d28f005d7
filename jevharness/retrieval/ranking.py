"""From each step's candidates to one list."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from jevharness.retrieval.specialist import Specialist
from jevharness.retrieval.stages import Found

NO_MATCH = 5.0
"""The score at which a step's only candidate is as likely as not."""
SHARPNESS = 2
PARTNERS = 0.5
PARTNERS_OF = 10
HABIT = 2.0


def chances(found: Found) -> list[float]:
    """How likely each candidate is to be the step's tool. What is left over is the chance that none is."""
    peak = max(NO_MATCH, found.candidates[0].score) if found.candidates else NO_MATCH
    odds = [math.exp(score - peak) for _, score in found.candidates]
    total = sum(odds) + math.exp(NO_MATCH - peak)
    return [each / total for each in odds]


def ranking(plan: Sequence[Found], specialist: Specialist | None = None, habits: bool = False) -> dict[str, float]:
    """Tools by the number of steps that they are expected to serve, most first."""
    needs: defaultdict[str, float] = defaultdict(float)
    for found in plan:
        if found.step.kind != "context":
            weight = found.step.weight
            for (name, _), chance in zip(found.candidates, chances(found), strict=True):
                needs[name] += weight * chance
    # However vague the user's words are, the context alone never outranks their best match.
    ceiling = min(max(needs.values(), default=1), 1)
    for step, candidates in plan:
        if step.kind == "context" and candidates:
            for name, score in candidates:
                needs[name] += ceiling * step.weight * max(score / max(candidates[0].score, 1), 0) ** SHARPNESS
    if specialist:
        for name, need in sorted(needs.items(), key=lambda item: -item[1])[:PARTNERS_OF]:
            for other, share in specialist.partners(name).items():
                needs[other] += PARTNERS * min(need, 1) * share
        if habits:
            for name, share in specialist.shares().items():
                needs[name] += HABIT * share
    return {name: needs[name] for name in sorted(needs, key=needs.__getitem__, reverse=True)}
