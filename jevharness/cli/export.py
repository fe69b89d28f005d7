"""`jevharness export`."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from jevharness.cli import options
from jevharness.cli.terminal import counted, say
from jevharness.errors import LogError

if TYPE_CHECKING:
    from jevharness.conversation import Episode
    from jevharness.home.records import Records

_PAGE = 200


@click.command()
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: standard output.")
@options.home
def export(output: Path | None, home_path: Path | None) -> None:
    """Write the journal as logs, an episode a line."""
    from jevharness.home import Home
    from jevharness.home.records import open_records
    from jevharness.importers.native import render_episode

    home = Home(home_path)
    if not home.journal.exists():
        raise LogError(f"{home.path} has no journal. Name another home with --home, or wrap() a client first.")
    path = None if output == Path("-") else output
    if path and path.exists() and (not path.is_file() or path.samefile(home.journal)):
        raise LogError(f"{path} cannot be replaced by the export. Name another file, or leave out -o.")
    written = 0
    with open_records(home.journal) as records, _private(path) if path else nullcontext(sys.stdout.buffer) as file:
        for episode in _every_episode(records):
            file.write(json.dumps(render_episode(episode)).encode() + b"\n")
            written += 1
        file.flush()
    if path:
        say(f"Wrote {counted(written, 'episode')} to {path}.", error=True)


def _every_episode(records: Records) -> Iterator[Episode]:
    """Oldest first, from one snapshot, a page at a time: a temporary table hides the journal's from `records`."""
    run = records.connection.execute
    run("BEGIN")
    run("CREATE TEMP TABLE episodes AS SELECT * FROM main.episodes WHERE 0")
    rows = run("SELECT rowid FROM main.episodes ORDER BY started, rowid")
    while page := rows.fetchmany(_PAGE):
        run("DELETE FROM temp.episodes")
        records.connection.executemany("INSERT INTO temp.episodes SELECT * FROM main.episodes WHERE rowid = ?", page)
        yield from records.episodes(_PAGE)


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
