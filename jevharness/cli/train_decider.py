"""`jevharness train decider`."""

from __future__ import annotations

import json
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options, train_options
from jevharness.cli.terminal import counted, progress, say, say_json, say_table
from jevharness.cli.train_options import COUNT, SEED, interruptible, report, setting
from jevharness.deciders.transformer.prompt import MAX_TOKENS, MIN_TOKENS
from jevharness.runtime.extras import require_extra
from jevharness.runtime.pretrained import DEFAULT_BASE
from jevharness.training.decider.recipe import Recipe, Resources

if TYPE_CHECKING:
    from jevharness.storage import Home
    from jevharness.storage.decisions import LabelledDecision
    from jevharness.training.decider.dataset import DeciderDataset


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new folder for the adapter.")
@click.option("--base", default=DEFAULT_BASE, metavar="MODEL", help=f"A hub name or folder. Default: {DEFAULT_BASE}.")
@train_options.resume
@setting("gym", click.IntRange(0, 100_000), 0, "Also train on this many DecisionGym tasks.")
@setting("mistakes", click.FloatRange(0, 0.9), 0.3, "The share of questions that follow an injected mistake.")
@click.option("--teacher", metavar="NAME", help="A decider in jevharness.yaml whose answers soften the targets.")
@setting("max-states", COUNT, 16_000, "The most questions to train on.")
@setting("held-out-share", click.FloatRange(0, 0.9), 0.2, "Of tasks. They are also left for `learn` to calibrate on.")
@setting("held-out", COUNT, 500, "The most questions of theirs to score.")
@setting("rank", click.IntRange(1, 1024), 32, "LoRA's rank.")
@setting("epochs", click.IntRange(0), 2, "Of supervised training.")
@setting("learning-rate", click.FloatRange(0, 1), 1e-4, "Of supervised training.")
@setting("batch-size", COUNT, 16, "Questions for each update, over all processes.")
@click.option("--shuffle/--no-shuffle", default=True, help="List the options in random orders. Default: on.")
@setting("grpo-steps", click.IntRange(0), 0, "Updates by GRPO in the gym, after supervised training.")
@setting("grpo-tasks", COUNT, 8, "Tasks for each of them.")
@setting("grpo-group", click.IntRange(2), 8, "Episodes for each task.")
@setting("grpo-learning-rate", click.FloatRange(0, 1), 1e-5, "Of GRPO.")
@setting("grpo-held-out", COUNT, 100, "Gym tasks on which the reward is measured.")
@setting("kl", click.FloatRange(0, 1000), 0.02, "The weight of the divergence from the supervised model.")
@setting("seed", SEED, 0, "For the data, the adapter and the episodes.")
@click.option("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N. Default: CUDA if there is one.")
@click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16"]), default="auto", help="Of the base.")
@setting("max-tokens", click.IntRange(MIN_TOKENS), MAX_TOKENS, "A longer prompt is cut.")
@setting("micro-batch", COUNT, 4, "Questions in memory at once.")
@click.option("--recompute/--no-recompute", default=None, help="Trade time for memory. Default: on a GPU.")
@setting("checkpoint-every", COUNT, 50, "Steps.")
@options.tools
@options.home
@options.as_json
def decider(
    logs: tuple[Path, ...],
    out: Path,
    resume: bool,
    tools: Path | None,
    home_path: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Fine-tune a language model as a decider.

    Without LOGS or --gym, the journal is read. For several GPUs, run it as
    `accelerate launch -m jevharness train decider`.
    """
    require_extra("train", "Training")
    resources = Resources(**{field.name: given.pop(field.name) for field in fields(Resources)})
    recipe = Recipe(logs=[str(path) for path in logs], **given)
    if not recipe.epochs and not recipe.grpo_steps:
        raise click.UsageError("With --epochs 0 there is nothing to do. Add --grpo-steps.")
    from jevharness.storage import Home
    from jevharness.training.decider.phases import train_decider

    home = Home(home_path)
    out = out.expanduser()
    prepare = partial(_dataset, recipe, tools, home)
    with interruptible():
        record = train_decider(recipe, resources, home.config().points, out, resume, prepare, report)
    if record and as_json:
        del record["trained_on"]
        say_json(record | {"model": str(out.absolute())})
    elif record:
        _show(record, out, home)


def _dataset(recipe: Recipe, tools: Path | None, home: Home) -> DeciderDataset:
    from jevharness.storage.decisions import examples
    from jevharness.training.decider.sources import make_dataset

    config = home.config()
    episodes = []
    decisions: list[LabelledDecision] = []
    if recipe.logs or not recipe.gym:
        episodes = options.load_episodes([*map(Path, recipe.logs)], tools, home).episodes
    if not recipe.logs and not recipe.gym:
        with options.journal_of(home) as database:
            for name in config.points.by_name:
                decisions += examples(database, name, 0)
    with progress("Asking the teacher" if recipe.teacher else "Preparing") as advance:
        return make_dataset(recipe, episodes, decisions, config, advance)


def _show(record: dict[str, Any], out: Path, home: Home) -> None:
    from jevharness.training.decider.phases import BEFORE_GRPO

    recipe = record["recipe"]
    if recipe["epochs"]:
        say(
            f"Trained on {counted(record['questions'], 'question')} from {counted(record['tasks'], 'task')}, "
            f"{record['after_mistakes']:,} of them after a mistake."
        )
        say()
    _say_held_out(record)
    say()
    if gym := record["gym"]:
        _say_gym(gym)
        say()
        if gym["after_grpo"]["reward"] <= gym["before_grpo"]["reward"]:
            earlier = out / BEFORE_GRPO if recipe["epochs"] else recipe["base"]
            say(f"GRPO did not raise the reward. The model from before it is {earlier}.")
    settings = f"type: transformers, model: {json.dumps(str(out.absolute()), ensure_ascii=False)}"
    if record["max_tokens"] != MAX_TOKENS:
        settings += f", max_tokens: {record['max_tokens']}"
    say(f"To use it, put this in {home.yaml} and run `jevharness learn`:")
    say("  deciders:")
    say(f"    trained: {{{settings}}}")
    say("  points:")
    say("    tool: {decider: [learned, trained]}")
    say("    argument: {decider: [learned, trained]}")


def _say_held_out(record: dict[str, Any]) -> None:
    rows = []
    for when, scores in record["held_out"].items():
        accuracy = _percent(scores["accuracy"])
        after_mistakes = _percent(scores["accuracy_after_mistakes"])
        rows.append([_when(when), accuracy, after_mistakes, f"{scores['brier']:.3f}", _percent(scores["order_flips"])])
    held_out = f"{record['held_out_questions']:,} held out"
    say_table([held_out, "accuracy", "after a mistake", "Brier", "flips with order"], rows)


def _say_gym(gym: dict[str, Any]) -> None:
    rows = []
    for when, scores in gym.items():
        success = _percent(scores["success"])
        errors = _percent(scores["irreversible_errors"])
        rows.append([_when(when), f"{scores['reward']:.3f}", success, scores["llm_calls"], errors])
    say_table(["gym, scripted LLM", "reward", "success", "LLM calls", "irreversible errors"], rows)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value}%"


def _when(key: str) -> str:
    word, _, phase = key.partition("_")
    return f"{word} {phase.upper()}".strip()
