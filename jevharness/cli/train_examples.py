"""What `train selector` and `train retriever` share: the options that name their data, and how they print."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options, train_options
from jevharness.cli.terminal import counted, or_dash, say, say_table
from jevharness.cli.train_options import COUNT, SEED, Command
from jevharness.runtime.extras import require_extra
from jevharness.training.retrieval.settings import TrainingSettings

if TYPE_CHECKING:
    from jevharness.training.retrieval.examples import Data

Json = dict[str, Any]


def setting(settings: type[TrainingSettings], name: str, kind: Any, about: str) -> Callable[[Command], Command]:
    default = getattr(settings, name.replace("-", "_"))
    return train_options.setting(name, kind, default, about)


def shared(out: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in (
            options.as_json,
            setting(TrainingSettings, "seed", SEED, "For the held-out set and for training."),
            setting(TrainingSettings, "checkpoint-every", COUNT, "Steps."),
            train_options.resume,
            click.option("--out", type=Path, default=out, show_default=True, metavar="DIR", help="A new folder."),
            options.home,
            click.option("--held-out", type=Path, metavar="FILE", help="Examples to score on. Default: a fifth."),
            click.option("--examples", type=Path, metavar="FILE", help='JSON Lines of {"query": …, "tools": […]}.'),
            click.option("--tools", type=Path, metavar="FILE", help="The catalogue. Default: the tools in the logs."),
            click.argument("logs", nargs=-1, type=Path),
        ):
            command = option(command)
        return command

    return decorate


def load_data(given: Json) -> Data:
    """Takes the options that name the data out of `given`."""
    require_extra("train", "Training")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")
    from jevharness.conversation import Toolset
    from jevharness.learning.suggestions import tools_in
    from jevharness.retrieval.cards import read_catalogue
    from jevharness.retrieval.files import read_definitions
    from jevharness.storage import Home
    from jevharness.training.retrieval.examples import Data, examples_in, read_examples

    logs, path, labelled, held_out, home = map(given.pop, ("logs", "tools", "examples", "held_out", "home_path"))
    if labelled and not (path or logs):
        raise click.UsageError("--examples needs the catalogue: give --tools FILE.")
    catalogue = read_catalogue(read_definitions(path)) if path else []
    if logs or not labelled:
        episodes = options.load_episodes(logs, path, Home(home)).episodes
    else:
        episodes = []
    tools = Toolset(catalogue if path else tools_in(episodes).values())
    examples = [*examples_in(episodes, tools), *(read_examples(labelled, tools) if labelled else ())]
    return Data.of(tools, examples, read_examples(held_out, tools) if held_out else None, given["seed"])


def is_first_process() -> bool:
    from jevharness.training.retrieval.stages import processes

    return bool(processes().is_main_process)


def say_held_out(found: Json, columns: Mapping[str, str]) -> None:
    training, held_out = found["examples"].values()
    say(f"Trained on {counted(training, 'example')}. On {held_out:,} held out, in percent:")
    rows = []
    for name, row in found["held_out"].items():
        rows.append([name, *(or_dash(row.get(key)) for key in columns)])
    say_table(["", *columns.values()], rows)
