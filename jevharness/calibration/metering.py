"""Fits the cost model to an agent's logs, and says what had to be assumed."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from jevharness.calibration.costs import BUSY, CACHE_SECONDS, CostModel, Meter, Prefix, warm_sizes
from jevharness.calibration.prices import price_of
from jevharness.config import Config
from jevharness.conversation import BilledCall, Episode

MIN_BILLED_CALLS = 10
PLAUSIBLE_CHARACTERS_PER_TOKEN = 1, 10
"""Outside this, the usage is not that of the logged text: a stub made it up, or images fill the prompt."""
MIN_REASONING_TOKENS = 20
"""Less than this is the error in estimating tokens from characters."""


class Metering(NamedTuple):
    costs: CostModel
    llm: str
    has_usage: bool
    has_traffic: bool
    cached_share: float | None = None
    """Of the input tokens that the provider reported."""


def fit_costs(episodes: Sequence[Episode], config: Config) -> Metering:
    """With the prices of the commonest LLM."""
    llms = Counter(episode.conversation.llm for episode in episodes)
    llm = max(sorted(llms), key=llms.__getitem__, default="")
    neighbours = _neighbours(episodes, config)
    costs = CostModel(price_of(llm, config.prices), neighbours=BUSY if neighbours is None else neighbours)
    assumed = Metering(costs, llm, has_usage=False, has_traffic=neighbours is not None)
    calls = list(_billed(episodes, costs))
    if len(calls) < MIN_BILLED_CALLS:
        return assumed
    prompt_tokens = sum(call.billed.usage.prompt for call in calls)
    per_token = sum(call.prompt for call in calls) / prompt_tokens
    least, most = PLAUSIBLE_CHARACTERS_PER_TOKEN
    if not least <= per_token <= most:
        return assumed
    unseen = fmean(call.billed.usage.completion - call.reply / per_token for call in calls)
    costs = replace(costs, characters_per_token=per_token)
    cacheable = sum(call.warm for call in _billed(episodes, costs)) / per_token
    cached_tokens = sum(call.billed.usage.cached for call in calls)
    costs = replace(
        costs,
        reasoning_tokens=unseen if unseen >= MIN_REASONING_TOKENS else 0,
        hit_rate=min(1, cached_tokens / cacheable) if cacheable else 1,
    )
    return assumed._replace(costs=costs, has_usage=True, cached_share=cached_tokens / prompt_tokens)


def prefix_of(episode: Episode) -> Prefix:
    return Prefix.of(episode.conversation, min(episode.steps, default=0))


def llm_steps(episode: Episode) -> set[int]:
    return {step for step in episode.steps if not episode.conversation.messages[step].local}


def compacted_at(episode: Episode) -> dict[int, int]:
    """By the position of each summary, the size of the messages that stay in the prompt before it."""
    if not episode.compactions:
        return {}
    turns = [index for index, message in enumerate(episode.conversation.messages) if message.role == "user"]
    return {turns[turn]: kept for turn, kept in episode.compactions if turn < len(turns)}


def each_call(episodes: Sequence[Episode], costs: CostModel) -> Iterator[tuple[Episode, int, Meter]]:
    """Each logged LLM call's step, with its conversation's meter as it stood just before."""
    for episode, warm in zip(episodes, warm_sizes([*map(prefix_of, episodes)], costs), strict=True):
        conversation = episode.conversation
        fixed = len(conversation.system) + conversation.tools.size
        meter = Meter(costs, fixed, warm)
        steps = llm_steps(episode)
        compacted = compacted_at(episode)
        for index, message in enumerate(conversation.messages):
            if index in compacted:
                meter.prompt = fixed + compacted[index]
                meter.warm = min(meter.warm, fixed)
            if index in steps:
                yield episode, index, meter
                meter.call(message.size)
            meter.prompt += message.size


class _Compared(NamedTuple):
    """A call as it was billed, and its sizes in characters."""

    billed: BilledCall
    prompt: int
    warm: float
    reply: int


def _billed(episodes: Sequence[Episode], costs: CostModel) -> Iterator[_Compared]:
    if not any(episode.billed for episode in episodes):
        return
    for episode, step, meter in each_call(episodes, costs):
        # Without the real schemas, or with a trimmed history, the logged text is not what was billed.
        tools = episode.conversation.tools
        if (tools.inferred and tools.unlogged is None) or (step in episode.views and not episode.compactions):
            continue
        for call in episode.billed:
            if call.step == step and call.usage.prompt:
                yield _Compared(call, meter.prompt, meter.warm, episode.conversation.messages[step].size)


def _neighbours(episodes: Sequence[Episode], config: Config) -> float | None:
    """Counted before each conversation, since traffic comes in bursts that a daily rate would hide."""
    if config.conversations_per_hour is not None:
        return config.conversations_per_hour * CACHE_SECONDS / 3600
    times = ([call.at for call in episode.billed if call.at] for episode in episodes)
    spans = [(min(own), max(own)) for own in times if own]
    if len(spans) < 2 or 2 * len(spans) < len(episodes):
        return None
    starts = sorted(start for start, _ in spans)
    ends = sorted(end for _, end in spans)
    counts = sorted(place - bisect_left(ends, start - CACHE_SECONDS) for place, start in enumerate(starts))
    return counts[len(counts) // 2]
