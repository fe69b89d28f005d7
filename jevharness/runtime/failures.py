"""Our own failures never reach the agent: each kind is logged once and counted."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

logger = logging.getLogger("jevharness")


class HasError(Protocol):
    error: str | None


class Failures:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._warned: set[str] = set()

    def warn_once(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            logger.warning("jevharness: %s", message)

    def note(self, part: str, cause: Exception | str, times: int = 1) -> None:
        self.counts[part] += times
        kind = type(cause).__name__
        text = cause if isinstance(cause, str) else f"{kind}: {cause}"
        self.warn_once(f"{part} {kind}", f"the {part} failed ({text}). The agent carries on with its LLM.")

    @contextmanager
    def caught(self, part: str, times: int = 1, blame: HasError | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(part, error, times)
            if blame:
                blame.error = type(error).__name__
