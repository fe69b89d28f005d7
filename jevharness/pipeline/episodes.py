"""Naming an episode, so that its steps and decisions can be given an outcome."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

current_name: ContextVar[str | None] = ContextVar("jevharness_episode", default=None)


class NamedEpisode:
    """Within `with`, every harness and wrapped client in this thread or task records under this name."""

    def __init__(self, name: str, record_outcome: Callable[[bool], None]) -> None:
        self.name = name
        self._record_outcome = record_outcome

    def __enter__(self) -> Self:
        self._token = current_name.set(self.name)
        return self

    def __exit__(self, *_: object) -> None:
        current_name.reset(self._token)

    def outcome(self, success: bool) -> None:
        """May be called at any later time, from any process."""
        self._record_outcome(success)
