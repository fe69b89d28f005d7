"""A model in this process: it loads in the background, and one thread reads what all the others have queued."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from jevharness.deciders.transformer.prompt import PromptWriter, TokenizedPrompt
from jevharness.runtime.background import Background, undisturbed
from jevharness.runtime.pretrained import ModelFiles, Precision, enough_memory, load_pretrained, locate

if TYPE_CHECKING:
    from jevharness.deciders.transformer.prefill import Prefill

TRAINING_RECORD = "training.json"
IDLE_SECONDS = 30
"""The thread keeps its model alive, so it ends when there is no work."""
_CURE = "Lower the decider's batch_size, cache_mb or max_tokens."


class Build(NamedTuple):
    """Deciders that agree in all this share one copy of the model."""

    model: str
    adapter: str | None
    weights: str
    device: str
    precision: Precision
    max_tokens: int
    max_options: int
    batch_size: int
    cache_mb: float


class Loaded(NamedTuple):
    prompts: PromptWriter
    prefill: Prefill
    trained_on: frozenset[str]
    """The marks of its tasks, if it comes from `jevharness train decider`."""


class _Job(NamedTuple):
    prompts: Sequence[TokenizedPrompt]
    expires: float
    answers: Future[list[list[float]]]


class Engine:
    def __init__(self, build: Build) -> None:
        self._build = build
        # Through `self`, so that the engine is still there for the next decider that wants it while it loads.
        self._loading = Background(lambda: _load(self._build))
        self._loading.peek()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._jobs: deque[_Job] = deque()
        self._worker: Background[None] | None = None

    @property
    def failed(self) -> bool:
        return self._loading.failed

    def loaded(self, wait: bool = False) -> Loaded:
        if not wait and self._loading.peek() is None and not self.failed:
            raise ConnectionError("the model is still loading")
        return self._loading.wait()

    def read(self, prompts: Sequence[TokenizedPrompt], seconds: float) -> list[list[float]]:
        if self._process != os.getpid():
            self._start_afresh()
        job = _Job(prompts, time.monotonic() + seconds, Future())
        with self._changed:
            self._jobs.append(job)
            self._worker = self._worker or Background(self._work)
            self._worker.peek()
            self._changed.notify()
        return job.answers.result(seconds)

    def _work(self) -> None:
        prefill = self.loaded().prefill
        while (jobs := self._next_jobs()) is not None:
            try:
                with undisturbed(), enough_memory(_CURE):
                    prompts: list[TokenizedPrompt] = []
                    for job in jobs:
                        prompts += job.prompts
                    answers = iter(prefill.read(prompts))
            except Exception as error:
                prefill.prefixes.clear()
                for job in jobs:
                    job.answers.set_exception(error)
            else:
                for job in jobs:
                    job.answers.set_result([next(answers) for _ in job.prompts])

    def _next_jobs(self) -> list[_Job] | None:
        """What came in during the last pass, less what nobody waits for any more."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._jobs, IDLE_SECONDS):
                self._worker = None
                return None
            jobs: list[_Job] = []
            while self._jobs and sum(len(job.prompts) for job in jobs) < self._build.batch_size:
                if (job := self._jobs.popleft()).expires > time.monotonic():
                    jobs.append(job)
            return jobs


_engines: WeakValueDictionary[Build, Engine] = WeakValueDictionary()


def engine_for(build: Build) -> Engine:
    """An edit to the configuration, or a new model in the home, must not load the weights again."""
    if (engine := _engines.get(build)) is None or engine.failed:
        engine = _engines[build] = Engine(build)
    return engine


def trained_on(source: ModelFiles) -> frozenset[str]:
    record = (source.adapter or source.base) / TRAINING_RECORD
    try:
        return frozenset(json.loads(record.read_bytes())["trained_on"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        # Other tools write files of this name.
        return frozenset()


def _load(build: Build) -> Loaded:
    source = locate(build.model, build.adapter)
    with undisturbed():
        from jevharness.deciders.transformer.prefill import Prefill

        pretrained = load_pretrained(source, build.device, build.precision)
        prefill = Prefill(pretrained.model, build.batch_size, build.cache_mb)
        return Loaded(PromptWriter(pretrained, build.max_tokens, build.max_options), prefill, trained_on(source))
