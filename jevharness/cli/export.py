"""`jevharness export`."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import click

from jevharness.cli import options
from jevharness.cli.terminal import counted, say
from jevharness.errors import LogError


@click.command()
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: standard output.")
@options.home
def export(output: Path | None, home_path: Path | None) -> None:
    """Write the journal as logs, an episode a line."""
    from jevharness.home import Home
    from jevharness.home.episodes import each_episode
    from jevharness.importers.native import render_episode

    home = Home(home_path)
    path = None if output == Path("-") else output
    if path and path.exists() and (not path.is_file() or path.resolve() == home.journal_file.resolve()):
        raise LogError(f"{path} cannot be replaced by the export. Name another file, or leave out -o.")
    written = 0
    with options.journal_of(home) as database, _private(path) if path else nullcontext(sys.stdout.buffer) as file:
        for episode in each_episode(database):
            file.write(json.dumps(render_episode(episode)).encode() + b"\n")
            written += 1
        file.flush()
    if path:
        say(f"Wrote {counted(written, 'episode')} to {path}.", error=True)


@contextmanager
def _private(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that appears only when it is whole."""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    except OSError as error:
        raise LogError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
