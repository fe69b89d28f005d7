"""One forward pass gives the log-probability of each option's code. Nothing is generated."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from jevharness.deciders.transformer.prefixes import BLOCK, Block, PrefixCache, block_names
from jevharness.deciders.transformer.prompt import TokenizedPrompt

MIN_SHARED_TOKENS = 64
"""Tokens. A shorter opening is read twice sooner than in a pass of its own."""
MAX_PADDING = 1.3
SMALL_BATCH = 256
"""Tokens, under which padding costs less than another pass."""


class _Row(NamedTuple):
    number: int
    prompt: TokenizedPrompt
    names: list[bytes]
    cached: list[Block]

    @property
    def unread(self) -> int:
        return len(self.prompt.tokens) - BLOCK * len(self.cached)


class Prefill:
    """Not for several threads at once."""

    def __init__(self, model: Any, batch_size: int, cache_mb: float) -> None:
        self._model = model
        self._batch_size = batch_size
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._takes = set(inspect.signature(inner.forward).parameters)
        # Releases of transformers differ in its name.
        self._cache_argument = "cache" if "cache" in self._takes else "past_key_values"
        self.prefixes = PrefixCache(int(cache_mb * 2**20))
        self._resumable = self._can_resume()
        self._caching = self._resumable and cache_mb > 0

    def read(self, prompts: Sequence[TokenizedPrompt]) -> list[list[float]]:
        """For each prompt, the log-probability of each of its options."""
        answers: dict[int, list[float]] = {}
        names = []
        for prompt in prompts:
            names.append(block_names(prompt.tokens) if self._caching else [])
        while waiting := [number for number in range(len(prompts)) if number not in answers]:
            rows = self._batch([_Row(n, prompts[n], names[n], self.prefixes.find(names[n])) for n in waiting])
            with torch.no_grad():
                for done, scores in zip(rows, self._read(rows), strict=True):
                    answers[done.number] = scores.tolist()
        return [answers[number] for number in range(len(prompts))]

    def differentiable(self, prompts: Sequence[TokenizedPrompt], recomputed: bool) -> list[Any]:
        """The same as tensors, in one batch, for training. An opening that all share is read once."""
        columns = zip(*(prompt.tokens[:-1] for prompt in prompts), strict=False)
        shared = len([*takewhile(lambda column: len(set(column)) == 1, columns)])
        # Recomputing activations would append to the cache a second time.
        if len(prompts) == 1 or shared < MIN_SHARED_TOKENS or not self._resumable or recomputed:
            return self._forward(prompts, [0] * len(prompts), None)
        past = DynamicCache()
        self._forward([prompts[0]._replace(tokens=prompts[0].tokens[:shared])], [0], past)
        past.batch_repeat_interleave(len(prompts))
        return self._forward(prompts, [shared] * len(prompts), past)

    def _can_resume(self) -> bool:
        """Sliding windows and recurrent layers do not keep a key and a value for every token."""
        if not {self._cache_argument, "position_ids"} <= self._takes:
            return False
        try:
            past = DynamicCache(config=self._model.config)
            with torch.no_grad():
                self._forward([TokenizedPrompt([0, 0], [], [0])], [0], past)
            alike = len({(layer.keys.shape, layer.values.shape) for layer in past.layers}) == 1
        except (AttributeError, TypeError, ValueError, IndexError):
            return False
        return alike and all(type(layer) is DynamicLayer for layer in past.layers)

    def _batch(self, rows: list[_Row]) -> list[_Row]:
        """The first row, and those that can be read beside it with little waste."""
        batch: list[_Row] = []
        for row in rows:
            lengths = [member.unread for member in (*batch, row)]
            # Such a row finds its opening in the cache if it waits for one pass.
            ahead = row.names[len(row.cached) + MIN_SHARED_TOKENS // BLOCK :][:1]
            waits = any(name in other.names for name in ahead for other in batch)
            if not waits and max(lengths) * len(lengths) <= max(SMALL_BATCH, MAX_PADDING * sum(lengths)):
                batch.append(row)
            if len(batch) == self._batch_size:
                break
        return batch

    def _read(self, rows: list[_Row]) -> list[Any]:
        starts = [BLOCK * len(row.cached) for row in rows]
        past = _joined([row.cached for row in rows]) if self._caching else None
        answers = self._forward([row.prompt for row in rows], starts, past)
        if past is None:
            return answers
        for number, row in enumerate(rows):
            new = slice(max(starts), max(starts) + BLOCK * len(row.names) - starts[number])
            keys = torch.stack([layer.keys[number, :, new] for layer in past.layers])
            values = torch.stack([layer.values[number, :, new] for layer in past.layers])
            blocks = list(row.cached)
            for key, value in zip(keys.split(BLOCK, dim=2), values.split(BLOCK, dim=2), strict=True):
                if key.numel():
                    blocks.append(Block(key.clone(), value.clone()))
            self.prefixes.keep(row.names, blocks)
        return answers

    def _forward(self, prompts: Sequence[TokenizedPrompt], starts: list[int], past: Any) -> list[Any]:
        """Rows are padded on the right, where no real token looks. `past` holds each one's tokens before its start."""
        rows = [prompt.tokens[start:] for prompt, start in zip(prompts, starts, strict=True)]
        width = max(map(len, rows))
        before = max(starts)
        device = self._model.device
        ends = [len(row) - 1 for row in rows]
        given = {
            "input_ids": [row + row[-1:] * (width - len(row)) for row in rows],
            "attention_mask": [[0] * (before - start) + [1] * (start + width) for start in starts],
        }
        if past is not None:
            given["position_ids"] = []
            for start, end in zip(starts, ends, strict=True):
                given["position_ids"].append([start + min(offset, end) for offset in range(width)])
        if "logits_to_keep" in self._takes:
            given["logits_to_keep"] = kept = sorted(set(ends))  # type: ignore[assignment]
            ends = [kept.index(end) for end in ends]
        inputs = {name: torch.tensor(value, device=device) for name, value in given.items()}
        if past is None:
            caching = {"use_cache": False}
        else:
            caching = {"use_cache": True, self._cache_argument: past}
        logits = self._model(**inputs, **caching).logits
        return [logits[n, end, prompts[n].codes].float().log_softmax(-1) for n, end in enumerate(ends)]


def _joined(rows: list[list[Block]]) -> Any:
    """One cache for a batch, with the shorter rows padded on the left."""
    past = DynamicCache()
    longest = max(rows, key=len)
    if not longest:
        return past
    blank = Block(*map(torch.zeros_like, longest[0]))
    keys = []
    values = []
    for row in rows:
        padded = [blank] * (len(longest) - len(row)) + row
        keys.append(torch.cat([block.keys for block in padded], dim=2))
        values.append(torch.cat([block.values for block in padded], dim=2))
    for layer, pair in enumerate(zip(torch.stack(keys, dim=1), torch.stack(values, dim=1), strict=True)):
        past.update(*pair, layer)
    return past
