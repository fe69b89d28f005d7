"""When learning by itself is worth another try. It goes by counts, so asking is cheap."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

from jevharness.config import Config
from jevharness.conversation import digest
from jevharness.monitoring import drift
from jevharness.reasons import UNFAMILIAR
from jevharness.storage import Home
from jevharness.storage.database import Database, PostgreSQL
from jevharness.storage.installation import Installation
from jevharness.storage.state import json_note, set_json_note

if TYPE_CHECKING:
    from jevharness.model.stored import Model

MIN_NEW = 25
"""A little past promotion's first look, which needs no training."""
MIN_AFTER_ALARM = 15
MIN_NEW_LABELS = 50
GROWTH = 0.5
"""Less new evidence than this share of the old hardly moves a bound."""
RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 3600

_STEP = "SELECT 1 FROM steps WHERE episode = episodes.id AND"
TEACHES = f"assisted = 0 AND untraced = 0 AND NOT EXISTS ({_STEP} local = 1)"
"""The episodes that are the LLM's own, and whose beginning is known."""
_UNFAMILIAR = ", ".join(f"'{reason.value}'" for reason in UNFAMILIAR)
_UNSERVED = f"(live = 0 OR (control = 0 AND EXISTS ({_STEP} reason IN ({_UNFAMILIAR}))))"


class Attempts(NamedTuple):
    """What came of the tries so far. Replicas share it."""

    at: float = 0
    """When the last one that ended began."""
    episodes: int = 0
    """How many it had to learn from."""
    fruitless: int = 0
    """In a row, those that installed nothing, or left as many episodes unserved as before."""
    result: str = ""
    failures: int = 0
    """In a row."""
    failed_at: float = 0

    def last(self, model: Model | None) -> float:
        """When anyone last learned, by hand or not."""
        return max(self.at, model.learned_at if model else 0)


def _name(home: Home, config: Config, database: Database) -> str:
    """Other read-only tools, or another deployed model, start afresh."""
    base = home.models.fingerprint() if isinstance(database, PostgreSQL) else ""
    return f"learning {digest(base, *sorted(config.tools.read_only))}"


def find_attempts(home: Home, config: Config, database: Database) -> Attempts:
    return Attempts(**json_note(database, _name(home, config, database)))


def save_attempts(home: Home, config: Config, database: Database, attempts: Attempts) -> None:
    set_json_note(database, _name(home, config, database), attempts._asdict())


def is_resting(attempts: Attempts) -> bool:
    """After a failure, for four times as long as after the one before."""
    pause = min(MAX_RETRY_SECONDS, RETRY_SECONDS * 4 ** min(attempts.failures - 1, 10))
    return bool(attempts.failures) and time.time() < attempts.failed_at + pause


def is_due(database: Database, installed: Installation, attempts: Attempts) -> bool:
    model = installed.model
    last = attempts.last(model)
    alarms = drift.alarms(database, model)
    new_alarms = [alarm["since"] for alarm in alarms if alarm["at"] > last]
    if new_alarms and count_teaching(database, min(new_alarms)) >= MIN_AFTER_ALARM:
        return True
    if _has_new_labels(database, last, is_alarmed=bool(alarms)):
        return True
    new = count_teaching(database, last)
    if new < MIN_NEW:
        return False
    unserved = new if alarms else count_unserved(database, last)
    if unserved >= MIN_NEW * 2**attempts.fruitless:
        return True
    trained_on = sum(len(agent.trained_on) for agent in model.agents) if model else 0
    # Evidence that has grown by half, or doubled if the last try came to nothing.
    growth = 1 if attempts.fruitless else GROWTH
    return new >= growth * max(trained_on, attempts.episodes)


def count_teaching(database: Database, since: float, condition: str = "1 = 1") -> int:
    query = f"""SELECT count(*) FROM episodes
                WHERE started >= ? AND {TEACHES} AND EXISTS ({_STEP} calls > 0) AND {condition}"""
    return int(database.one(query, since))


def count_unserved(database: Database, since: float) -> int:
    return count_teaching(database, since, _UNSERVED)


def _has_new_labels(database: Database, since: float, is_alarmed: bool) -> bool:
    new = database.one("SELECT count(*) FROM labels WHERE at >= ?", since)
    if new < MIN_NEW_LABELS:
        return False
    return is_alarmed or bool(new >= GROWTH * database.one("SELECT count(*) FROM labels WHERE at < ?", since))
