"""What LLMs cost: the user's own figures, else those that ship with genai-prices."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from jevharness.config import Price
from jevharness.model.profile import same_llm

CHARACTERS_PER_TOKEN = 4
OUTPUT_PRICE = 4
CACHED_PRICE = 0.1
"""Rough rates, in input tokens, for estimating cost from characters."""


def price_of(llm: str, given: Mapping[str, Price]) -> Price | None:
    own = given.get(llm) or next((price for name, price in given.items() if same_llm(name, llm)), None)
    return own or _published(llm)


def cached_price(price: Price) -> float:
    return price.input * CACHED_PRICE if price.cached is None else price.cached


@lru_cache(maxsize=256)
def _published(llm: str) -> Price | None:
    from genai_prices import Usage, calc_price

    def per_million(**tokens: int) -> float:
        return 1000 * float(calc_price(Usage(**tokens), llm.rpartition("/")[2]).total_price)

    with suppress(LookupError):
        cached = per_million(input_tokens=1000, cache_read_tokens=1000)
        return Price(input=per_million(input_tokens=1000), output=per_million(output_tokens=1000), cached=cached)
    return None
