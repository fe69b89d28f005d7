"""What the journal's thread does between writes: watch for drift, promote a profile, and keep to the retention."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from jevharness.deciders.registry import InProcess
from jevharness.monitoring import drift
from jevharness.runtime.background import Background
from jevharness.runtime.failures import Failures
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.installation import Installed
from jevharness.storage.pruning import prune
from jevharness.storage.state import note, set_note

WATCH_SECONDS = 0.25
PRUNE_SECONDS = 3600
DAY = 86_400


class Upkeep:
    def __init__(self, home: Home, installed: Installed, failures: Failures) -> None:
        self._home, self._installed, self._failures = home, installed, failures
        self._watched = self._pruned = float("-inf")
        self._testing: Background[bool] | None = None
        self.unproven = False
        """A step of a profile in shadow was recorded."""

    def __call__(self, database: Database) -> None:
        installed, now = self._installed.last, time.monotonic()
        if installed.model and now > self._watched + WATCH_SECONDS:
            self._watched = now
            if drift.watch(database, installed.model, installed.config.calibration):
                self._failures.warn_once("drift", "drift put a tool or point in shadow. See `jevharness status`.")
        if installed.model and self.unproven and not (self._testing and self._testing.peek() is None):
            from jevharness.monitoring.promotion import due_promotion

            self.unproven = False
            test = due_promotion(self._home, installed, database, installed.model)
            if test and any(isinstance(each.answerer, InProcess) for each in installed.deciders.values()):
                # A language model can take minutes over it, and the journal has to go on writing.
                self._testing = Background(partial(self._finish, test))
                self._testing.peek()
            elif test:
                test()
        # A configuration that cannot be read may have asked to keep more.
        if (
            not installed.broken
            and (days := installed.config.journal.retention_days)
            and now > self._pruned + PRUNE_SECONDS
        ):
            self._pruned = now
            if time.time() > note(database, "pruned") + PRUNE_SECONDS:
                set_note(database, "pruned", time.time())
                prune(database, time.time() - days * DAY)

    def _finish(self, test: Callable[[], None]) -> bool:
        with self._failures.caught("promotion"):
            test()
        return True
