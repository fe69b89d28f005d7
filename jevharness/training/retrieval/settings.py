"""What each recipe can be told. The commands take their defaults from here, so it imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from jevharness.runtime.pretrained import DEFAULT_BASE

LORA_RATE_FACTOR = 10
"""An adapter needs about this many times the learning rate of whole weights."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    seed: int = 0
    checkpoint_every: int = 50

    FREE: ClassVar[tuple[str, ...]] = ("checkpoint_every", "batch_size")
    """What may change when a run resumes."""


@dataclass(frozen=True, kw_only=True)
class SelectorSettings(TrainingSettings):
    """The defaults of training are those of Plan, Retrieve, Select (Zhou et al., 2026), but for the adapter."""

    base: str = DEFAULT_BASE
    rank: int = 32
    preset: str | None = None
    embeddings: bool | str = True
    depth: int | None = None
    epochs: float = 3
    learning_rate: float | None = None
    grpo_steps: int = 300
    grpo_learning_rate: float | None = None
    rollouts: int = 16
    temperature: float = 0.9
    kl: float = 0.001
    examples_per_step: int = 8
    batch_size: int = 4
    max_prompt_tokens: int = 4096
    max_answer_tokens: int = 384

    def rate(self, given: float | None, published: float) -> float:
        return given or published * (LORA_RATE_FACTOR if self.rank else 1)


@dataclass(frozen=True, kw_only=True)
class RetrieverSettings(TrainingSettings):
    base: str = "sentence-transformers/all-MiniLM-L6-v2"
    steps: int | None = None
    learning_rate: float = 5e-5
    examples_per_step: int = 32
    batch_size: int = 32
