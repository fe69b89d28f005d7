"""`--min-saved`, for pipelines that must not ship a model that saves too little."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from jevharness.cli.terminal import say

NOT_SAVING = 3
"""The exit status of `audit`, `learn` and `status`. 1 is an error, and 2 a wrong command line."""


def _percent(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise click.BadParameter("Give a percentage from 0 to 100.")
    # Settings are shares, and nobody gates on under one percent.
    if number < 1 and not text.endswith("%"):
        return round(100 * number, 6)
    return number


min_saved = click.option(
    "--min-saved",
    callback=_percent,
    metavar="PERCENT",
    help=f"Exit with {NOT_SAVING} if less than this share of LLM calls is saved: 20, 20% or 0.2.",
)


def passes(found: Mapping[str, Any], minimum: float | None) -> bool:
    return minimum is None or found["calls_saved"] >= minimum


def enforce(found: Mapping[str, Any], minimum: float | None) -> None:
    if not passes(found, minimum):
        say(f"{found['calls_saved']}% of LLM calls saved is under --min-saved {minimum:g}%.", error=True)
        raise click.exceptions.Exit(NOT_SAVING)
