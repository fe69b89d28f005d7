"""The right to do one job, held by one process at a time among all that share a journal.

It is a row and not a lock, since a pooler lends connections on. It lapses unless renewed, since holders get killed.
"""

from __future__ import annotations

from typing import NamedTuple

from jevharness.storage.database import Database

LEASE_SECONDS = 30


class Lease(NamedTuple):
    name: str
    holder: str

    def acquire(self, database: Database) -> bool:
        now = database.clock()
        database.run(
            """INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (name)
               DO UPDATE SET holder = excluded.holder, expires = excluded.expires WHERE leases.expires < ?""",
            *self,
            now + LEASE_SECONDS,
            now,
        )
        return self.renew(database)

    def renew(self, database: Database) -> bool:
        """False if another has taken it."""
        query = "UPDATE leases SET expires = ? WHERE name = ? AND holder = ?"
        return bool(database.run(query, database.clock() + LEASE_SECONDS, *self).rowcount)

    def release(self, database: Database) -> None:
        database.run("DELETE FROM leases WHERE name = ? AND holder = ?", *self)
