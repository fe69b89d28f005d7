"""`jevharness bench gym` and `jevharness bench choose`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import bench_levels, options
from jevharness.cli.terminal import or_dash, progress, say, say_json, say_table

if TYPE_CHECKING:
    from jevharness.bench.gym import Gym

Json = dict[str, Any]
TRAIN = 300
TRAIN_FOR_WRITES = 3000
_COLUMNS = {
    "calls_saved": "calls saved %",
    "tokens_saved": "tokens saved %",
    "success_delta": "success, points",
    "non_inferior": "non-inferior",
    "delegated": "delegated %",
    "accuracy": "accuracy %",
    "calibration_error": "calibration error",
    "latency_ms": "ms",
}


def _shared(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        options.as_json,
        bench_levels.html,
        click.option(
            "--config", type=Path, metavar="FILE", help="A jevharness.yaml with other deciders, bounds or prices."
        ),
        click.option(
            "--run", type=Path, metavar="DIR", help="Keep the run here, and resume it. With --llm: ./gym-run."
        ),
        click.option(
            "--max-cost", default=5.0, show_default=True, type=click.FloatRange(0), help="In dollars, for --llm."
        ),
        click.option("--api-base", metavar="URL", help="For --llm."),
        click.option("--llm", default="scripted", show_default=True, help="Any model that litellm knows."),
        click.option(
            "--error-rate", default=0.005, show_default=True, type=click.FloatRange(0, 1), help="Of scripted steps."
        ),
        click.option("--strict/--lenient", default=True, help="Whether an unplanned write ends the episode."),
        click.option("--seed", default=0, show_default=True),
        click.option(
            "--train", type=click.IntRange(0), help=f"Tasks to learn from. {TRAIN}, or {TRAIN_FOR_WRITES} for writes."
        ),
        click.option(
            "--tasks", default=500, show_default=True, type=click.IntRange(1), help="New tasks to compare on."
        ),
    ):
        command = option(command)
    return command


@contextmanager
def _gym(given: Json) -> Iterator[Gym]:
    from jevharness.bench.gym import Gym
    from jevharness.bench.isolation import without_overrides
    from jevharness.bench.llm import RealLLM
    from jevharness.bench.stand_in import SCRIPTED, StandIn
    from jevharness.config import Config
    from jevharness.config.file import load_config

    config = load_config(given["config"]) if given["config"] else Config()
    llm: RealLLM | StandIn = StandIn(given["error_rate"])
    if given["llm"] != SCRIPTED:
        llm = RealLLM(given["llm"], given["api_base"], None, given["max_cost"], config.prices, through_litellm=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, without_overrides():
        folder = given["run"] or Path(scratch if llm.name == SCRIPTED else "gym-run")
        yield Gym(folder, llm, config.model_dump(exclude_defaults=True), given["seed"], given["strict"], progress)


def _show(given: Json, found: Json, rows: dict[str, Json], notes: list[str]) -> None:
    llm = "a scripted stand-in for the LLM" if given["llm"] == "scripted" else given["llm"]
    notes = [*notes, f"These figures come from jevharness's own simulator, with {llm}."]
    table = []
    for name, row in rows.items():
        table.append({"": name} | {title: row[key] for key, title in _COLUMNS.items()})
    if given["html"]:
        from jevharness.report.tables import write_tables

        write_tables(given["html"], "DecisionGym", notes, {"Against the LLM alone, on the same tasks": table})
    if given["as_json"]:
        say_json(found | {"llm": given["llm"], "note": notes[-1]})
        return
    rows_shown = [list(map(or_dash, row.values())) for row in table]
    say_table(list(table[0]), rows_shown)
    for note in notes:
        say(note)


@click.command()
@click.option("--variant", default="base", show_default=True, type=click.Choice(["base", "shift", "hard", "quiet"]))
@click.option("--writes", is_flag=True, help="Opt in to local writes, questions and endings.")
@_shared
def gym(variant: str, writes: bool, tasks: int, train: int | None, **given: Any) -> None:
    """Measure task success in a simulated shop.

    The model is learned on the base variant alone.
    """
    from jevharness.bench.gym import FINAL
    from jevharness.learning.assembly import current_model
    from jevharness.learning.findings import overall

    with _gym(given) as opened:
        config = opened.config(writes=FINAL if writes else ())
        if train is None:
            train = TRAIN_FOR_WRITES if writes else TRAIN
        learned = opened.learn(train, config)
        found = opened.compare(variant, "test", tasks, learned, config)
        alone = found["alone"]
        assisted = found["with_jevharness"]
        notes = [
            f"{tasks} tasks. Success {alone['success']}% alone and {assisted['success']}% with jevharness; "
            f"LLM calls {alone['llm_calls']:,} and {assisted['llm_calls']:,}.",
            f"Episodes lost to a local step: {found['episodes_lost']}. Alarms: {', '.join(found['alarms']) or 'none'}.",
        ]
        if variant == "shift" and (target := overall(current_model(learned), learned.config())["calls_saved"]):
            found["episodes_to_win_back"] = count = opened.episodes_to_win_back(variant, target)
            notes.append(f"Episodes that `learn` needs to win back the lookups' savings: {count or 'over 320'}.")
    _show(given, found, {variant: found}, notes)


@click.command()
@click.option("-o", "--output", type=Path, default="chosen.yaml", show_default=True, metavar="FILE")
@_shared
def choose(output: Path, tasks: int, train: int | None, **given: Any) -> None:
    """Find the delegations that keep task success.

    Each is tried alone. Those that pass are confirmed together on new tasks, and written as YAML.
    """
    from jevharness.bench import choice
    from jevharness.config.file import write_settings

    if output.exists():
        raise click.ClickException(f"{output} exists. Name another file with -o.")
    with _gym(given) as opened:
        found = choice.choose(opened, TRAIN_FOR_WRITES if train is None else train, tasks)
    note = "Nothing passed both stages, so no file was written."
    if found["config"]:
        write_settings(output, {key: value for key, value in found["config"].items() if value})
        note = f"Wrote {output}, with: {', '.join(found['chosen'])}."
    _show(given, found, found["alone"] | ({"together": found["together"]} if found["together"] else {}), [note])
