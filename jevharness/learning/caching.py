"""Why an agent's prompt cache is missed, and what its requests would cost if it were not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jevharness.calibration.costs import BUSY, CostModel
from jevharness.calibration.metering import Metering
from jevharness.conversation import Episode, Toolset
from jevharness.learning.list_replay import price, whole

MISSED = 0.7
"""A working cache serves more than this share of what it could."""
FIXED = 0.9
"""A line in this share of the prompts is part of the template."""


class CacheFault(NamedTuple):
    name: str
    cause: str
    cure: str
    cost: float
    """In input tokens."""


def cache_faults(episodes: Sequence[Episode], metering: Metering) -> Iterator[CacheFault]:
    """For the episodes of one LLM."""
    costs = metering.costs
    now = _bill(episodes, costs)
    if costs.hit_rate < MISSED:
        yield _not_served(metering, now - _bill(episodes, replace(costs, hit_rate=1)))
    yield CacheFault(
        "tool_order",
        "The same tools are sent in different orders.",
        "Sort them.",
        now - _bill(_with_one_order(episodes), costs),
    )
    yield CacheFault(
        "prompt_varies",
        "The system prompt has lines that differ between conversations ahead of lines that do not.",
        "Move what varies to its end.",
        now - _bill(_with_fixed_lines_first(episodes), costs),
    )
    yield CacheFault(
        "quiet",
        "Conversations are so far apart that the cache expires between them.",
        "Ask the provider for a longer lifetime, or run them in batches.",
        now - _bill(episodes, replace(costs, neighbours=max(BUSY, costs.neighbours))),
    )


def _not_served(metering: Metering, cost: float) -> CacheFault:
    cause = f"The provider served {metering.costs.hit_rate:.0%} of the input that repeats an earlier request."
    if "claude" in metering.llm.lower() and not metering.cached_share:
        return CacheFault("no_cache_control", cause, "Claude caches only requests with `cache_control`: add it.", cost)
    cure = (
        "Look for a time or an id near the start of the prompt that changes with each request, "
        "and for a gateway that spreads a conversation over several deployments."
    )
    return CacheFault("not_served", cause, cure, cost)


def _bill(episodes: Sequence[Episode], costs: CostModel) -> float:
    return sum(meter.cost for meter in price(whole(episodes), costs))


def _with_one_order(episodes: Sequence[Episode]) -> list[Episode]:
    first: dict[str, Toolset] = {}
    rearranged = []
    for episode in episodes:
        tools = first.setdefault(episode.conversation.tools.digest, episode.conversation.tools)
        rearranged.append(replace(episode, conversation=replace(episode.conversation, tools=tools)))
    return rearranged


def _with_fixed_lines_first(episodes: Sequence[Episode]) -> list[Episode]:
    counts = Counter(line for episode in episodes for line in set(episode.conversation.system.split("\n")))
    rearranged = []
    for episode in episodes:
        lines = sorted(episode.conversation.system.split("\n"), key=lambda line: counts[line] < FIXED * len(episodes))
        rearranged.append(replace(episode, conversation=replace(episode.conversation, system="\n".join(lines))))
    return rearranged
