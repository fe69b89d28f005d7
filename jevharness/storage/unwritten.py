"""The count of entries that the journal did not get. It is kept in files, since the journal is what failed."""

from __future__ import annotations

import secrets
from contextlib import suppress

from jevharness.errors import HomeError
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.state import note, set_note

FOLDER = "unwritten"
WIDTH = 12
"""A count is overwritten in place, so that a killed process never leaves an empty file."""
_NOTE = "unwritten"


class UnwrittenCounter:
    """One process's count. An entry counts from when it starts to wait, since the process may not live to drop it."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.path / FOLDER / secrets.token_hex(8)
        self.is_saved = True
        self.dropped = 0

    def save(self, waiting: int) -> None:
        count = self.dropped + waiting
        try:
            self._write(count)
            self.is_saved = True
        except (OSError, HomeError):
            self.is_saved = not count

    def _write(self, count: int) -> None:
        if not count:
            self._file.unlink(missing_ok=True)
            return
        if not self._file.exists():
            self._home.create()
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            self._file.touch()
        with self._file.open("r+b") as file:
            file.write(b"%*d" % (WIDTH, count))


def add_unwritten(database: Database, count: int) -> None:
    """For a process whose home is read-only, once the journal is back."""
    with database.transaction():
        set_note(database, _NOTE, note(database, _NOTE) + count)


def count_unwritten(home: Home, database: Database | None) -> int:
    total = int(note(database, _NOTE)) if database else 0
    for path in [home.path / "dropped", *home.path.glob(f"{FOLDER}/*")]:
        # A process deletes its file when it has caught up.
        with suppress(OSError):
            total += sum(int(word) for word in path.read_bytes().split() if word.isdigit())
    return total
