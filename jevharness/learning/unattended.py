"""One try at learning from the journal with no person there to look at the result."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.importers import Logs
from jevharness.learning.accounts import account_of
from jevharness.learning.suggestions import tools_in
from jevharness.learning.update import Starting, finish_update, prepare_update
from jevharness.model.stored import Model
from jevharness.monitoring.installing import install_successor
from jevharness.monitoring.schedule import (
    MIN_NEW,
    TEACHES,
    Attempts,
    count_teaching,
    count_unserved,
    find_attempts,
    save_attempts,
)
from jevharness.storage import Home
from jevharness.storage.episodes import each_episode
from jevharness.storage.leases import Lease

MAX_EPISODES = 3000
"""The worker shares the agent's memory, and more episodes add little."""


def learn_unattended(home: Home, read_only: list[str], lease: Lease) -> str:
    """Says what came of it."""
    began = time.time()
    config = home.config()
    config = config.with_tools(config.tools.model_copy(update={"read_only": read_only}))
    start = Starting.of(home)
    with home.open_journal() as database:
        if database is None:
            return "The journal is empty."
        before = find_attempts(home, config, database)
        is_stalled = bool(start.alarms) or count_unserved(database, before.last(start.model)) >= MIN_NEW
        available = count_teaching(database, start.since)
        episodes = [*each_episode(database, MAX_EPISODES, f"started >= ? AND {TEACHES}", start.since)]
    reads = config.tools.permitted(tools_in(episodes))
    update = prepare_update(home, config, start, Logs(episodes), reads, is_unattended=True)
    result = f"Tried {len(episodes):,} episodes. {account_of(update.found)}"
    is_fruitful = False
    with home.open_journal() as database:
        if database is None or not lease.renew(database):
            return "Another replica has taken over."
        if update.model:
            _ask_for_evidence(update.agents, config)
            version = install_successor(home, update.model, replacing=start.version)
            if version is None:
                return "Another model was installed meanwhile."
            finish_update(home, start, update)
            result = f"Installed model {version}. {result}"
            latest = episodes[-MIN_NEW:]
            served_before = _served(start.model, latest, config, start.demoted)
            is_fruitful = not is_stalled or _served(update.model, latest, config, start.demoted) > served_before
        fruitless = 0 if is_fruitful else before.fruitless + 1
        save_attempts(home, config, database, Attempts(began, available, fruitless, result))
    return result


def _ask_for_evidence(agents: Model | None, config: Config) -> None:
    """A profile that goes live on few episodes gets the larger control group, while that could prove much more."""
    for agent in agents.agents if agents else ():
        for calibrated in agent.profiles:
            if calibrated.threshold_pair(config.calibration):
                calibrated.recovering = True
                calibrated.fresh_episodes = calibrated.evidence.tally.episodes
                if not calibrated.needs_evidence:
                    calibrated.recovering = False
                    calibrated.fresh_episodes = 0


def _served(model: Model | None, episodes: Sequence[Episode], config: Config, demoted: Collection[str]) -> int:
    """How many of the episodes have a live profile."""
    count = 0
    for episode in episodes if model else ():
        match = model and model.match(episode.conversation, config.calibration)
        if not match or match.differences or match.agent.scope(match.calibrated) in demoted:
            continue
        count += bool(
            match.calibrated.threshold_pair(config.calibration)
            and not match.calibrated.profile.blockers(config.providers)
        )
    return count
