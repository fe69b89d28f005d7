"""The options and the output that `bench l1`, `bench l2` and `bench agentdojo` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli.terminal import say, say_json, say_table

if TYPE_CHECKING:
    from jevharness.config import Config


def _writable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Refuses before the run rather than after it."""
    if path:
        from jevharness.report.rendering import check_target

        check_target(path)
    return path


html = click.option("--html", type=Path, metavar="FILE", callback=_writable, help="Also write one HTML page.")
decider = click.option(
    "--decider",
    default="learned",
    metavar="NAME",
    help="One that jevharness.yaml describes, or a chain as in learned,mine. Default: learned.",
)
order_bias = click.option("--order-bias", is_flag=True, help="Ask again with the options shuffled, and count changes.")


def limit(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    words = f"The most questions for a point. Default: {default}."
    return click.option("--limit", type=click.IntRange(1), default=default, metavar="N", help=words)


def config_for(home_path: Path | None, name: str) -> Config:
    from jevharness.bench.levels import deciding_with
    from jevharness.deciders.registry import make_deciders
    from jevharness.storage import Home

    config = deciding_with(Home(home_path).config(), name)
    make_deciders(config)
    return config


def assumed(reads: Sequence[str]) -> str:
    return f"Assumed read-only, from names and descriptions: {', '.join(reads) or 'none'}. Set them with --read-only."


def show(title: str, found: dict[str, Any], page: Path | None, as_json: bool) -> None:
    from jevharness.report.tables import lay_out, write_tables

    tables = {heading.capitalize(): rows for heading, rows in found["tables"].items() if rows}
    if as_json:
        say_json(found)
    else:
        say(title)
        for heading, rows in tables.items():
            say()
            say(heading)
            say_table(*lay_out(rows))
        say()
        for note in found["notes"]:
            say(note)
    if page:
        write_tables(page, title, found["notes"], tables)
        say(f"Wrote {page}.", error=True)
