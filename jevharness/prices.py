"""What LLMs cost: the user's own figures, else those that ship with genai-prices."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from jevharness.config import Price
from jevharness.profile import same_llm


def price_of(llm: str, given: Mapping[str, Price]) -> Price | None:
    own = given.get(llm) or next((price for name, price in given.items() if same_llm(name, llm)), None)
    return own or _published(llm)


def cached_price(price: Price) -> float:
    return price.input / 10 if price.cached is None else price.cached


@lru_cache(maxsize=256)
def _published(llm: str) -> Price | None:
    from genai_prices import Usage, calc_price

    def per_million(**tokens: int) -> float:
        return 1000 * float(calc_price(Usage(**tokens), llm.rpartition("/")[2]).total_price)

    with suppress(LookupError):
        cached = per_million(input_tokens=1000, cache_read_tokens=1000)
        return Price(input=per_million(input_tokens=1000), output=per_million(output_tokens=1000), cached=cached)
    return None
