"""What was learned from usage, as plain JSON. It holds counts of hashed terms and mean vectors, never a query."""

from __future__ import annotations

import zlib
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, PositiveInt


def hashed(term: str) -> int:
    return zlib.crc32(term.encode(errors="replace")) >> 8


class ToolUsage(BaseModel, frozen=True):
    count: PositiveInt
    """Examples that needed the tool."""
    terms: dict[int, PositiveInt] = {}
    """Of those, how many held each term. Only the commonest terms are kept."""
    partners: dict[str, PositiveInt] = {}
    """Of those, how many needed each other tool too."""
    vector: str = ""
    """The mean of their vectors, a signed byte a dimension, in base64."""
    length: float = 0
    """That mean's length."""
    embedded: NonNegativeInt = 0
    """How many vectors it is the mean of."""


class Style(BaseModel, frozen=True):
    """One source's way of asking."""

    examples: PositiveInt
    words: dict[int, PositiveInt]
    """How many of its queries held each word. The TF-IDF centroid follows from this."""
    tools: dict[str, PositiveInt]
    """How many of its queries needed each tool."""
    limits: dict[int, tuple[float, float]] = {}
    """By number of queries, the least `Likeness` to the centroid that is not foreign, once that is known."""
    calibrated_on: NonNegativeInt = 0


class Usage(BaseModel, frozen=True):
    format: Literal[1] = 1
    examples: NonNegativeInt = 0
    tools: dict[str, ToolUsage] = {}
    styles: tuple[Style, ...] = ()
    encoder: str = ""
    """The fingerprint of the model that made the vectors. With any other model they are ignored."""
