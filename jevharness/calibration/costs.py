"""The cost model: what a conversation's LLM calls cost, behind a prompt cache that conversations share.

Sizes are in characters, and costs in new input tokens.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from jevharness.calibration.prices import CHARACTERS_PER_TOKEN, USUAL_PRICE, cached_price, write_price
from jevharness.config import Price
from jevharness.conversation import Conversation, Message, TokenUsage

CACHE_SECONDS = 300
MIN_CACHED_TOKENS = 1024
BLOCK = 512
"""Providers match a prefix in steps of about 128 tokens."""
BUSY = 100
"""Conversations in one lifetime of the cache."""


@dataclass(frozen=True)
class CostModel:
    price: Price | None = None
    characters_per_token: float = CHARACTERS_PER_TOKEN
    reasoning_tokens: float = 0
    """Billed as output on each call, beyond the reply that the logs show."""
    hit_rate: float = 1
    """Of the input that the cache could serve, the share that it does."""
    neighbours: float = BUSY
    """Other conversations in one lifetime of the cache."""

    @property
    def _price(self) -> Price:
        return self.price if self.price and self.price.input else USUAL_PRICE

    @property
    def cached(self) -> float:
        """The price of a token that the cache could serve."""
        return self._blended(cached_price(self._price))

    @property
    def written(self) -> float:
        """The price of a token that goes into the cache."""
        return self._blended(write_price(self._price))

    @property
    def output(self) -> float:
        return self._price.output / self._price.input

    @property
    def min_cached(self) -> float:
        return MIN_CACHED_TOKENS * self.characters_per_token

    def dollars(self, cost: float) -> float | None:
        return cost * self.price.input / 1e6 if self.price else None

    def of_output(self, size: float) -> float:
        return self.output * (size / self.characters_per_token + self.reasoning_tokens)

    def with_usual_prices(self) -> CostModel:
        return replace(self, price=None)

    def _blended(self, price: float) -> float:
        return self.hit_rate * price / self._price.input + 1 - self.hit_rate


USUAL_COSTS = CostModel()


def billed_dollars(usage: TokenUsage, price: Price) -> float:
    """For a conversation's reported tokens. Where it used the cache at all, its new input was written there."""
    new = write_price(price) if usage.cached else price.input
    prompt = usage.cached * cached_price(price) + (usage.prompt - usage.cached) * new
    return (prompt + usage.completion * price.output) / 1e6


class Meter:
    """Prices the LLM calls of one conversation, whose prompt only grows."""

    def __init__(self, costs: CostModel, prompt: int, warm: float = 0) -> None:
        self._costs = costs
        self._read = costs.cached / costs.characters_per_token
        self._write = costs.written / costs.characters_per_token
        self._min_cached = costs.min_cached
        self.prompt = prompt
        self.warm = warm
        """How much of the prompt the cache holds."""
        self.cost = 0.0
        self.cost_without_cache = 0.0

    def of_span(self, start: float, end: float) -> float:
        """What a part of the prompt costs in the next call."""
        if self.prompt < self._min_cached:
            return (end - start) / self._costs.characters_per_token
        # On average, half of the last block that matches is lost.
        read = max(0, min(end, self.warm - BLOCK / 2) - start)
        return read * self._read + (end - start - read) * self._write

    def call(self, reply_size: int) -> None:
        output = self._costs.of_output(reply_size)
        self.cost += self.of_span(0, self.prompt) + output
        self.cost_without_cache += self.prompt / self._costs.characters_per_token + output
        self.warm = self.prompt if self.prompt >= self._min_cached else 0


class Prefix(NamedTuple):
    """The start of a conversation's first request, which others may have sent too."""

    tools: Hashable
    tools_size: int
    system: str
    opening: tuple[Message, ...] = ()

    @classmethod
    def of(cls, conversation: Conversation, first_step: int = 0) -> Prefix:
        tools = conversation.tools
        key = tools.digest, hash(tuple(tools))
        return cls(key, tools.size, conversation.system, conversation.messages[:first_step])


def warm_sizes(prefixes: Sequence[Prefix], costs: CostModel) -> list[float]:
    """How much of each prefix other conversations have left in the cache, on average.

    The prefixes are taken as a sample of the agent's traffic. A part is warm if any neighbour began in the same way.
    Each LLM has a cache of its own, and is taken to get traffic like the whole sample.
    """
    counts = Counter(prefixes)
    blocks = {prefix: _blocks(prefix) for prefix in counts}
    senders: Counter[int] = Counter()
    for prefix, count in counts.items():
        for key, _ in blocks[prefix]:
            senders[key] += count
    others = len(prefixes) - 1
    chances = {count: 1 - (1 - (count - 1) / max(others, 1)) ** costs.neighbours for count in {*senders.values()}}
    warm = {}
    for prefix in counts:
        warm[prefix] = 0.0
        counted = 0
        for key, end in blocks[prefix]:
            if end >= costs.min_cached:
                warm[prefix] += (end - counted) * chances[senders[key]]
                counted = end
    return [warm[prefix] for prefix in prefixes]


def _blocks(prefix: Prefix) -> list[tuple[int, int]]:
    """A key for all that precedes each point at which the cache can match, and that point."""
    key = hash(prefix.tools)
    end = prefix.tools_size
    blocks = [(key, end)]
    messages = ((hash(message), message.size) for message in prefix.opening)
    for part, size in (*_text_blocks(prefix.system), *messages):
        key = hash((key, part))
        end += size
        blocks.append((key, end))
    return blocks


@lru_cache(maxsize=1024)
def _text_blocks(text: str) -> tuple[tuple[int, int], ...]:
    parts = (text[start : start + BLOCK] for start in range(0, len(text), BLOCK))
    return tuple((hash(part), len(part)) for part in parts)
