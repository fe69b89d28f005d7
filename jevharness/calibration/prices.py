"""What LLMs cost: the user's own figures, else those that ship with genai-prices."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from jevharness.config import Price
from jevharness.model.profile import same_llm

CHARACTERS_PER_TOKEN = 4
USUAL_PRICE = Price(input=1, output=4, cached=0.1)
"""For an LLM whose prices are unknown. Only the ratios matter."""


def price_of(llm: str, given: Mapping[str, Price]) -> Price | None:
    own = given.get(llm) or next((price for name, price in given.items() if same_llm(name, llm)), None)
    return own or _published(llm)


def cached_price(price: Price) -> float:
    return price.input * (USUAL_PRICE.cached or 0) if price.cached is None else price.cached


def write_price(price: Price) -> float:
    return price.input if price.cache_write is None else price.cache_write


@lru_cache(maxsize=256)
def _published(llm: str) -> Price | None:
    if not llm:
        return None
    # Bedrock's ids are found only under their provider.
    for provider in (None, "aws"):
        with suppress(LookupError):
            return _listed(llm.rpartition("/")[2], provider)
    return None


def _listed(llm: str, provider: str | None) -> Price:
    from genai_prices import Usage, calc_price

    def per_million(**tokens: int) -> float:
        return float(1000 * calc_price(Usage(**tokens), llm, provider_id=provider).total_price)

    return Price(
        input=per_million(input_tokens=1000),
        output=per_million(output_tokens=1000),
        cached=per_million(input_tokens=1000, cache_read_tokens=1000),
        cache_write=per_million(input_tokens=1000, cache_write_tokens=1000),
    )
