"""One small SQL layer over SQLite and PostgreSQL, which opens a journal and brings its schema up to date."""

from __future__ import annotations

import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jevharness.errors import HomeError
from jevharness.runtime.extras import needs
from jevharness.storage.schema import MIGRATIONS

Location = Path | str
"""An SQLite file, or a PostgreSQL URL."""

SCHEMA = "jevharness"
_LOCK = 0x6A6576


class Database(ABC):
    connection: Any

    @abstractmethod
    def _execute(self, query: str, values: Sequence[object]) -> Any: ...

    @abstractmethod
    def _begin(self) -> None:
        """Writers take turns: an episode is continued, and a text deleted, on the strength of what was just read."""

    @abstractmethod
    def _version(self) -> int: ...

    @abstractmethod
    def _set_version(self, version: int) -> None: ...

    @abstractmethod
    def scrub(self) -> None:
        """Have deleted rows leave the files."""

    def run(self, query: str, *values: object) -> Any:
        return self._execute(query, [*map(_storable, values)])

    def all(self, query: str, *values: object) -> list[Any]:
        return list(self.run(query, *values).fetchall())

    def one(self, query: str, *values: object) -> Any:
        rows = self.all(query, *values)
        return rows[0][0] if rows else None

    def named(self, query: str, *values: object) -> list[dict[str, Any]]:
        cursor = self.run(query, *values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def insert(self, table: str, row: Mapping[str, object], replacing: str = "") -> None:
        """On a clash with the key that `replacing` names, the new row wins; on any other, the old."""
        changes = ", ".join(f"{name} = excluded.{name}" for name in row)
        clash = f"({replacing}) DO UPDATE SET {changes}" if replacing else "DO NOTHING"
        self.run(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks(row)}) ON CONFLICT {clash}", *row.values())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(Exception):
                self.run("ROLLBACK")
            raise

    def close(self) -> None:
        self.connection.close()

    def migrate(self) -> None:
        if self._version() == len(MIGRATIONS):
            return
        with self.transaction():
            if (version := self._version()) > len(MIGRATIONS):
                raise HomeError("The journal was written by a newer jevharness. Upgrade this one.")
            self._set_version(len(MIGRATIONS))
            for migration in MIGRATIONS[version:]:
                for statement in migration:
                    self.run(statement)


def marks(values: Sequence[object] | Mapping[str, object]) -> str:
    return ", ".join("?" * len(values))


def _storable(value: object) -> object:
    """One odd name in a request must not cost the batch that it is in."""
    if isinstance(value, str) and ("\0" in value or not value.isascii()):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    return int(value) if isinstance(value, bool) else value


class SQLite(Database):
    def __init__(self, path: Path, timeout: float) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        self.connection = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        deadline = time.monotonic() + timeout
        while self.one("PRAGMA journal_mode") != "wal" and time.monotonic() < deadline:
            # SQLite does not wait for the lock that this pragma needs, and processes often start together.
            try:
                self.run("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                time.sleep(0.01)
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA secure_delete = ON")

    def _execute(self, query: str, values: Sequence[object]) -> Any:
        return self.connection.execute(query, values)

    def _begin(self) -> None:
        self.run("BEGIN IMMEDIATE")

    def _version(self) -> int:
        return int(self.one("PRAGMA user_version"))

    def _set_version(self, version: int) -> None:
        self.run(f"PRAGMA user_version = {version}")

    def scrub(self) -> None:
        if self.one("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise HomeError("The rows are deleted, but a reader kept their text in journal.db-wal. Run this again.")


class PostgreSQL(Database):
    def __init__(self, url: str, timeout: float) -> None:
        try:
            import psycopg
        except ImportError:
            raise HomeError(needs("postgres", "A PostgreSQL journal")) from None
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            # Its message would quote the password.
            raise HomeError("The journal's URL is malformed. Use postgresql://USER:PASSWORD@HOST/DATABASE.") from None
        self.connection = psycopg.connect(url, autocommit=True, connect_timeout=3, tcp_user_timeout=10_000)
        self.run(f"SET search_path = {SCHEMA}")
        self.run(f"SET lock_timeout = {round(timeout * 1000)}")

    def _execute(self, query: str, values: Sequence[object]) -> Any:
        return self.connection.execute(query.replace("?", "%s"), values or None)

    def _begin(self) -> None:
        self.run("BEGIN")
        self.run(f"SELECT pg_advisory_xact_lock({_LOCK})")

    def _version(self) -> int:
        exists = self.one("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'version'", SCHEMA)
        return int(self.one(f"SELECT max(number) FROM {SCHEMA}.version")) if exists else 0

    def _set_version(self, version: int) -> None:
        if not self.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
            self.run(f"CREATE SCHEMA {SCHEMA}")
        self.run("CREATE TABLE IF NOT EXISTS version (number INTEGER NOT NULL)")
        self.run("INSERT INTO version VALUES (?)", version)

    def scrub(self) -> None:
        self.run("VACUUM texts, steps, turns, decisions, labels, episodes, outcomes")


def connect(location: Location, timeout: float = 10) -> Database:
    """`timeout` is for waiting on another writer."""
    database = SQLite(location, timeout) if isinstance(location, Path) else PostgreSQL(location, timeout)
    try:
        database.migrate()
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def opened(location: Location) -> Iterator[Database]:
    """For commands: a failure of the database becomes one message."""
    try:
        database = connect(location)
        try:
            yield database
        finally:
            database.close()
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("sqlite3", "psycopg"):
            raise
        cause = str(error).partition("\n")[0]
        if isinstance(location, Path):
            raise HomeError(
                f"The journal {location} cannot be read: {cause}. If it is damaged, move it away."
            ) from None
        raise HomeError(f"The PostgreSQL journal cannot be read: {cause}") from None
