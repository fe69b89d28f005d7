"""SFT and GRPO through TRL. Each stage reads a saved model and saves one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.retrieval.local import TEMPLATE, chat, prompt_tokens
from jevharness.runtime.pretrained import Pretrained
from jevharness.training.lora import load_trainable
from jevharness.training.retrieval.curation import Demonstration
from jevharness.training.retrieval.settings import SelectorSettings
from jevharness.training.retrieval.stages import StagedRun, processes

SFT_RATE = 1e-5
GRPO_RATE = 1e-6
IGNORED = -100


def sft(run: StagedRun, settings: SelectorSettings, demonstrations: Sequence[Demonstration], out: Path) -> Json:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = _load(settings.base, settings)
    rows = []
    for demonstration, prompt in _fitting(run, settings, tokenizer, demonstrations):
        answer = [*tokenizer.encode(demonstration.answer, add_special_tokens=False), tokenizer.eos_token_id]
        rows.append({"input_ids": prompt + answer, "labels": [IGNORED] * len(prompt) + answer})
    config = SFTConfig(
        **run.arguments("sft"),
        **_batches(settings.examples_per_step, settings),
        num_train_epochs=settings.epochs,
        learning_rate=settings.rate(settings.learning_rate, SFT_RATE),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
    return _train(run, trainer, "loss", out)


def grpo(
    run: StagedRun,
    settings: SelectorSettings,
    name: str,
    demonstrations: Sequence[Demonstration],
    reward: Callable[[str, list[str]], float],
    start: Path,
    out: Path,
) -> Json:
    """The KL term holds the model near the one in `start`."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def rewards(completions: list[list[Json]], gold: list[list[str]], **_: Any) -> list[float]:
        return [reward(answer[0]["content"], names) for answer, names in zip(completions, gold, strict=True)]

    model, tokenizer = _load(str(start), settings)
    fitting = _fitting(run, settings, tokenizer, demonstrations)
    rows = []
    for demonstration, _ in fitting:
        rows.append({"prompt": chat(demonstration.prompt), "gold": list(demonstration.gold)})
    config = GRPOConfig(
        **run.arguments(name),
        **_batches(settings.examples_per_step * settings.rollouts, settings),
        max_steps=settings.grpo_steps,
        learning_rate=settings.rate(settings.grpo_learning_rate, GRPO_RATE),
        lr_scheduler_type="constant",
        num_generations=settings.rollouts,
        temperature=settings.temperature,
        beta=settings.kl,
        loss_type="grpo",
        max_completion_length=settings.max_answer_tokens,
        chat_template_kwargs=TEMPLATE,
    )
    # TRL drops a step's worth of prompts if it is not full.
    dataset = Dataset.from_list(rows * -(-settings.examples_per_step // len(rows)))
    trainer = GRPOTrainer(model, rewards, config, train_dataset=dataset, processing_class=tokenizer)
    return _train(run, trainer, "reward", out)


def _load(name: str, settings: SelectorSettings) -> Pretrained:
    from transformers import set_seed

    set_seed(settings.seed)
    # Small updates to whole weights would be rounded away in 16 bits.
    model, tokenizer = load_trainable(name, settings.rank, processes().device, "auto" if settings.rank else "float32")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return Pretrained(model, tokenizer)


def _fitting(
    run: StagedRun, settings: SelectorSettings, tokenizer: Any, demonstrations: Sequence[Demonstration]
) -> list[tuple[Demonstration, list[int]]]:
    tokenized = ((demonstration, prompt_tokens(tokenizer, demonstration.prompt)) for demonstration in demonstrations)
    fitting = []
    for demonstration, tokens in tokenized:
        if len(tokens) <= settings.max_prompt_tokens:
            fitting.append((demonstration, tokens))
    if not fitting:
        raise JevharnessError("Every prompt is too long. Begin again with a higher --max-prompt-tokens.")
    if left_out := len(demonstrations) - len(fitting):
        run.report(f"Left out {left_out:,} of {len(demonstrations):,} prompts: they are over --max-prompt-tokens.")
    return fitting


def check_division(settings: SelectorSettings) -> None:
    if settings.examples_per_step % (count := processes().num_processes):
        raise JevharnessError(f"--examples-per-step must be a multiple of the {count} processes.")


def _batches(sequences: int, settings: SelectorSettings) -> Json:
    """The batch size only bounds memory: a step always holds the same number of sequences."""
    mine = sequences // processes().num_processes
    size = max(size for size in range(1, settings.batch_size + 1) if mine % size == 0)
    return {
        "per_device_train_batch_size": size,
        "gradient_accumulation_steps": mine // size,
        # Recomputing activations saves the memory that a GPU lacks, and costs the time that a CPU lacks.
        "activation_checkpointing": processes().device.type == "cuda",
    }


def _train(run: StagedRun, trainer: Any, figure: str, out: Path) -> Json:
    found = run.train(trainer, figure)
    if processes().is_main_process:
        model = trainer.accelerator.unwrap_model(trainer.model)
        # GRPO adds a frozen copy of the adapter as its reference.
        model.save_pretrained(out, **{"selected_adapters": ["default"]} if hasattr(model, "peft_config") else {})
        trainer.processing_class.save_pretrained(out)
    return found
