"""`jevharness train selector`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import train_examples
from jevharness.cli.terminal import counted, say, say_json
from jevharness.cli.train_examples import Json
from jevharness.cli.train_options import COUNT, RATE, interruptible, report
from jevharness.training.retrieval.settings import SelectorSettings

if TYPE_CHECKING:
    from jevharness.training.retrieval.teacher import Teacher

_setting = partial(train_examples.setting, SelectorSettings)
_COLUMNS = {
    "exact": "exact",
    "f1": "F1",
    "plan_reward": "plan reward",
    "select_reward": "select reward",
    "usable_plans": "usable plans",
}


@click.command()
@train_examples.shared(out="selector")
@click.option("--llm", metavar="MODEL", help="The teacher: any model that litellm knows. It is sent the requests.")
@click.option("--api-base", metavar="URL", help="For --llm.")
@click.option("--max-cost", default=5.0, show_default=True, type=click.FloatRange(0), help="In dollars, for --llm.")
@click.option("--config", type=Path, metavar="FILE", help="A jevharness.yaml with a price for --llm.")
@click.option("--embeddings", metavar="MODEL", help="Retrieve with this model in place of the default one.")
@click.option("--keywords", is_flag=True, help="Retrieve with no embeddings.")
@_setting("preset", str, "Retrieve as the paper does: toolbench, gorilla, craft or taskbench.")
@_setting("depth", COUNT, "Candidates for a sub-step. Default: 15, or the preset's.")
@_setting("base", str, "An instruction-tuned causal language model, or an earlier result.")
@_setting("rank", click.IntRange(0), "Of the LoRA adapter. 0 trains every weight.")
@_setting("epochs", RATE, "Of SFT.")
@_setting("learning-rate", RATE, "Of SFT. Default: 1e-4, or 1e-5 at rank 0.")
@_setting("grpo-steps", click.IntRange(0), "For planning, and again for selecting. 0 stops after SFT.")
@_setting("grpo-learning-rate", RATE, "Default: 1e-5, or 1e-6 at rank 0.")
@_setting("rollouts", click.IntRange(2), "Answers sampled for each prompt.")
@_setting("temperature", RATE, "Of the rollouts.")
@_setting("kl", click.FloatRange(0), "The weight of the KL term.")
@_setting("examples-per-step", COUNT, "Over all processes.")
@_setting("batch-size", COUNT, "Sequences in memory at once, for each process.")
@_setting("max-prompt-tokens", COUNT, "Longer prompts are not trained on.")
@_setting("max-answer-tokens", COUNT, "In rollouts and scoring.")
def selector(out: Path, resume: bool, as_json: bool, keywords: bool, **given: Any) -> None:
    """Train a model to plan and select tools.

    It learns from --examples, from LOGS, or else from the journal. Without --llm, sub-steps are the requests' clauses.
    """
    if sum(map(bool, (keywords, given["embeddings"], given["preset"]))) > 1:
        raise click.UsageError("Give only one of --keywords, --embeddings and --preset.")
    data = train_examples.load_data(given)
    from jevharness.training.retrieval.selector import train_selector

    teacher = _teacher(*map(given.pop, ("llm", "api_base", "max_cost", "config")))
    settings = SelectorSettings(embeddings=given.pop("embeddings") or not keywords, **given)
    with interruptible():
        found = train_selector(data, out, settings, teacher=teacher, resume=resume, report=report)
    if train_examples.is_first_process():
        if as_json:
            say_json(found)
        else:
            _say(found, settings)


def _teacher(model: str | None, api_base: str | None, max_cost: float, config: Path | None) -> Teacher | None:
    if not model:
        return None
    from jevharness.bench.llm import RealLLM
    from jevharness.config.file import load_config
    from jevharness.formats import CHAT
    from jevharness.retrieval.local import chat
    from jevharness.training.retrieval.teacher import Teacher

    prices = load_config(config).prices if config else {}
    llm = RealLLM(model, api_base, max_cost=max_cost, prices=prices, through_litellm=True)
    return Teacher(lambda prompt: CHAT.parse_reply(llm({"model": model, "messages": chat(prompt)})).message.text)


def _say(found: Json, settings: SelectorSettings) -> None:
    curated = found["curated"]
    rows = found["held_out"]
    say(f"Curated {counted(curated['plans'], 'plan')} and {counted(curated['selections'], 'selection')}.")
    for what, count in curated["dropped"].items():
        say(f"  Dropped {what}: {count:,}")
    train_examples.say_held_out(found, _COLUMNS)
    if [*rows.values()][-1]["exact"] <= rows["without a model"]["exact"]:
        say("The model is no more exact than the built-in stages. Try more examples, a teacher or a larger --base.")
    say("To use it:")
    say(f"  llm = jevharness.LocalLLM({found['model']!r})")
    if settings.preset:
        say(f"  index = jevharness.paper_index(tools, llm, preset={settings.preset!r})")
    else:
        if settings.embeddings is True:
            embeddings = ""
        else:
            embeddings = f"embeddings={settings.embeddings!r}, "
        say(f"  planner, selector = jevharness.LLMPlanner(llm), jevharness.LLMSelector(llm, depth={found['depth']})")
        say(f"  index = jevharness.ToolIndex(tools, {embeddings}planner=planner, selector=selector)")
