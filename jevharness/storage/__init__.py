"""The folder that holds the configuration, the journal and the numbered models."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from jevharness.config import Config, JournalSettings, MaxTools
from jevharness.config.file import Layer, load_config, merge_layers, read_layer, with_read_only
from jevharness.errors import ConfigError, HomeError
from jevharness.storage.database import Database, Location, opened
from jevharness.storage.files import DEPLOYABLE, write_atomically
from jevharness.storage.models import Models
from jevharness.storage.versions import Versions

PathLike = str | os.PathLike[str]
ConfigSource = PathLike | Mapping[str, Any] | None

_PRIVATE = ("journal.db", "journal.db-wal", "journal.db-shm", "models", "vectors", "dropped", "unwritten")


class Home:
    def __init__(
        self,
        path: PathLike | None = None,
        config: ConfigSource = None,
        max_tools: MaxTools = None,
        read_only: Sequence[str] | None = None,
    ) -> None:
        self.path = Path(path or os.environ.get("JEVHARNESS_HOME") or ".jevharness").expanduser().absolute()
        self.journal_file = self.path / "journal.db"
        self.vectors = self.path / "vectors"
        self.models = Models(self.path / "models")
        self._own_yaml = self.path / "jevharness.yaml"
        self.yaml = self._own_yaml
        self._is_yaml_named = False
        self._overrides: list[Layer] = []
        if isinstance(config, Mapping):
            self._overrides.append(Layer(config))
        elif config is not None:
            self.yaml = Path(config).expanduser().absolute()
            self._is_yaml_named = True
        if max_tools is not None:
            self._override({"retrieval": {"max_tools": max_tools}})
        if read_only is not None:
            self._override({"tools": {"read_only": read_only if isinstance(read_only, str) else list(read_only)}})

    def _override(self, settings: Mapping[str, Any]) -> None:
        load_config(settings)
        self._overrides.append(Layer(settings))

    def to_json(self) -> str:
        """For another process to open it with the same settings."""
        overrides = [layer.settings for layer in self._overrides]
        named = self.yaml if self._is_yaml_named else None
        return json.dumps([self.path, named, overrides], default=_plain)

    @classmethod
    def from_json(cls, text: str) -> Home:
        path, named, overrides = json.loads(text)
        home = cls(path, named)
        home._overrides = [*map(Layer, overrides)]
        return home

    @property
    def has_overrides(self) -> bool:
        """Its settings are not just those that a command would read."""
        return self._is_yaml_named or bool(self._overrides)

    def create(self) -> None:
        ignore = self.path / ".gitignore"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK) or ignore.exists():
                return
            names = {entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")}
            if names <= {*_PRIVATE, self._own_yaml.name}:
                write_atomically(ignore, b"*\n!jevharness.yaml\n")
                self.path.chmod(0o700)
            else:
                # A folder with other things in it is the user's own: neither lock it nor hide those from git.
                write_atomically(ignore, "".join(f"/{name}\n" for name in _PRIVATE).encode())
        except OSError as error:
            raise HomeError(f"Cannot write to {self.path}: {error.strerror}. Choose another home.") from None

    def config(self) -> Config:
        """The home's YAML, or the named file, under whatever overrides it."""
        own = self._own_layer()
        if not self._is_yaml_named:
            return merge_layers([own, *self._overrides])
        # The journal is the home's, and so are the rules for it.
        return merge_layers([own.only("journal"), read_layer(self.yaml), *self._overrides])

    def journal_settings(self) -> JournalSettings:
        """As the home's own YAML has them."""
        return merge_layers([self._own_layer().only("journal")]).journal

    def _own_layer(self) -> Layer:
        if os.path.isdir(self.path) and not os.access(self.path, os.X_OK):
            raise HomeError(
                f"{self.path} is private to another user. Copy its jevharness.yaml and models/ into a new folder."
            )
        if os.path.lexists(self._own_yaml):
            return read_layer(self._own_yaml)
        return Layer({})

    def journal(self, config: Config) -> Location:
        url = os.environ.get("JEVHARNESS_JOURNAL") or config.journal.url
        if url and not url.startswith(("postgresql://", "postgres://")):
            raise ConfigError("The journal's URL must start with postgresql://. Leave it out for SQLite.")
        return url or self.journal_file

    @contextmanager
    def open_journal(self) -> Iterator[Database | None]:
        """None if nothing has been recorded here."""
        location = self.journal(self.config())
        if isinstance(location, Path) and not location.exists():
            yield None
            return
        with opened(location) as database:
            yield database

    @contextmanager
    def open_models(self) -> Iterator[Versions]:
        """Those in `models/` together with those in the journal."""
        with self.open_journal() as database:
            yield Versions(self.models, database)

    def set_read_only(self, patterns: list[str]) -> None:
        write_atomically(self.yaml.resolve(), with_read_only(self.yaml, patterns).encode(), DEPLOYABLE)

    def config_stamp(self) -> tuple[object, ...]:
        """Changes when the configuration does."""
        if self._is_yaml_named:
            return _stamp(self._own_yaml), _stamp(self.yaml)
        return (_stamp(self.yaml),)

    def stamp(self) -> tuple[object, ...]:
        """Changes when the configuration or the current model does."""
        return *self.config_stamp(), _stamp(self.models.pointer)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    return str(value)


def _stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    return status.st_mtime_ns, status.st_size, status.st_ino
