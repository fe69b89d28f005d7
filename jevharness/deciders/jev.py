"""TypeSafe's Jev, and any server that speaks its API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from jevharness.deciders.question import NO, YES, Probabilities, Question
from jevharness.deciders.remote import Remote, RemoteSettings
from jevharness.runtime.extras import needs


class JevSettings(RemoteSettings):
    model: str = "jev-1.13.0"
    """Pinned, since a calibration holds for one version."""
    base_url: str | None = None
    max_options: int = Field(default=255, ge=2)
    send_rules: bool = False
    """Also send the agent's system prompt."""


class Jev(Remote):
    def __init__(self, **given: Any) -> None:
        try:
            import typesafe_sdk
        except ImportError:
            raise ValueError(needs("jev", "it")) from None
        settings = JevSettings(**given)
        super().__init__(settings, settings.max_options)
        self._sdk = typesafe_sdk
        self._send_rules = settings.send_rules
        # TypeSafe's own key is not for another server.
        key = settings.key() or ("none" if settings.base_url else None)
        no_retries = typesafe_sdk.RetryPolicy(max_retries=0)
        # Left to itself, the client uses zstd where Python has it, which other servers may not read.
        compression: Any = False if settings.base_url else None
        self._client = typesafe_sdk.TypeSafeClient(
            api_key=key, base_url=settings.base_url, model=settings.model, retry=no_retries, compression=compression
        )

    def ask(self, questions: Sequence[Question], seconds: float) -> Sequence[Probabilities]:
        asked = {f"{question.point}_{number}": self._typed(question) for number, question in enumerate(questions)}
        text = questions[0].state
        rules = questions[0].rules
        state: Any = {"rules": rules, "state": text} if rules and self._send_rules else text
        answers: Any = self._client.system_one(state, asked, timeout=seconds).answers
        found: list[Probabilities] = []
        for name, question in zip(asked, questions, strict=True):
            answer = answers[name]
            if question.is_yes_no:
                found.append({YES: answer.noul, NO: 1 - answer.noul})
            else:
                found.append(answer.probabilities)
        return found

    def _typed(self, question: Question) -> Any:
        if question.is_yes_no:
            return self._sdk.Noul(instructions=question.text)
        criteria = {option: note or None for option, note in question.options.items()}
        return self._sdk.Choice(instructions=question.text, criteria=criteria)

    def is_unreachable(self, error: BaseException) -> bool:
        return isinstance(error, self._sdk.TypeSafeAPIConnectionError)
