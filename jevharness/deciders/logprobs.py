"""Any OpenAI-compatible server: each option gets a letter, and one token's log-probabilities are the answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from string import ascii_uppercase
from typing import Any

import openai
from pydantic import Field

from jevharness.deciders.question import Probabilities, Question
from jevharness.deciders.remote import Remote, RemoteSettings


class LogprobsSettings(RemoteSettings):
    model: str
    base_url: str
    max_options: int = Field(default=20, ge=2, le=26)
    """Most servers return at most 20 log-probabilities."""


class Logprobs(Remote):
    def __init__(self, **given: Any) -> None:
        settings = LogprobsSettings(**given)
        super().__init__(settings, settings.max_options)
        self._model = settings.model
        self._top = settings.max_options
        # Left to itself, the client would send OPENAI_API_KEY to this server.
        self._client = openai.OpenAI(base_url=settings.base_url, api_key=settings.key() or "none", max_retries=0)

    def ask(self, questions: Sequence[Question], seconds: float) -> Sequence[Probabilities]:
        with ThreadPoolExecutor(len(questions)) as pool:
            return list(pool.map(lambda question: self._ask(question, seconds), questions))

    def _ask(self, question: Question, seconds: float) -> Probabilities:
        coded = dict(zip(ascii_uppercase, question.options, strict=False))
        lines = [f"{code}. {option} {question.options[option]}".strip() for code, option in coded.items()]
        prompt = "\n".join([question.state, "", question.text, *lines, "Answer with one letter."])
        reply = self._client.chat.completions.create(
            model=self._model,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=1,
            logprobs=True,
            top_logprobs=self._top,
            timeout=seconds,
        )
        logprobs = reply.choices[0].logprobs
        if not logprobs or not logprobs.content:
            raise ValueError("the server returned no log-probabilities")
        chances = dict.fromkeys(question.options, 0.0)
        for candidate in logprobs.content[0].top_logprobs:
            if option := coded.get(candidate.token.strip(" .(")):
                chances[option] = min(1.0, chances[option] + math.exp(candidate.logprob))
        return chances

    def is_unreachable(self, error: BaseException) -> bool:
        return isinstance(error, openai.APIConnectionError)
