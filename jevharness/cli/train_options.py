"""What all `train` commands share: numeric options, progress lines and Ctrl-C."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from jevharness.cli.terminal import say

Command = Callable[..., None]
COUNT = click.IntRange(1)
RATE = click.FloatRange(0, min_open=True)
SEED = click.IntRange(0, 2**32 - 1)
INTERRUPTED = 130

resume = click.option("--resume", is_flag=True, help="Go on from the last checkpoint in --out.")


def setting(name: str, kind: Any, default: Any, about: str) -> Callable[[Command], Command]:
    return click.option(f"--{name}", type=kind, default=default, show_default=True, callback=_finite, help=about)


def _finite(_: click.Context, __: click.Parameter, value: Any) -> Any:
    # A range lets nan through.
    if isinstance(value, float) and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


def report(line: str) -> None:
    say(line, error=True)


@contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        report("Stopped. If training had begun, the same command with --resume goes on with it.")
        raise click.exceptions.Exit(INTERRUPTED) from None
