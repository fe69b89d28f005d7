"""Sends a tool if a miss is expected to cost more than the tool does. Serving and replay both use this."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from jevharness.conversation import Toolset
from jevharness.pipeline.narrowing.pair import PAIR, PAIR_SIZE
from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.lists import ListRule, RecurringList

MAX_ANNOUNCED = 4


class ListPicker:
    """A rule laid over one request's tools. `kept` are always listed, and `cap` counts the pair."""

    def __init__(self, rule: ListRule, tools: Toolset, kept: Sequence[str], cap: int | None) -> None:
        self._prices = rule.prices
        self._names = list(tools)
        self.positions = {name: position for position, name in enumerate(tools)}
        self._sizes = np.array(list(tools.sizes.values()), float)
        self._kept = [self.positions[name] for name in kept]
        self._room = max((cap or len(tools) + PAIR) - PAIR, len(kept) + 1)
        self._may_send_all = cap is None or len(tools) <= cap
        self._recurring = [self._laid_out(recurring) for recurring in rule.lists]

    def pick(self, chances: Floats) -> list[str] | None:
        """The list that is expected to cost least; None for the whole catalogue."""
        prices = self._prices
        left_out = np.minimum(chances * prices.miss, self._sizes * prices.announced)
        gains = left_out - self._sizes * prices.listed
        options = self._recurring or [self._own(chances)]
        best = max(options, key=lambda positions: gains[positions].sum())
        if self._may_send_all and gains.sum() >= gains[best].sum() - PAIR_SIZE * prices.listed:
            return None
        return [self._names[position] for position in best]

    def announce(self, chances: Floats, shown: Collection[str]) -> list[str]:
        """The tools that are cheaper to show now than to be searched for."""
        gains = chances * self._prices.miss - self._sizes * self._prices.announced
        worthwhile = sorted(np.flatnonzero(gains > 0), key=lambda position: -gains[position])
        names = (self._names[position] for position in worthwhile)
        return [name for name in names if name not in shown][:MAX_ANNOUNCED]

    def _own(self, chances: Floats) -> list[int]:
        worth = chances * self._prices.miss / (self._sizes * self._prices.listed)
        return self._filled(np.argsort(-worth, kind="stable")[: self._room].tolist(), int((worth > 1).sum()))

    def _laid_out(self, recurring: RecurringList) -> list[int]:
        offered = [self.positions[name] for name in recurring.ranking if name in self.positions]
        return self._filled(offered, sum(name in self.positions for name in recurring.ranking[: recurring.length]))

    def _filled(self, ranking: list[int], length: int) -> list[int]:
        chosen = list(dict.fromkeys([*self._kept, *ranking[: max(length, 1)]]))
        size = PAIR_SIZE + self._sizes[chosen].sum()
        for position in ranking[length:]:
            if size >= self._prices.min_size:
                break
            if position not in chosen:
                chosen.append(position)
                size += self._sizes[position]
        return sorted(chosen[: self._room]) or [0]
