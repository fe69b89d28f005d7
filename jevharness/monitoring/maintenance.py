"""What the journal's thread does between writes: watch for drift, promote a profile, and keep to the retention."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

from jevharness.deciders.registry import InProcess
from jevharness.errors import JevharnessError
from jevharness.monitoring import drift
from jevharness.monitoring.learner import Learner
from jevharness.runtime.background import Background
from jevharness.runtime.failures import Failures
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.declarations import add_declaration
from jevharness.storage.installation import Installation, Installed
from jevharness.storage.pruning import apply_retention
from jevharness.storage.safeguards import retention_days
from jevharness.storage.state import note, set_note

WATCH_SECONDS = 0.25
PRUNE_SECONDS = 3600


class Maintenance:
    def __init__(self, home: Home, installed: Installed, failures: Failures, learner: Learner | None = None) -> None:
        self._home = home
        self._installed = installed
        self._failures = failures
        self._learner = learner
        self._watched_at = -math.inf
        self._pruned_at = -math.inf
        self._testing: Background[bool] | None = None
        self._newest: float | None = None
        self._declared = ""
        self.unproven = False
        """A step of a profile in shadow was recorded."""

    def __call__(self, database: Database) -> None:
        self._installed.fetch(database)
        installed = self._installed.last
        self._declare(database, installed)
        self._watch_drift(database, installed)
        if self._learner:
            self._learner.notify()
        self._promote(database, installed)
        self._prune(database)

    def _declare(self, database: Database, installed: Installation) -> None:
        config = installed.config
        if self._home.has_overrides and config.tools.read_only and config.hash != self._declared:
            add_declaration(database, config)
            self._declared = config.hash

    def _watch_drift(self, database: Database, installed: Installation) -> None:
        if not installed.model or time.monotonic() < self._watched_at + WATCH_SECONDS:
            return
        self._watched_at = time.monotonic()
        if drift.watch(database, installed.model, installed.config.calibration):
            self._failures.warn_once("drift", "drift put a tool or point in shadow. See `jevharness status`.")

    def _promote(self, database: Database, installed: Installation) -> None:
        is_testing = self._testing and self._testing.peek() is None
        if not installed.model or is_testing:
            return
        newest = database.one("SELECT max(started) FROM episodes")
        if newest == self._newest and not self.unproven:
            return
        from jevharness.monitoring.promotion import due_promotion

        self._newest = newest
        self.unproven = False
        test = due_promotion(self._home, installed, database, installed.model)
        if test is None:
            return
        if any(isinstance(decider.answerer, InProcess) for decider in installed.deciders.values()):
            # A language model can take minutes over it, and a process that is exiting waits for this thread.
            self._testing = Background(partial(self._finish, test))
            self._testing.peek()
        else:
            test()

    def _prune(self, database: Database) -> None:
        if time.monotonic() < self._pruned_at + PRUNE_SECONDS:
            return
        self._pruned_at = time.monotonic()
        try:
            # Read afresh: a process that has had no request since an edit still holds the old settings.
            settings = self._home.config().journal
        except JevharnessError:
            # A configuration that cannot be read may have asked to keep more.
            return
        days = retention_days(database, settings)
        if days < math.inf and time.time() > note(database, "pruned") + PRUNE_SECONDS:
            set_note(database, "pruned", time.time())
            apply_retention(database, days)

    def _finish(self, test: Callable[[], None]) -> bool:
        with self._failures.caught("promotion"):
            test()
        return True
