"""The LLM that curates the data. Its answers are kept, so that none is paid for twice."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from jevharness.conversation import digest
from jevharness.errors import JevharnessError
from jevharness.retrieval.llm import completer

T = TypeVar("T")
ATTEMPTS = 3
RETRY_PROMPT = "\n\nAn earlier answer was refused because {fault}. This is attempt {attempt}."


class Teacher:
    """`llm`, `model` and `options` are as for `LLMPlanner`."""

    def __init__(self, llm: Any, model: str | None = None, **options: Any) -> None:
        self._complete = completer(llm, model, options)
        self._answers: dict[str, str] = {}
        self._path: Path | None = None
        self._writing = threading.Lock()

    def remember_in(self, path: Path) -> None:
        self._path = path
        for line in path.read_bytes().splitlines() if path.exists() else ():
            # A run that was killed leaves half a line.
            with suppress(ValueError):
                key, answer = json.loads(line)
                self._answers[key] = answer

    def ask(self, prompt: str, read: Callable[[str], T]) -> T:
        """`read` refuses an answer by raising ValueError, and the teacher is told why. The last refusal is raised."""
        note = ""
        for attempt in range(2, ATTEMPTS + 1):
            try:
                return read(self._answer(prompt + note))
            except ValueError as fault:
                note = RETRY_PROMPT.format(fault=fault, attempt=attempt)
        return read(self._answer(prompt + note))

    def _answer(self, prompt: str) -> str:
        if (key := digest(prompt)) not in self._answers:
            try:
                answer = str(self._complete(prompt) or "")
            except Exception as error:
                cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
                raise JevharnessError(f"The teacher failed: {cause}. Its answers are kept for --resume.") from None
            with self._writing:
                self._answers.setdefault(key, answer)
                if self._path:
                    with self._path.open("a") as file:
                        file.write("\n" + json.dumps([key, self._answers[key]]))
        return self._answers[key]
