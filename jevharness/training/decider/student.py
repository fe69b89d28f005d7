"""The model under training, in every process of an Accelerate run: its answers, updates and checkpoints."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from accelerate.utils import gather_object, set_seed
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from jevharness.conversation import Json
from jevharness.deciders.question import Question, shuffled
from jevharness.deciders.transformer.prefill import Prefill
from jevharness.deciders.transformer.prompt import PromptWriter, TokenizedPrompt
from jevharness.errors import JevharnessError
from jevharness.storage.files import write_atomically
from jevharness.training.decider.recipe import Recipe, Resources
from jevharness.training.lora import load_trainable

CACHE_MB = 1024
MAX_GRADIENT_NORM = 1.0
_OPENING = 256

Item = TypeVar("Item")


class LossItem(NamedTuple):
    prompt: TokenizedPrompt
    loss: Callable[[Any], Any]
    """Of the options' log-probabilities."""


class Student:
    def __init__(self, recipe: Recipe, resources: Resources, accelerator: Any, device: Any) -> None:
        self._accelerator = accelerator
        self._micro_batch = resources.micro_batch
        self._seed = recipe.seed
        # Every process starts from the same adapter.
        set_seed(recipe.seed)
        pretrained = load_trainable(recipe.base, recipe.rank, device, resources.precision)
        self.model = model = pretrained.model.eval()
        self._prompts = PromptWriter(pretrained, resources.max_tokens)
        self._prefill = Prefill(model, resources.micro_batch, CACHE_MB)
        if resources.recompute is None:
            self._recompute = device.type == "cuda"
        else:
            self._recompute = resources.recompute
        if self._recompute:
            # Releases of transformers differ in its name.
            enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
            enable({"use_reentrant": False})
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._reference: dict[str, Any] = {}
        self._optimizer = self._new_optimizer()

    def _new_optimizer(self) -> Any:
        return torch.optim.AdamW(self._weights.values(), weight_decay=0)

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's part of some work."""
        return items[self._accelerator.process_index :: self._accelerator.num_processes]

    def gather(self, items: list[Item]) -> list[Item]:
        return list(gather_object(items))

    def write(self, question: Question, shuffle: str | None = None) -> TokenizedPrompt:
        """Questions with the same options and the same `shuffle` get the same order, so that they share an opening."""

        def order(options: list[str]) -> list[list[str]]:
            return [options if shuffle is None else shuffled(options, f"{self._seed} {shuffle}")]

        return self._prompts.write(question, order)[0]

    def read(self, prompts: Sequence[TokenizedPrompt]) -> list[list[float]]:
        return self._prefill.read(prompts)

    def update(self, items: Sequence[LossItem], count: int, learning_rate: float, step: int) -> float:
        """One step on the summed loss of all processes' items over `count`, which is returned.

        Processes have different numbers of batches, so the gradients are summed here, once, and not by DDP's hooks.
        """
        set_seed((self._seed + step) % 2**32)
        self.model.train()
        total = torch.zeros(1, device=self.model.device)
        for batch in self._batches(items):
            read = self._prefill.differentiable([item.prompt for item in batch], self._recompute)
            loss = torch.stack([item.loss(r) for item, r in zip(batch, read, strict=True)]).sum() / count
            loss.backward()
            total += loss.detach()
        self.model.eval()
        weights = list(self._weights.values())
        parts = list(map(_gradient, weights))
        summed = self._accelerator.reduce(torch.cat([total, *(part.flatten() for part in parts)]), "sum")
        for weight, part in zip(weights, summed[1:].split([weight.numel() for weight in weights]), strict=True):
            weight.grad = part.view_as(weight)
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)):
            raise JevharnessError("The loss is no longer a number. Start again with a lower learning rate.")
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._prefill.prefixes.clear()
        return float(summed[0])

    def _batches(self, items: Sequence[LossItem]) -> Iterator[list[LossItem]]:
        """Those that open alike go together, and then those of about one length."""
        by_opening = defaultdict(list)
        for item in sorted(items, key=lambda item: len(item.prompt.tokens)):
            by_opening[tuple(item.prompt.tokens[:_OPENING])].append(item)
        alone = [item for group in by_opening.values() if len(group) == 1 for item in group]
        for group in (alone, *(group for group in by_opening.values() if len(group) > 1)):
            for start in range(0, len(group), self._micro_batch):
                yield group[start : start + self._micro_batch]

    def keep_as_reference(self) -> None:
        """GRPO starts here, with an optimizer of its own."""
        self._reference = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._optimizer = self._new_optimizer()

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        """Only the adapter differs from the reference, so no second model is held."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, weight in self._weights.items():
            weight.data, self._reference[name] = self._reference[name], weight.data
        self._prefill.prefixes.clear()

    def save_checkpoint(self, path: Path, progress: Json) -> None:
        """One safetensors file. Accelerate's own checkpoints hold pickles."""
        tensors = {f"reference/{name}": tensor for name, tensor in self._reference.items()}
        for name, weight in self._weights.items():
            parts = {"weight": weight, **self._optimizer.state.get(weight, {})}
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in parts.items()}
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_atomically(path, save(stored, {"progress": json.dumps(progress)}))

    def load_checkpoint(self, path: Path) -> Json:
        try:
            with safe_open(path, "pt") as file:
                stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                progress: Json = json.loads(file.metadata()["progress"])
            state = {}
            for number, (name, weight) in enumerate(self._weights.items()):
                weight.data.copy_(stored[f"weight/{name}"])
                if f"reference/{name}" in stored:
                    self._reference[name] = stored[f"reference/{name}"].to(weight.device)
                if f"step/{name}" in stored:
                    state[number] = {kind: stored[f"{kind}/{name}"] for kind in ("step", "exp_avg", "exp_avg_sq")}
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
            raise JevharnessError(
                f"{path} is damaged, or is for another model. Delete it to start from step 0."
            ) from None
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        return progress


def _gradient(weight: Any) -> Any:
    if weight.grad is None:
        return torch.zeros_like(weight)
    return weight.grad
