"""What a conversation costs when two LLMs share its calls, each with a prompt cache of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jevharness.calibration.costs import CostModel, Meter

STRONG = 0
CHEAP = 1
SKIPPED = -1


class SizedCall(NamedTuple):
    prompt: int
    warm: float
    """What the cache holds of the prompt if one LLM makes every call."""
    reply: int


class _Plan(NamedTuple):
    cost: float
    warm: tuple[float, ...]
    """For each LLM."""


class Pair(NamedTuple):
    """Costs are in the strong LLM's input tokens."""

    strong: CostModel
    cheap: CostModel
    ratio: float
    """The cheap LLM's price of input to the strong one's."""

    def cost_of(self, llm: int, call: SizedCall, warm: float) -> float:
        meter = Meter(self.cheap if llm == CHEAP else self.strong, call.prompt, min(warm, call.warm))
        meter.call(call.reply)
        return meter.cost * (self.ratio if llm == CHEAP else 1)

    def play(self, calls: Sequence[SizedCall], llms: Iterable[int]) -> float:
        plan = _opening(calls)
        for call, llm in zip(calls, llms, strict=True):
            plan = self._after(plan, call, llm)
        return plan.cost

    def cheapest(self, calls: Sequence[SizedCall], may_switch: Iterable[bool]) -> float:
        """With hindsight, by dynamic programming."""
        plans = [_opening(calls)]
        for call, is_easy in zip(calls, may_switch, strict=True):
            llms = (STRONG, CHEAP) if is_easy else (STRONG,)
            plans = [plan for llm in llms for plan in self._best(plans, call, llm)]
        return min(plan.cost for plan in plans)

    def _best(self, plans: list[_Plan], call: SizedCall, llm: int) -> set[_Plan]:
        """If the other LLM is never asked again, and if it is, when what it has cached counts too."""
        other = STRONG if llm == CHEAP else CHEAP
        after = [self._after(plan, call, llm) for plan in plans]
        return {min(after), min(after, key=lambda plan: plan.cost + self.cost_of(other, call, plan.warm[other]))}

    def _after(self, plan: _Plan, call: SizedCall, llm: int) -> _Plan:
        # What a compaction takes from one cache, it takes from both.
        warm = [min(held, call.warm) for held in plan.warm]
        if llm == SKIPPED:
            return _Plan(plan.cost, tuple(warm))
        cost = self.cost_of(llm, call, warm[llm])
        warm[llm] = call.prompt
        return _Plan(plan.cost + cost, tuple(warm))


def _opening(calls: Sequence[SizedCall]) -> _Plan:
    warm = calls[0].warm if calls else 0
    return _Plan(0, (warm, warm))
