"""The `transformers` decider: its settings, and an answer from one or more orders of the options."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from itertools import chain
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from jevharness.conversation import digest
from jevharness.deciders.question import Probabilities, Question
from jevharness.deciders.transformer.engine import Build, engine_for
from jevharness.deciders.transformer.prompt import LAYOUT, MAX_OPTIONS, MAX_TOKENS, MIN_TOKENS, rotations
from jevharness.runtime.extras import require_extra
from jevharness.runtime.pretrained import Precision, local_folder

UNTRAINED_ORDERS = 2
_SAMPLES = 64
_SAMPLE_BYTES = 4096


class TransformerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    deadline_ms: float
    model: str
    adapter: str | None = None
    device: str = "auto"
    precision: Precision = "auto"
    orders: int | None = Field(default=None, ge=1, le=32)
    max_options: int = Field(default=MAX_OPTIONS, ge=2)
    max_tokens: int = Field(default=MAX_TOKENS, ge=MIN_TOKENS)
    batch_size: int = Field(default=8, ge=1)
    cache_mb: float = Field(default=2048, ge=0)


class Transformer:
    def __init__(self, **given: Any) -> None:
        require_extra("transformers", "it")
        settings = TransformerSettings(**given)
        names = [name for name in (settings.model, settings.adapter) if name]
        weights = digest(*map(_identity, names))
        self._seconds = settings.deadline_ms / 1000
        self._orders = settings.orders
        self._engine = engine_for(Build(weights=weights, **settings.model_dump(exclude={"deadline_ms", "orders"})))
        answering = settings.model_dump_json(include={"precision", "orders", "max_options", "max_tokens"})
        self.fingerprint = digest(weights, answering, str(LAYOUT))

    def loaded(self, seconds: float) -> Self:
        self._engine.loaded(wait=True)
        patient = copy.copy(self)
        patient._seconds = seconds
        return patient

    def trained_on(self) -> frozenset[str]:
        return self._engine.loaded(wait=True).trained_on

    def answer(self, questions: Sequence[Question]) -> Sequence[Probabilities]:
        prompts, _, trained = self._engine.loaded()
        orders = self._orders or (1 if trained else UNTRAINED_ORDERS)
        written = [prompts.write(question, partial(rotations, count=orders)) for question in questions]
        read = iter(self._engine.read(list(chain.from_iterable(written)), self._seconds))
        answers = []
        for rotated in written:
            text_models = [dict(zip(prompt.options, next(read), strict=True)) for prompt in rotated]
            answers.append(_pooled(text_models))
        return answers


def _pooled(text_models: list[dict[str, float]]) -> dict[str, float]:
    """A liking for a place or a code adds to the log-probability, so the mean of those is where it cancels."""
    means = {}
    for option in text_models[0]:
        means[option] = sum(reading[option] for reading in text_models) / len(text_models)
    top = max(means.values())
    powers = {option: math.exp(mean - top) for option, mean in means.items()}
    total = sum(powers.values())
    return {option: power / total for option, power in powers.items()}


def _identity(name: str) -> str:
    """A hub name, or samples of a folder's weights: the same for a copy, and another after more training."""
    if (folder := local_folder(name)) is None:
        return name
    running = blake2b()
    for path in sorted(folder.glob("*.safetensors")):
        size = path.stat().st_size
        with path.open("rb") as file:
            for number in range(_SAMPLES):
                file.seek(size * number // _SAMPLES)
                running.update(file.read(_SAMPLE_BYTES))
    return running.hexdigest()
