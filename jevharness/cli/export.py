"""`jevharness export`."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.terminal import counted, say
from jevharness.errors import LogError


@click.command()
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: standard output.")
@options.home
def export(output: Path | None, home_path: Path | None) -> None:
    """Write the journal as logs, an episode a line."""
    from jevharness.importers.native import write_episodes
    from jevharness.storage import Home
    from jevharness.storage.episodes import each_episode
    from jevharness.storage.files import whole_file

    home = Home(home_path)
    path = None if output == Path("-") else output
    if path and path.exists() and (not path.is_file() or path.resolve() == home.journal_file.resolve()):
        raise LogError(f"{path} cannot be replaced by the export. Name another file, or leave out -o.")
    with options.journal_of(home) as database, whole_file(path) if path else nullcontext(sys.stdout.buffer) as file:
        written = write_episodes(each_episode(database), file)
    if path:
        say(f"Wrote {counted(written, 'episode')} to {path}.", error=True)
