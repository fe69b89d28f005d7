"""How long LLM calls take. Time is priced like money, by the token, with a fixed part for each call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jevharness.calibration.costs import CostModel
from jevharness.calibration.metering import each_call
from jevharness.config import Price
from jevharness.conversation import Episode

USUAL_SECONDS = 0.5, 0.00005, 0.015
"""For a call, a new input token and an output token."""
CACHED_TIME = 0.1
MIN_TIMED_CALLS = 30
MIN_SECONDS = 1e-12


class Waiting(NamedTuple):
    per_call: float
    per_token: CostModel
    """Its dollars are seconds."""
    is_measured: bool


def fit_waiting(episodes: Sequence[Episode], costs: CostModel) -> Waiting:
    from scipy.optimize import nnls

    usual = _waiting(costs, USUAL_SECONDS, is_measured=False)
    rows = []
    seconds = []
    for episode, step, meter in each_call(episodes, usual.per_token):
        for call in episode.billed:
            if call.step == step and call.seconds:
                reply = episode.conversation.messages[step].size / costs.characters_per_token
                rows.append((1, meter.of_span(0, meter.prompt), call.usage.completion or reply))
                seconds.append(call.seconds)
    if len(rows) < MIN_TIMED_CALLS:
        return usual
    return _waiting(costs, nnls(rows, seconds)[0].tolist(), is_measured=True)


def _waiting(costs: CostModel, seconds: Sequence[float], is_measured: bool) -> Waiting:
    per_call, per_input, per_output = seconds
    per_million = 1e6 * max(per_input, MIN_SECONDS)
    price = Price(input=per_million, output=1e6 * per_output, cached=CACHED_TIME * per_million)
    return Waiting(per_call, replace(costs, price=price), is_measured)
