"""`jevharness prune`."""

from __future__ import annotations

import time
from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.terminal import counted, say, say_json
from jevharness.errors import HomeError


@click.command()
@click.option("--days", type=click.FloatRange(0), help="Keep this many days. Default: journal.retention_days.")
@click.option("--episode", metavar="ID_OR_NAME", help="Delete this episode, and nothing else.")
@options.home
@options.as_json
def prune(days: float | None, episode: str | None, home_path: Path | None, as_json: bool) -> None:
    """Delete old episodes, or one, with their text."""
    from jevharness.storage import Home, pruning

    if days is not None and episode is not None:
        raise click.UsageError("Give --days or --episode, not both.")
    home = Home(home_path)
    kept = days if days is not None else home.config().journal.retention_days or float("inf")
    with options.journal_of(home) as database:
        deleted = (
            pruning.prune(database, max(0, time.time() - kept * 86_400))
            if episode is None
            else pruning.delete(database, episode)
        )
        database.scrub()
    if episode is not None and not deleted:
        raise HomeError(f"The journal has no episode {episode!r}. `jevharness explain` lists the latest.")
    if as_json:
        say_json({"deleted": deleted})
    else:
        say(f"Deleted {counted(deleted, 'episode')}." if episode is None else f"Deleted {episode}.")
