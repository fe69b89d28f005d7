"""`jevharness bench l2`."""

from __future__ import annotations

from pathlib import Path

import click

from jevharness.cli import bench_levels, options
from jevharness.cli.terminal import progress


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@bench_levels.decider
@options.read_only
@options.tools
@bench_levels.limit(1500)
@bench_levels.order_bias
@bench_levels.html
@options.home
@options.as_json
def l2(
    logs: tuple[Path, ...],
    decider: str,
    read_only: tuple[str, ...],
    tools: Path | None,
    limit: int,
    order_bias: bool,
    html: Path | None,
    home_path: Path | None,
    as_json: bool,
) -> None:
    """Score a decider on recorded states, without applying its answers.

    Without LOGS, the journal is read.
    """
    from jevharness.bench.l2 import run_l2
    from jevharness.learning.suggestions import suggest_read_only, tools_in
    from jevharness.storage import Home

    config = bench_levels.config_for(home_path, decider)
    episodes = options.load_episodes(logs, tools, Home(home_path)).episodes
    declared = options.declared(read_only, config)
    if declared.read_only:
        reads = sorted(declared.permitted(tools_in(episodes)))
    else:
        reads = suggest_read_only(episodes)
    with progress("Scoring") as advance:
        found = run_l2(episodes, reads, config, limit, order_bias, advance) | {"read_only": reads}
    if not declared.read_only:
        found["notes"].append(bench_levels.assumed(reads))
    bench_levels.show(f"Recorded states, decider {decider}", found, html, as_json)
