"""The settings of a run. Those of supervised training default to the published ones."""

from __future__ import annotations

from dataclasses import dataclass

from jevharness.runtime.pretrained import Precision


@dataclass(frozen=True)
class Recipe:
    """What decides the result, and so may not change when a run is resumed."""

    base: str
    logs: list[str]
    gym: int
    mistakes: float
    teacher: str | None
    max_states: int
    held_out_share: float
    held_out: int
    rank: int
    epochs: int
    learning_rate: float
    batch_size: int
    shuffle: bool
    grpo_steps: int
    grpo_tasks: int
    grpo_group: int
    grpo_learning_rate: float
    grpo_held_out: int
    kl: float
    seed: int


@dataclass(frozen=True)
class Resources:
    """What fits a run to a machine."""

    device: str
    precision: Precision
    max_tokens: int
    micro_batch: int
    recompute: bool | None
    """None recomputes activations on a GPU only."""
    checkpoint_every: int
