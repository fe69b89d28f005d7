"""Rough rates for estimating cost from characters, in input tokens."""

CHARACTERS_PER_TOKEN = 4
OUTPUT_PRICE = 4
CACHED_PRICE = 0.1
