"""A pretrained model, ready to be trained: with a LoRA adapter, or whole."""

from __future__ import annotations

from typing import Any

from jevharness.runtime.pretrained import Precision, Pretrained, load_pretrained, local_folder, locate


def load_trainable(name: str, rank: int, device: Any = "auto", precision: Precision = "auto") -> Pretrained:
    """A rank of 0 trains every weight. If `name` is an adapter, that adapter is trained further."""
    from peft import LoraConfig, get_peft_model

    source = locate(name)
    model, tokenizer = load_pretrained(source, device, precision, trainable=True)
    if source.adapter or not rank:
        return Pretrained(model, tokenizer)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(model, config)
    # The saved adapter names its base, and a path into the hub's cache would mean nothing on another machine.
    config.base_model_name_or_path = str(source.base) if local_folder(name) else name
    return Pretrained(model, tokenizer)
