"""One small SQL layer over SQLite and PostgreSQL, which opens a journal and brings its schema up to date."""

from __future__ import annotations

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from jevharness.errors import HomeError
from jevharness.runtime.extras import needs
from jevharness.storage.schema import MIGRATIONS

Location = Path | str
"""An SQLite file, or a PostgreSQL URL."""

SCHEMA = "jevharness"
POLL_SECONDS = 0.0005
"""SQLite's own waiting backs off to 100 ms, so that a busy neighbour would keep a request from its turn."""
FROZEN_SECONDS = 10
"""PostgreSQL ends the transaction of a process that is silent for so long, since it holds up all other writers."""
MAX_LOG_PAGES = 8000
"""Past this a commit makes the checkpoint, and waits for the disk. The journal's thread normally comes first."""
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

    @property
    @abstractmethod
    def is_stale(self) -> bool:
        """The connection no longer leads to the journal."""

    @abstractmethod
    def is_unavailable(self, error: Exception) -> bool:
        """The fault is the database's and may pass, as opposed to the statement's."""

    def clock(self) -> float:
        """The time that all who share the journal agree on."""
        return time.time()

    def run(self, query: str, *values: object) -> Any:
        return self._execute(query, [*map(_storable, values)])

    def write(self, query: str, *values: object) -> None:
        """A statement whose result nobody reads. In a pipelined transaction it may travel with the next one."""
        self.run(query, *values)

    def checkpoint(self) -> None:
        """Do now what a commit would otherwise have to do from time to time."""
        return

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
        self.write(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks(row)}) ON CONFLICT {clash}", *row.values())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(Exception):
                self._roll_back()
            raise

    def pipelined(self) -> AbstractContextManager[None]:
        """A transaction in few round trips. A write's error may come from a later statement, or the end."""
        return self.transaction()

    def undo(self) -> None:
        """Discard what the current transaction has done, and leave it open."""
        self._roll_back()
        self._begin()

    def _roll_back(self) -> None:
        self.run("ROLLBACK")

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
    if isinstance(value, bool):
        return int(value)
    return value


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class SQLite(Database):
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        if not os.access(path.parent, os.W_OK):
            raise HomeError(f"{path.parent} is read-only. To record, make it writable or set JEVHARNESS_JOURNAL.")
        if not path.exists():
            path.touch(mode=0o600)
        self._inode = _inode(path)
        self.connection = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        if self.one("PRAGMA journal_mode") != "wal":
            # SQLite does not wait for the lock that this pragma needs, and processes often start together.
            self._when_unlocked("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = NORMAL")
        self.run("PRAGMA secure_delete = ON")
        self.run(f"PRAGMA wal_autocheckpoint = {MAX_LOG_PAGES}")
        # The first read makes the files that go with the database.
        self._version()
        sidecars = (path.with_name(f"{path.name}-wal"), path.with_name(f"{path.name}-shm"))
        self._sidecars = {sidecar: _inode(sidecar) for sidecar in sidecars}

    @property
    def is_stale(self) -> bool:
        return _inode(self._path) != self._inode

    def is_unavailable(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.DatabaseError) and not isinstance(
            error, sqlite3.IntegrityError | sqlite3.ProgrammingError | sqlite3.DataError
        )

    def close(self) -> None:
        if self.is_stale:
            # A file that was moved gets its latest rows, and its successor must not inherit them.
            with suppress(sqlite3.Error, OSError):
                self.run("PRAGMA wal_checkpoint(TRUNCATE)")
                for sidecar, inode in self._sidecars.items():
                    if _inode(sidecar) == inode:
                        sidecar.unlink()
        super().close()

    def _execute(self, query: str, values: Sequence[object]) -> Any:
        return self.connection.execute(query, values)

    def _begin(self) -> None:
        self.connection.execute("PRAGMA busy_timeout = 0")
        try:
            self._when_unlocked("BEGIN IMMEDIATE")
        finally:
            self.connection.execute(f"PRAGMA busy_timeout = {round(self._timeout * 1000)}")

    def _when_unlocked(self, statement: str) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self.connection.execute(statement)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
            time.sleep(POLL_SECONDS)

    def _version(self) -> int:
        return int(self.one("PRAGMA user_version"))

    def _set_version(self, version: int) -> None:
        self.run(f"PRAGMA user_version = {version}")

    def checkpoint(self) -> None:
        self.all("PRAGMA wal_checkpoint(PASSIVE)")

    def scrub(self) -> None:
        if self.one("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise HomeError("The rows are deleted, but a reader kept their text in journal.db-wal. Run this again.")


class PostgreSQL(Database):
    """Leaves nothing on the connection, neither a setting nor a prepared statement, since a pooler may lend it on."""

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
        self.connection = psycopg.connect(
            url,
            autocommit=True,
            prepare_threshold=None,
            cursor_factory=psycopg.ClientCursor,
            connect_timeout=3,
            tcp_user_timeout=10_000,
        )
        self._settings = f"SET LOCAL search_path = {SCHEMA}; SET LOCAL lock_timeout = {round(timeout * 1000)}"
        self._unsent: list[str] | None = None
        """None outside a pipelined transaction."""

    @property
    def is_stale(self) -> bool:
        return bool(self.connection.closed)

    def is_unavailable(self, error: Exception) -> bool:
        import psycopg

        return self.is_stale or isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction)

    def clock(self) -> float:
        return float(self.one("SELECT extract(epoch FROM clock_timestamp())"))

    def _execute(self, query: str, values: Sequence[object]) -> Any:
        statements = [*(self._unsent or ()), self._bound(query, values)]
        if self._unsent:
            self._unsent.clear()
        elif self.connection.info.transaction_status.name == "IDLE":
            # Statements that are sent together are one transaction.
            statements.insert(0, self._settings)
        cursor = self.connection.execute("; ".join(statements))
        while cursor.nextset():
            pass
        return cursor

    def _bound(self, query: str, values: Sequence[object]) -> str:
        return str(self.connection.cursor().mogrify(query.replace("?", "%s"), values)) if values else query

    def write(self, query: str, *values: object) -> None:
        if self._unsent is None:
            self.run(query, *values)
        else:
            self._unsent.append(self._bound(query, [*map(_storable, values)]))

    @contextmanager
    def pipelined(self) -> Iterator[None]:
        self._unsent = []
        try:
            with self.transaction():
                yield
        finally:
            self._unsent = None

    def _begin(self) -> None:
        begin = f"""BEGIN; {self._settings}; SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
                    SELECT pg_advisory_xact_lock({_LOCK})"""
        if self._unsent is None:
            self.connection.execute(begin)
        else:
            self._unsent.append(begin)

    def _roll_back(self) -> None:
        if self._unsent:
            self._unsent.clear()
        self.connection.rollback()

    def _version(self) -> int:
        exists = self.one("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'version'", SCHEMA)
        if exists:
            return int(self.one(f"SELECT max(number) FROM {SCHEMA}.version"))
        return 0

    def _set_version(self, version: int) -> None:
        if not self.one("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
            self.run(f"CREATE SCHEMA {SCHEMA}")
        self.run("CREATE TABLE IF NOT EXISTS version (number INTEGER NOT NULL)")
        self.run("INSERT INTO version VALUES (?)", version)

    def scrub(self) -> None:
        tables = ("texts", "steps", "turns", "decisions", "labels", "episodes", "outcomes")
        # VACUUM cannot run in a transaction, and so not under a search path.
        self.connection.execute("VACUUM " + ", ".join(f"{SCHEMA}.{table}" for table in tables))


def connect(location: Location, timeout: float = 10) -> Database:
    """`timeout` is for waiting on another writer."""
    database: Database
    if isinstance(location, Path):
        database = SQLite(location, timeout)
    else:
        database = PostgreSQL(location, timeout)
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
