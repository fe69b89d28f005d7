"""Installs a model that no person asked for, and leaves word for `status` if that fails."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from jevharness.errors import HomeError
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.state import json_note, set_json_note

if TYPE_CHECKING:
    from jevharness.model.stored import Model

_FAILURE = "failed to install"


def install_successor(home: Home, model: Model, replacing: int | None = None) -> int | None:
    """For every replica. None if `replacing` is no longer in use."""
    try:
        with home.open_models() as versions:
            return versions.install(model, share=True, replacing=replacing)
    except (OSError, HomeError) as error:
        with home.open_journal() as database:
            if database:
                set_json_note(database, _FAILURE, {"at": time.time(), "error": str(error)})
        raise


def installation_error(database: Database, since: float) -> str | None:
    failure = json_note(database, _FAILURE)
    return failure["error"] if failure and failure["at"] > since else None
