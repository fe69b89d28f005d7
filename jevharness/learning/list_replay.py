"""Plays episodes back with narrowed lists, to price them. A missed tool takes one search, which finds it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jevharness.calibration.costs import CostModel, Meter, Prefix, warm_sizes
from jevharness.calibration.metering import compacted_at, llm_steps, prefix_of
from jevharness.conversation import Episode
from jevharness.pipeline.narrowing.pair import ANNOUNCEMENT, PAIR_SIZE, found_at_once

SEARCH_SIZE = 190
ENCLOSURE_SIZE = 40
"""What `call_tool` adds to a call."""


Announce = Callable[[int, Collection[str]], Sequence[str]]
"""From a step and the tools that were shown, to those that are shown before it."""


class Narrowed(NamedTuple):
    """One episode's prompt growth and calls under a list, free of prices."""

    episode: Episode
    listed: tuple[str, ...] | None
    tools_size: int
    calls: list[tuple[int, int]]
    """The size of the messages before each LLM call, and of its reply."""
    searches: int
    missed: int
    traffic: Sequence[Prefix] = ()
    """What shares its cache, itself included, if that is not just the episodes that it is priced with."""

    @property
    def prefix(self) -> Prefix:
        prefix = prefix_of(self.episode)
        return prefix._replace(tools=self.listed, tools_size=self.tools_size) if self.listed else prefix


def narrow(episode: Episode, listed: Sequence[str] | None = None, announce: Announce | None = None) -> Narrowed:
    tools = episode.conversation.tools
    in_list = set(tools if listed is None else listed)
    shown = set(in_list)
    steps = llm_steps(episode)
    compacted = compacted_at(episode)
    calls = []
    size = searches = missed = 0
    for index, message in enumerate(episode.conversation.messages):
        size = compacted.get(index, size)
        unlisted = [call.name for call in message.calls if call.name in tools and call.name not in in_list]
        reply = message.size + ENCLOSURE_SIZE * len(unlisted)
        if index in steps:
            if listed and announce and (announced := announce(index, shown)):
                size += len(ANNOUNCEMENT) + sum(tools.sizes[name] for name in announced)
                shown.update(announced)
            if missing := set(unlisted) - shown:
                calls.append((size, SEARCH_SIZE))
                others = max(0, found_at_once(len(tools) - len(shown)) - len(missing))
                size += SEARCH_SIZE + sum(tools.sizes[name] for name in missing)
                size += others * tools.size // len(tools)
                searches += 1
                missed += len(missing)
                shown |= missing
            calls.append((size, reply))
        size += reply
    if listed is None:
        return Narrowed(episode, None, tools.size, calls, 0, 0)
    tools_size = PAIR_SIZE + sum(tools.sizes[name] for name in listed)
    return Narrowed(episode, tuple(listed), tools_size, calls, searches, missed)


def whole(episodes: Sequence[Episode]) -> list[Narrowed]:
    return [narrow(episode) for episode in episodes]


def price(played: Sequence[Narrowed], costs: CostModel) -> list[Meter]:
    own = [one.prefix for one in played]
    warm: dict[int, dict[Prefix, float]] = {}
    meters = []
    for one, prefix in zip(played, own, strict=True):
        traffic = one.traffic or own
        if id(traffic) not in warm:
            warm[id(traffic)] = dict(zip(traffic, warm_sizes(traffic, costs), strict=True))
        fixed = one.tools_size + len(one.episode.conversation.system)
        meter = Meter(costs, fixed, warm[id(traffic)][prefix])
        for messages, reply in one.calls:
            if fixed + messages < meter.prompt:
                # The history was compacted.
                meter.warm = min(meter.warm, fixed)
            meter.prompt = fixed + messages
            meter.call(reply)
        meters.append(meter)
    return meters
