"""`jevharness report`."""

from __future__ import annotations

from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.terminal import say, say_json


@click.command()
@click.option(
    "-o", "--output", "--html", type=Path, default="jevharness-report.html", show_default=True, metavar="FILE"
)
@click.option(
    "--episodes", default=20, show_default=True, type=click.IntRange(0), help="How many to show, with their text."
)
@options.home
@options.as_json
def report(output: Path, episodes: int, home_path: Path | None, as_json: bool) -> None:
    """Write one HTML page on what was saved.

    With --json, its figures are printed instead.
    """
    from jevharness.learning import findings
    from jevharness.monitoring import drift
    from jevharness.report import live, stories
    from jevharness.report.page import write_page
    from jevharness.storage import Home
    from jevharness.storage.episodes import summary
    from jevharness.storage.unwritten import count_unwritten

    home = Home(home_path)
    config = home.config()
    with home.open_models() as versions:
        model = versions.in_use()
    measured = None
    shown = []
    with home.open_journal() if model else options.journal_of(home) as database:
        if database:
            if model:
                drift.watch(database, model, config.calibration)
            measured = {
                "journal": summary(database),
                "comparison": live.compare(database, config),
                "over_time": live.over_time(database),
                "alarms": drift.alarms(database, model),
                "dropped": count_unwritten(home, database),
            }
            shown = stories.recorded(database, episodes)[::-1]
    if as_json:
        estimated = {"profiles": findings.profiles(model, config), "points": findings.points(model)}
        say_json({"measured": measured, "estimated": estimated})
        return
    write_page(output, model, config, shown, measured)
    say(f"Wrote {output}." + (" It quotes conversations; --episodes 0 leaves them out." if shown else ""))
