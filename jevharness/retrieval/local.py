"""A language model on this machine, for `LLMPlanner` and `LLMSelector`."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from os import PathLike
from typing import Any

from jevharness.runtime.extras import require_extra
from jevharness.runtime.pretrained import ModelError, Precision, Pretrained, enough_memory, load_pretrained, locate

MAX_ANSWER = 512
TEMPLATE = {"enable_thinking": False}
"""The prompts ask for a short reason. Templates without a thinking mode ignore this."""


class LocalLLM:
    """A function from prompt to answer. `model` is a hub name or a folder, such as `jevharness train selector` writes.

    Decoding is greedy. Calls from several threads take turns.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        device: str = "auto",
        precision: Precision = "auto",
        max_tokens: int = MAX_ANSWER,
    ) -> None:
        require_extra("transformers", "LocalLLM")
        self._pretrained = load_pretrained(locate(os.fspath(model)), device, precision)
        check_chat(self._pretrained.tokenizer)
        self._max_tokens = max_tokens
        self._turn = threading.Lock()

    def __call__(self, prompt: str) -> str:
        with self._turn, enough_memory("Show LLMSelector fewer candidates, with depth=."):
            return generate(self._pretrained, [prompt], self._max_tokens)[0]


def check_chat(tokenizer: Any) -> None:
    if not tokenizer.chat_template or tokenizer.eos_token_id is None:
        raise ModelError(f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")


def chat(prompt: str) -> list[dict[str, str]]:
    # Tokenizers refuse the lone surrogates that JSON allows.
    return [{"role": "user", "content": prompt.encode(errors="replace").decode()}]


def prompt_tokens(tokenizer: Any, prompt: str) -> list[int]:
    return list(tokenizer.apply_chat_template(chat(prompt), add_generation_prompt=True, **TEMPLATE)["input_ids"])


def generate(pretrained: Pretrained, prompts: Sequence[str], max_tokens: int) -> list[str]:
    import torch

    model, tokenizer = pretrained
    rows = [prompt_tokens(tokenizer, prompt) for prompt in prompts]
    width = max(map(len, rows))
    end = tokenizer.eos_token_id
    ids = torch.tensor([[end] * (width - len(row)) + row for row in rows], device=model.device)
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows], device=model.device)
    own = model.generation_config.eos_token_id
    ends = [end]
    if isinstance(own, list):
        ends += own
    elif own is not None:
        ends.append(own)
    output = model.generate(
        input_ids=ids,
        attention_mask=mask,
        max_new_tokens=max_tokens,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=ends,
        pad_token_id=end,
        use_cache=True,
    )
    return list(tokenizer.batch_decode(output[:, width:], skip_special_tokens=True))
