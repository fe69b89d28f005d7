"""What every decider on another machine needs: a deadline, bounded retries and a circuit breaker."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict
from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_before_delay, wait_random_exponential

from jevharness.deciders.question import Probabilities, Question
from jevharness.deciders.shortlist import shortlisted

ATTEMPTS = 3
FAILURES_TO_OPEN = 5
OPEN_SECONDS = 30


class RemoteSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    deadline_ms: float
    api_key_env: str = ""
    """The name of the variable that holds the key. The key itself never goes in the YAML."""

    def key(self) -> str | None:
        if self.api_key_env and not os.environ.get(self.api_key_env):
            raise ValueError(f"the variable {self.api_key_env} is not set")
        if not self.api_key_env:
            return None
        return os.environ[self.api_key_env]


class Remote(ABC):
    def __init__(self, settings: RemoteSettings, max_options: int) -> None:
        self._seconds = settings.deadline_ms / 1000
        self._max_options = max_options
        self._failures = 0
        self._open_until = float("-inf")

    @abstractmethod
    def ask(self, questions: Sequence[Question], seconds: float) -> Sequence[Probabilities]:
        """One attempt, which gives up after `seconds`."""

    @abstractmethod
    def is_unreachable(self, error: BaseException) -> bool: ...

    def answer(self, questions: Sequence[Question]) -> Sequence[Probabilities]:
        started = time.monotonic()
        if started < self._open_until:
            raise ConnectionError(f"not asked, after {FAILURES_TO_OPEN} failures in a row")
        retrying = Retrying(
            retry=retry_if_exception(self._may_pass),
            stop=stop_after_attempt(ATTEMPTS) | stop_before_delay(self._seconds),
            wait=wait_random_exponential(0.03),
            reraise=True,
        )
        asked = [shortlisted(question, self._max_options) for question in questions]
        try:
            answers = retrying(lambda: self.ask(asked, max(0.01, started + self._seconds - time.monotonic())))
        except Exception:
            self._failures += 1
            if self._failures >= FAILURES_TO_OPEN:
                self._open_until = time.monotonic() + OPEN_SECONDS
            raise
        self._failures = 0
        return answers

    def _may_pass(self, error: BaseException) -> bool:
        status: Any = getattr(error, "status_code", None) or getattr(error, "status", None) or 0
        return self.is_unreachable(error) or status in (408, 429) or status >= 500
