"""Which model is in use, among those in the home's `models/` and those in the journal.

A model in the journal succeeds one particular model of a home, its base. Replicas with the same base share its
successors. A home with another model is not affected by them, so a model that is deployed always takes over.
"""

from __future__ import annotations

import secrets
from base64 import b64decode, b64encode
from typing import TYPE_CHECKING, NamedTuple

from jevharness.errors import HomeError
from jevharness.storage.database import Database, PostgreSQL
from jevharness.storage.models import Models, decode_model, encode_model

if TYPE_CHECKING:
    from jevharness.model.stored import Model

MAX_KEPT = 50
"""Successors of one base."""


class Chosen(NamedTuple):
    """The journal's choice for a base."""

    version: int | None = None
    sealing_key: str = ""
    """Known to all that share the choice."""
    content: bytes | None = None
    """None for a model in `models/`."""


def find_chosen(database: Database, base: str, known: Chosen) -> Chosen:
    """`known` spares fetching a model again."""
    for version, sealing_key in database.all("SELECT version, sealing_key FROM chosen_models WHERE base = ?", base):
        if (version, sealing_key) == (known.version, known.sealing_key):
            return known
        return Chosen(version, sealing_key, _content(database, base, version))
    return Chosen()


def _content(database: Database, base: str, version: int) -> bytes | None:
    body = database.one("SELECT body FROM models WHERE base = ? AND version = ?", base, version)
    return None if body is None else b64decode(body)


def version_in_use(folder: Models, chosen: Chosen) -> int | None:
    if chosen.content or chosen.version in folder.versions():
        return chosen.version
    return folder.current()


def load_version(folder: Models, version: int, content: bytes | None) -> Model:
    if content:
        return decode_model(content, f"{version} in the journal")
    return folder.load(version)


class Versions:
    def __init__(self, folder: Models, database: Database | None) -> None:
        self._folder = folder
        self._database = database

    @property
    def base(self) -> int | None:
        return self._folder.current()

    def current(self) -> int | None:
        if self._database is None:
            return self._folder.current()
        return version_in_use(self._folder, find_chosen(self._database, self._folder.fingerprint(), Chosen()))

    def in_use(self) -> Model | None:
        version = self.current()
        return None if version is None else self.load(version)

    def load(self, version: int) -> Model:
        content = _content(self._database, self._folder.fingerprint(), version) if self._database else None
        return load_version(self._folder, version, content)

    def in_journal(self) -> list[int]:
        if self._database is None:
            return []
        query = "SELECT version FROM models WHERE base = ? ORDER BY version"
        return [version for (version,) in self._database.all(query, self._folder.fingerprint())]

    def numbers(self) -> list[int]:
        return sorted({*self._folder.versions(), *self.in_journal()})

    def install(self, model: Model, share: bool, replacing: int | None = None) -> int | None:
        """Into `models/`, unless that is read-only, or `share` is set and there may be replicas on other hosts.

        With `replacing`, nothing is installed if another version has come into use.
        """
        database = self._database
        is_shared = share and isinstance(database, PostgreSQL)
        if database is None or (self._folder.is_writable and not is_shared):
            if replacing not in (None, self.current()):
                return None
            return self._folder.install(model, after=self._highest())
        body = b64encode(encode_model(model)).decode()
        with database.transaction():
            if replacing not in (None, self.current()):
                return None
            base = self._folder.fingerprint()
            version = self._highest() + 1
            database.insert("models", {"base": base, "version": version, "body": body})
            self._point_at(database, version)
            for old in self.in_journal()[:-MAX_KEPT]:
                database.run("DELETE FROM models WHERE base = ? AND version = ?", base, old)
        return version

    def choose(self, version: int) -> None:
        """For this home and its replicas."""
        database = self._database
        is_local = self._folder.is_writable and version not in self.in_journal()
        if database is None and not is_local:
            raise HomeError(f"{self._folder.folder} is read-only. Set JEVHARNESS_JOURNAL to the replicas' journal.")
        if database and (isinstance(database, PostgreSQL) or not is_local):
            self._point_at(database, version)
        if not is_local:
            return
        self._folder.choose(version)
        if database:
            # It is the base now, and may have had successors.
            database.run("UPDATE chosen_models SET version = ? WHERE base = ?", version, self._folder.fingerprint())

    def _point_at(self, database: Database, version: int) -> None:
        base = self._folder.fingerprint()
        database.insert("chosen_models", {"base": base, "version": version, "sealing_key": secrets.token_hex(32)})
        database.run("UPDATE chosen_models SET version = ? WHERE base = ?", version, base)

    def _highest(self) -> int:
        shared = self._database.one("SELECT max(version) FROM models") if self._database else None
        return max([shared or 0, *self._folder.versions()])
