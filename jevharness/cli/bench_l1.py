"""`jevharness bench l1`."""

from __future__ import annotations

from pathlib import Path

import click

from jevharness.cli import bench_levels, options
from jevharness.cli.terminal import progress


@click.command()
@click.argument("folders", nargs=-1, required=True, type=Path)
@bench_levels.decider
@bench_levels.limit(3000)
@bench_levels.order_bias
@bench_levels.html
@options.home
@options.as_json
def l1(
    folders: tuple[Path, ...],
    decider: str,
    limit: int,
    order_bias: bool,
    html: Path | None,
    home_path: Path | None,
    as_json: bool,
) -> None:
    """Score a decider on isolated questions: which tool, if any, and which arguments."""
    from jevharness.bench.l1 import run_l1

    config = bench_levels.config_for(home_path, decider)
    with progress("Scoring") as advance:
        found = run_l1(folders, config, limit, order_bias, advance)
    bench_levels.show(f"Isolated questions, decider {decider}", found, html, as_json)
