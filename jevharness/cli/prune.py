"""`jevharness prune`."""

from __future__ import annotations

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
    from jevharness.storage.safeguards import retention_days

    if days is not None and episode is not None:
        raise click.UsageError("Give --days or --episode, not both.")
    home = Home(home_path)
    with options.journal_of(home) as database:
        if episode is not None:
            deleted = pruning.delete(database, episode)
        elif days is not None:
            deleted = pruning.prune(database, days)
        else:
            deleted = pruning.apply_retention(database, retention_days(database, home.config().journal))
        database.scrub()
    if episode is not None and not deleted:
        raise HomeError(f"The journal has no episode {episode!r}. `jevharness explain` lists the latest.")
    if as_json:
        say_json({"deleted": deleted})
    elif episode is None:
        say(f"Deleted {counted(deleted, 'episode')}.")
    else:
        say(f"Deleted {episode}.")
