"""The user's functions that see each decision, and may veto it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jevharness.deciders.question import Question
from jevharness.points.modes import Decision
from jevharness.runtime.failures import Failures

Before = Callable[[Question], bool | None]
After = Callable[[Decision], bool | None]


class Hooks:
    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self.before: list[Before] = []
        self.after: list[After] = []

    def __bool__(self) -> bool:
        return bool(self.before or self.after)

    def allow(self, hooks: Iterable[Callable[[Any], bool | None]], subject: Question | Decision) -> bool:
        """A hook vetoes by returning False. One that raises might have, so that is a veto too."""
        with self._failures.caught("hook"):
            return all(hook(subject) is not False for hook in hooks)
        return False
