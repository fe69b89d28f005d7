"""Numbered, immutable models. Each is gzipped JSON, whose checksum shows damage."""

from __future__ import annotations

import gzip
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from jevharness.errors import HomeError
from jevharness.storage.files import DEPLOYABLE, write_atomically

if TYPE_CHECKING:
    from jevharness.model.stored import Model

_CURE = "Run `jevharness learn` to make a new one."


class Models:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pointer = folder / "current"

    def path(self, version: int) -> Path:
        return self.folder / f"{version:04}.json.gz"

    def current(self) -> int | None:
        try:
            return int(self.pointer.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            raise HomeError(f"{self.pointer} is private to another user. Run `chmod -R a+rX {self.folder}`.") from None
        except (OSError, ValueError):
            raise HomeError(f"{self.pointer} is damaged: it should hold a model's number. {_CURE}") from None

    def load(self, version: int) -> Model:
        # Recording alone should not pay for importing NumPy.
        from jevharness.model.migration import from_format_2
        from jevharness.model.stored import FORMAT, Model

        path = self.path(version)
        try:
            stored = orjson.loads(gzip.decompress(path.read_bytes()))
            if stored["format"] > FORMAT:
                raise HomeError(f"{path} was made by a newer jevharness (format {stored['format']}). Upgrade this one.")
            if stored["format"] == 2:
                stored = from_format_2(stored)
            if stored["format"] < FORMAT:
                raise HomeError(
                    f"{path} has format {stored['format']}, from before any release. Run `jevharness learn`."
                )
            return Model.model_validate(stored)
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise HomeError(f"The model {path} is damaged or missing ({cause}). {_CURE}") from None

    def versions(self) -> list[int]:
        names = (path.name.partition(".")[0] for path in self.folder.glob("*.json.gz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def choose(self, version: int) -> None:
        write_atomically(self.pointer, b"%d\n" % version)
        self.pointer.chmod(DEPLOYABLE)

    def install(self, model: Model) -> int:
        """The previous model stays current until the new one is whole on disk."""
        self.folder.mkdir(exist_ok=True)
        with suppress(PermissionError):
            self.folder.chmod(0o755)
        for version in count(max(self.versions(), default=0) + 1):
            try:
                self.path(version).touch(exist_ok=False)
                break
            except FileExistsError:
                continue
        self.path(version).chmod(DEPLOYABLE)
        write_atomically(self.path(version), gzip.compress(model.model_dump_json().encode(), compresslevel=6))
        self.choose(version)
        return version
