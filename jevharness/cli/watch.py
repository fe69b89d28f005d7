"""`jevharness learn --watch`."""

from __future__ import annotations

import logging
import sys
import time
from pathlib import Path

from jevharness.cli.terminal import say
from jevharness.monitoring.learner import Learner
from jevharness.monitoring.maintenance import Maintenance
from jevharness.runtime.failures import Failures
from jevharness.storage import Home
from jevharness.storage.declarations import declared_tools
from jevharness.storage.installation import Installed


def watch(home_path: Path) -> None:
    """Does all that an agent's process does between requests, and learns. Ends only when it is interrupted."""
    home = Home(home_path)
    failures = Failures()
    installed = Installed(home, failures)
    installed.open()
    maintenance = Maintenance(home, installed, failures)
    learner = Learner(home, installed, failures)
    logger = logging.getLogger("jevharness")
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.setLevel(logging.INFO)
    say(f"Watching the journal of {home.path}. Stop with Ctrl-C.")
    while True:
        with failures.caught("learning"):
            _look(home, installed, maintenance, learner)
        time.sleep(learner.pause)


def _look(home: Home, installed: Installed, maintenance: Maintenance, learner: Learner) -> None:
    with home.open_journal() as database:
        if database is None:
            return
        installed.fetch(database)
        config = installed.now().config
        maintenance(database)
        tools = declared_tools(database, config)
    learner.learn_if_due(tools)
