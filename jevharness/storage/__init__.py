"""The folder that holds the configuration, the journal and the numbered models."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jevharness.config import Config
from jevharness.config.file import load_config, with_read_only
from jevharness.errors import ConfigError, HomeError
from jevharness.storage.database import Database, Location, opened
from jevharness.storage.files import write_atomically
from jevharness.storage.models import Models

PathLike = str | os.PathLike[str]
ConfigSource = PathLike | Mapping[str, Any] | None

_OURS = {
    "jevharness.yaml",
    ".gitignore",
    "models",
    "vectors",
    "journal.db",
    "journal.db-wal",
    "journal.db-shm",
    "dropped",
}


class Home:
    def __init__(self, path: PathLike | None = None, config: ConfigSource = None, max_tools: int | None = None) -> None:
        self.path = Path(path or os.environ.get("JEVHARNESS_HOME") or ".jevharness").expanduser().absolute()
        self.journal_file = self.path / "journal.db"
        self.vectors = self.path / "vectors"
        self._max_tools = load_config({"retrieval": {"max_tools": max_tools}}).retrieval.max_tools
        self.models = Models(self.path / "models")
        self._settings = config if isinstance(config, Mapping) else None
        self._named = config is not None and not isinstance(config, Mapping)
        self.yaml = self.path / "jevharness.yaml"
        if config is not None and not isinstance(config, Mapping):
            self.yaml = Path(config).expanduser().absolute()

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (ignore := self.path / ".gitignore").exists():
                return
            # A folder with other things in it is the user's own: neither lock it nor hide those from git.
            if {entry.name for entry in self.path.iterdir() if entry.name[0] != "."} <= _OURS:
                self.path.chmod(0o700)
                write_atomically(ignore, b"*\n!jevharness.yaml\n")
            else:
                write_atomically(ignore, b"/journal.db*\n/models/\n/vectors/\n/dropped\n")
        except OSError as error:
            raise HomeError(f"Cannot write to {self.path}: {error.strerror}. Choose another home.") from None

    def config(self) -> Config:
        config = self._stored_config()
        if self._max_tools is None:
            return config
        return config.model_copy(
            update={"retrieval": config.retrieval.model_copy(update={"max_tools": self._max_tools})}
        )

    def _stored_config(self) -> Config:
        if self._settings is not None:
            return load_config(self._settings)
        return load_config(self.yaml) if self._named or self.yaml.exists() else Config()

    def journal(self, config: Config) -> Location:
        url = os.environ.get("JEVHARNESS_JOURNAL") or config.journal.url
        if url and not url.startswith(("postgresql://", "postgres://")):
            raise ConfigError("The journal's URL must start with postgresql://. Leave it out for SQLite.")
        return url or self.journal_file

    @contextmanager
    def open_journal(self) -> Iterator[Database | None]:
        """None if nothing has been recorded here."""
        location = self.journal(self.config())
        missing = isinstance(location, Path) and not location.exists()
        with nullcontext() if missing else opened(location) as database:
            yield database

    def add_dropped(self, count: int) -> None:
        with (self.path / "dropped").open("a") as file:
            file.write(f"{count}\n")

    def dropped(self) -> int:
        """Entries that processes with this home could not write. Delete the file to start the count again."""
        path = self.path / "dropped"
        return sum(int(line) for line in path.read_bytes().split() if line.isdigit()) if path.exists() else 0

    def set_read_only(self, patterns: list[str]) -> None:
        write_atomically(self.yaml.resolve(), with_read_only(self.yaml, patterns).encode())

    def stamp(self) -> tuple[object, ...]:
        """Changes when the configuration or the current model does."""
        return _stamp(self.yaml), _stamp(self.models.pointer)


def _stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
