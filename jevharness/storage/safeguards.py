"""Redaction and retention, which hold for every process that shares a journal, whatever home that process has."""

from __future__ import annotations

import math
from functools import partial

from jevharness.config import JournalSettings
from jevharness.errors import ConfigError, JevharnessError
from jevharness.storage import Home
from jevharness.storage.database import Database, Location
from jevharness.storage.redaction import Redact, load_redact
from jevharness.storage.state import note, set_note

_REDACTED = "redacted"
_RETENTION = "retention_days"


class Safeguards:
    """Follows the configuration, so that a new `journal.redact` applies to the next entry."""

    def __init__(self, home: Home, redact: Redact | None) -> None:
        self._home = home
        self._given = redact
        self._configured: Redact | None = None
        self._is_waived = False
        self._declared = JournalSettings()
        self._stamp: tuple[object, ...] = ()
        self.location: Location | None = None
        """None until the configuration has been read once."""
        self.error: JevharnessError | None = None

    def refresh(self) -> None:
        stamp = self._home.config_stamp()
        if stamp == self._stamp:
            return
        try:
            self._load()
            self.error = None
        except JevharnessError as error:
            self.error = error
        self._stamp = stamp

    def _load(self) -> None:
        config = self._home.config()
        self.location = self.location or self._home.journal(config)
        self._declared = self._home.journal_settings()
        # A file that is deleted, or empty while an editor saves it, does not switch redaction off.
        if "redact" in config.journal.model_fields_set:
            self._configured = load_redact(config.journal.redact)
            self._is_waived = self._configured is None

    @property
    def redact(self) -> Redact | None:
        if self._configured and self._given and self._configured != self._given:
            return partial(_in_turn, self._given, self._configured)
        return self._given or self._configured

    def refusal(self, database: Database) -> JevharnessError | None:
        """Has the journal remember what the home's YAML says. Gives the reason why this process may not write."""
        if self.error:
            # The part that cannot be read may ask for redaction.
            return self.error
        remembered = remember(database, self._declared)
        if self.redact or self._is_waived or not remembered.get(_REDACTED):
            return None
        return ConfigError('This journal is redacted. Set journal.redact to the function, or to "" for none.')


def _in_turn(first: Redact, second: Redact, text: str) -> str:
    return second(first(text))


def remember(database: Database, declared: JournalSettings) -> dict[str, float]:
    """Gives all that the journal then remembers."""
    rows = database.all("SELECT name, value FROM notes WHERE name IN (?, ?)", _REDACTED, _RETENTION)
    stored = {name: float(value) for name, value in rows}
    values: dict[str, float] = {}
    if "redact" in declared.model_fields_set:
        values[_REDACTED] = int(bool(declared.redact))
    if "retention_days" in declared.model_fields_set:
        values[_RETENTION] = declared.retention_days or math.inf
    for name, value in values.items():
        if stored.get(name, 0) != value:
            set_note(database, name, value)
    return stored | values


def retention_days(database: Database, settings: JournalSettings) -> float:
    """Infinite for no limit. The default never deletes what a home's YAML has asked this journal to keep."""
    if "retention_days" in settings.model_fields_set:
        return settings.retention_days or math.inf
    return max(settings.retention_days, note(database, _RETENTION))
