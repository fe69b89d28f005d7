"""Is success with jevharness no worse than without, on the same tasks?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist

from jevharness.errors import JevharnessError
from jevharness.monitoring.baseline import ALLOWED_LOSS
from jevharness.runtime.extras import needs

ALPHA = 0.05


def non_inferiority(alone: Sequence[bool], assisted: Sequence[bool], margin: float = ALLOWED_LOSS) -> float:
    """The p-value against a loss of `margin` or more: Tango's score test (1998), which SciPy and statsmodels lack."""
    pairs = list(zip(alone, assisted, strict=True))
    size = len(pairs)
    lost = pairs.count((True, False))
    won = pairs.count((False, True))
    # The chance of a task that only jevharness wins, estimated under a loss of exactly the margin.
    linear = (2 * size - lost + won) * margin - lost - won
    chance = (math.sqrt(linear**2 + 8 * size * won * margin * (1 - margin)) - linear) / (4 * size)
    return NormalDist().cdf((lost - won - size * margin) / math.sqrt(size * (2 * chance + margin * (1 - margin))))


def holm(p_values: Sequence[float]) -> list[bool]:
    try:
        from statsmodels.stats.multitest import multipletests
    except ImportError:
        raise JevharnessError(needs("bench", "Holm's correction")) from None
    return [bool(passed) for passed in multipletests(p_values, ALPHA, "holm")[0]]
