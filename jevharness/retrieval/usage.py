"""What was learned from usage, as plain JSON."""

from __future__ import annotations

from pydantic import BaseModel


class Usage(BaseModel, frozen=True):
    examples: int = 0
    counts: dict[str, int] = {}
