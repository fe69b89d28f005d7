"""What was learned from usage, as plain JSON. It holds counts of hashed terms and mean vectors, never a query."""

from __future__ import annotations

from typing import Literal, TypeVar

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from jevharness.text import privacy

Key = TypeVar("Key")


def hashed(term: str) -> int:
    return privacy.hashed(term) >> 8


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

    def without_rare(self, minimum: int) -> ToolUsage:
        kept: dict[str, object] = {"terms": _common(self.terms, minimum), "partners": _common(self.partners, minimum)}
        if self.embedded < minimum:
            kept |= {"vector": "", "length": 0, "embedded": 0}
        return self.model_copy(update=kept)


class Style(BaseModel, frozen=True):
    """One source's way of asking."""

    examples: PositiveInt
    words: dict[int, PositiveInt]
    """How many of its queries held each word. The TF-IDF centroid follows from this."""
    tools: dict[str, PositiveInt]
    """How many of its queries needed each tool."""
    limits: dict[int, tuple[float, float]] = {}
    """By number of queries, the least `Similarity` to the centroid that is not foreign, once that is known."""
    calibrated_on: NonNegativeInt = 0

    def without_rare(self, minimum: int) -> Style:
        return self.model_copy(update={"words": _common(self.words, minimum), "tools": _common(self.tools, minimum)})


class Usage(BaseModel, frozen=True):
    format: Literal[1] = 1
    examples: NonNegativeInt = 0
    tools: dict[str, ToolUsage] = {}
    styles: tuple[Style, ...] = ()
    encoder: str = ""
    """The fingerprint of the model that made the vectors. With any other model they are ignored."""

    def without_rare(self, minimum: int) -> Usage:
        """Only what at least so many examples share. A hashed term can be guessed, and one query's vector inverted."""
        tools = {name: tool.without_rare(minimum) for name, tool in self.tools.items() if tool.count >= minimum}
        styles = tuple(style.without_rare(minimum) for style in self.styles if style.examples >= minimum)
        return self.model_copy(update={"tools": tools, "styles": styles})


def _common(counts: dict[Key, int], minimum: int) -> dict[Key, int]:
    return {key: count for key, count in counts.items() if count >= minimum}
