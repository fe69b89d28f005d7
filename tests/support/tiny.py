"""Tiny causal language models with random weights, and a tokenizer that is trained on the spot."""

import json
from importlib.util import find_spec
from string import ascii_uppercase

import pytest

from jevharness.training.decider.shop import scripted_episode
from tests.support import TOOLS, episode

NEEDS_TORCH = [pytest.mark.slow, pytest.mark.skipif(not find_spec("trl"), reason="needs the train extra")]
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
KINDS = {
    "llama": SIZES | {"num_key_value_heads": 2},
    "qwen3": SIZES | {"num_key_value_heads": 2, "head_dim": 16},
    "mistral": SIZES | {"num_key_value_heads": 2, "sliding_window": 24},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 512},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4, "conv_kernel": 96},
}


def tiny_model(folder, kind="llama", seed=0, chat=True, pairs=True, sharpness=1):
    """Without `pairs`, the only codes are A to Z. `sharpness` scales the logits, which LoRA cannot."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, set_seed

    codes = [*ascii_uppercase, *(first + second for first in "AB" for second in ascii_uppercase if pairs)]
    shop = scripted_episode("words").conversation
    words = "Options State Answer with the option's code user call result Which tool should agent next value have"
    texts = [" " + " ".join(codes), words, shop.system, repr([*shop.tools.values(), *shop.messages])]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|end|>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*texts, json.dumps([TOOLS, episode(0)])], trainer)
    backend.add_tokens(["<think>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")
    tokenizer.chat_template = "user\n{{ messages[0].content }}<|end|>" if chat else None
    set_seed(seed)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
    config = AutoConfig.for_model(kind, initializer_range=0.1, **ids, **KINDS[kind])
    model = AutoModelForCausalLM.from_config(config)
    model.lm_head.weight.data *= sharpness
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
