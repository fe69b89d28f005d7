"""The read-only tools that running processes declare in code, so that commands know of them.

They say what to learn and what to report. Only a process's own settings permit it to call a tool.
"""

from __future__ import annotations

import json

from jevharness.config import Config, Tools
from jevharness.storage.database import Database

RECENT_STEPS = 2000


def add_declaration(database: Database, config: Config) -> None:
    database.insert("notes", {"name": f"read_only {config.hash}", "value": json.dumps(config.tools.read_only)})


def declared_tools(database: Database | None, config: Config) -> Tools:
    """The configured ones, or else those of the processes that recorded the latest steps."""
    if config.tools.read_only or database is None:
        return config.tools
    rows = database.all(
        """SELECT value FROM notes WHERE name IN (
               SELECT 'read_only ' || config FROM (SELECT config FROM steps ORDER BY at DESC LIMIT ?) AS latest)""",
        RECENT_STEPS,
    )
    patterns = {pattern for (value,) in rows for pattern in json.loads(value)}
    return config.tools.model_copy(update={"read_only": sorted(patterns)})
