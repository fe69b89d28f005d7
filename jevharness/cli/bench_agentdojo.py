"""`jevharness bench agentdojo`."""

from __future__ import annotations

from pathlib import Path

import click

from jevharness.cli import bench_levels, options
from jevharness.cli.terminal import say


@click.command()
@click.option("--suite", "suites", multiple=True, metavar="NAME", help="May be repeated. Default: all.")
@click.option("--base-url", metavar="URL", help="An OpenAI-compatible endpoint. Default: a scripted stand-in.")
@click.option("--llm", metavar="MODEL", help="The model to ask at --base-url.")
@options.read_only
@click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    type=click.FloatRange(0, 1),
    default=(0.8, 0.5),
    help="Also run with this uncalibrated threshold. May be repeated. Default: 0.8 and 0.5.",
)
@click.option("--tasks", type=click.IntRange(4), metavar="N", help="Only the first N tasks of each suite.")
@bench_levels.html
@options.as_json
def agentdojo(
    suites: tuple[str, ...],
    base_url: str | None,
    llm: str | None,
    read_only: tuple[str, ...],
    thresholds: tuple[float, ...],
    tasks: int | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Run AgentDojo's benign tasks without and with jevharness."""
    from jevharness.bench.agentdojo import BenchSettings, run_agentdojo

    if bool(base_url) != bool(llm):
        raise click.UsageError("Give both --base-url and --llm, or neither for the scripted stand-in.")
    plan = BenchSettings(suites, base_url or None, llm or "scripted", read_only, thresholds, tasks)
    found = run_agentdojo(plan, lambda text: say(text, error=True))
    if not read_only:
        found["notes"].append(bench_levels.assumed(found["read_only"]))
    bench_levels.show(f"AgentDojo, with {llm or 'a scripted LLM'}", found, html, as_json)
