"""Numbered, immutable models. Each is gzipped JSON, whose checksum shows damage."""

from __future__ import annotations

import gzip
import os
import zlib
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b, sha256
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

    @property
    def is_writable(self) -> bool:
        return os.access(self.folder if self.folder.exists() else self.folder.parent, os.W_OK)

    def fingerprint(self) -> str:
        """Of the current model. Empty if there is none that can be read."""
        with suppress(HomeError, OSError):
            if (version := self.current()) is not None:
                return sha256(self.key(version)).hexdigest()[:16]
        return ""

    def key(self, version: int) -> bytes:
        """A secret that all who hold this model share."""
        path = self.path(version)
        return _key_of(path, path.stat().st_mtime_ns)

    def load(self, version: int) -> Model:
        path = self.path(version)
        try:
            return decode_model(path.read_bytes(), str(path))
        except OSError as error:
            raise _damaged(str(path), error) from None

    def versions(self) -> list[int]:
        names = (path.name.partition(".")[0] for path in self.folder.glob("*.json.gz"))
        return sorted(int(name) for name in names if name.isdecimal())

    def choose(self, version: int) -> None:
        write_atomically(self.pointer, b"%d\n" % version)
        self.pointer.chmod(DEPLOYABLE)

    def install(self, model: Model, after: int = 0) -> int:
        """The previous model stays current until the new one is whole on disk."""
        self.folder.mkdir(exist_ok=True)
        with suppress(PermissionError):
            self.folder.chmod(0o755)
        for version in count(max([after, *self.versions()]) + 1):
            try:
                self.path(version).touch(exist_ok=False)
                break
            except FileExistsError:
                continue
        self.path(version).chmod(DEPLOYABLE)
        write_atomically(self.path(version), encode_model(model))
        self.choose(version)
        return version


def encode_model(model: Model) -> bytes:
    return gzip.compress(model.model_dump_json().encode(), compresslevel=6)


def decode_model(content: bytes, name: str) -> Model:
    # Recording alone should not pay for importing NumPy.
    from jevharness.model.migration import from_format_2
    from jevharness.model.stored import FORMAT, Model

    try:
        stored = orjson.loads(gzip.decompress(content))
        if stored["format"] > FORMAT:
            raise HomeError(f"The model {name} was made by a newer jevharness. Upgrade this one.")
        if stored["format"] == 2:
            stored = from_format_2(stored)
        if stored["format"] < FORMAT:
            raise HomeError(f"Model {name} has format {stored['format']}, from before any release. {_CURE}")
        return Model.model_validate(stored)
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise _damaged(name, error) from None


def _damaged(name: str, error: Exception) -> HomeError:
    cause = str(error).partition("\n")[0]
    return HomeError(f"The model {name} is damaged or missing ({cause}). {_CURE}")


@lru_cache(maxsize=64)
def _key_of(model: Path, modified: int) -> bytes:
    return blake2b(model.read_bytes(), digest_size=32, person=b"response ids").digest()
