"""Places points on a small chart. The template draws it as SVG, so that the page needs no script."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WIDTH = 420
HEIGHT = 250
LEFT = 46
RIGHT = 388
TOP = 12
BOTTOM = 204


def percent(share: float) -> str:
    return f"{share:.0%}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    label: Callable[[float], str] = percent
    ticks: int = 5

    @classmethod
    def covering(cls, title: str, values: Sequence[float]) -> Axis:
        """From zero to a round share."""
        return cls(title, 0, min(1, math.ceil(max([*values, 0.01]) * 1.05 / 0.05) * 0.05))

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)

    @property
    def marks(self) -> list[tuple[float, str]]:
        values = (self.low + (self.high - self.low) * i / self.ticks for i in range(self.ticks + 1))
        return [(value, self.label(value)) for value in values]


@dataclass(frozen=True)
class Chart:
    across: Axis
    up: Axis
    points: Sequence[tuple[float, float, str]]
    """Each with the words that describe it."""
    chosen: int | None = None
    guides: Sequence[tuple[float, float, float, float, str]] = ()
    """Labelled lines, from one point to another."""

    def x(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.across.share(value), 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.up.share(value), 1)
