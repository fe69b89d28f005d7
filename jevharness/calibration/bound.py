"""An upper confidence bound on the wasted share of calls, when the calls of one task are not independent."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scipy.special import betaincinv, stdtrit

Cluster = tuple[int, int]
"""One task's local calls, and how many of them were wasted."""
CALLS_WORTH = 1.5
"""How many independent calls those of one task are usually worth."""


def waste_bound(clusters: Sequence[Cluster], risk: float, scale: float = 1.0) -> float:
    """Clopper-Pearson on the effective sample size (Korn and Graubard, 1998). It is approximate.

    `scale` gives the bound that this many times as much of the same data would give.
    """
    clusters = [cluster for cluster in clusters if cluster[0]]
    tasks = len(clusters)
    calls = sum(made for made, _ in clusters)
    if tasks < 2:
        return 1.0
    share = sum(wasted for _, wasted in clusters) / calls
    variance = tasks / (tasks - 1) * sum((wasted - share * made) ** 2 for made, wasted in clusters) / calls**2
    size = min(calls, share * (1 - share) / variance) if variance else calls
    size *= scale * (stdtrit(calls * scale - 1, risk) / stdtrit(tasks * scale - 1, risk)) ** 2 if risk < 0.5 else scale
    if share == 1:
        return 1.0
    # A sample with little waste cannot show that tasks never fail whole. So the one failure that Clopper-Pearson
    # allows for beyond the sample is at least half a task, and no bound is under that of spotless whole tasks.
    whole_tasks = scale * calls**2 / sum(made**2 for made, _ in clusters)
    unseen = max(1, size / whole_tasks / 2)
    bound = float(betaincinv(share * size + unseen, (1 - share) * size, 1 - risk))
    return max(bound, 1 - math.pow(risk, 1 / whole_tasks))


def foretold_bound(calls: Sequence[int], wasted: float, risk: float) -> float:
    """About what `waste_bound` would give for tasks with these calls, before it is known which are wasted."""
    if sum(map(bool, calls)) < 2:
        return 1.0
    total = sum(calls)
    whole_tasks = total**2 / sum(made**2 for made in calls)
    size = min(total, CALLS_WORTH * whole_tasks)
    share = wasted / total
    return float(betaincinv(share * size + 1, (1 - share) * size, 1 - risk))


def ratio_margin(pairs: Sequence[tuple[float, float]]) -> float:
    """Half the 95% interval of sum(second) / sum(first), where each pair is one task's."""
    whole = sum(first for first, _ in pairs)
    if len(pairs) < 2 or not whole:
        return 1.0
    ratio = sum(second for _, second in pairs) / whole
    variance = sum((second - ratio * first) ** 2 for first, second in pairs) * len(pairs) / (len(pairs) - 1)
    return float(stdtrit(len(pairs) - 1, 0.975)) * math.sqrt(variance) / whole
