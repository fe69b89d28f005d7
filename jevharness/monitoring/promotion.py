"""Takes a profile out of shadow once the episodes recorded since `learn` meet the bound."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from functools import partial

from jevharness.conversation import Episode
from jevharness.model.grouping import Cohort, sort_by_agent
from jevharness.model.stored import Agent, Model, Standing
from jevharness.points.proposing import signature_of
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.episodes import each_episode
from jevharness.storage.installation import Installation
from jevharness.storage.state import note, set_note

LOOKS = (20, 40, 80, 160, 320, 640)
"""A profile is tested when it has this many fresh episodes. The looks share the risk between them."""
SHARES = (0.3, 0.25, 0.2, 0.1, 0.1, 0.05)
MAX_EPISODES = 2000
_FRESH = "unproven = 1 AND started >= ?"

logger = logging.getLogger("jevharness")


def due_promotion(home: Home, installed: Installation, database: Database, model: Model) -> Callable[[], None] | None:
    """The test that installs a new version of the model if a profile has earned it, if one is due.

    Runs on the journal's thread. The test needs no journal.
    """
    count, key = (
        database.one(f"SELECT count(*) FROM episodes WHERE {_FRESH}", model.learned_at),
        f"looked {model.learned_at}",
    )
    looked = int(note(database, key))
    if count < max(LOOKS[0], looked + max(5, looked // 5)):
        return None
    set_note(database, key, count)
    agents = [agent.model_copy(update={"standings": list(agent.standings)}) for agent in model.agents]
    draft = model.model_copy(update={"agents": agents})
    return partial(_test, home, installed, draft, [*_waiting(draft, installed, database)])


def _test(home: Home, installed: Installation, draft: Model, waiting: list[tuple[Agent, Cohort]]) -> None:
    from jevharness.calibration.certify import certify  # SciPy is slow to import, and most processes never get here.

    config, promoted = installed.config, False
    for agent, (profile, episodes) in waiting:
        look = sum(size <= len(episodes) for size in LOOKS) - 1
        risk = config.calibration.risk * SHARES[look]
        cohort, decider = Cohort(profile, episodes[: LOOKS[look]]), agent.decider
        standing = certify(cohort, lambda _, decider=decider: decider, decider.reads, config, installed.deciders, risk)  # type: ignore[misc]
        if standing.evidence.rung:
            agent.standings = [standing, *(other for other in agent.standings if not _is_replaced(other, episodes))]
            promoted = True
    if promoted and home.models.current() == installed.version:
        version = home.models.install(draft)
        logger.info("A profile met the bound in shadow and is now live, as model %d.", version)


def _is_replaced(standing: Standing, episodes: list[Episode]) -> bool:
    """One that is live stays, for replicas that still send the earlier prompt."""
    if standing.evidence.rung:
        return False
    return standing.migrated or not standing.profile.differences(episodes[-1].conversation)


def _waiting(model: Model, installed: Installation, database: Database) -> Iterator[tuple[Agent, Cohort]]:
    config, signature = installed.config, signature_of(installed.config.points, installed.deciders)
    fresh = []
    for episode in each_episode(database, MAX_EPISODES, _FRESH, model.learned_at):
        match = model.match(episode.conversation, config.calibration)
        proven = match and not match.differences and match.standing.rung(config.calibration)
        if match and not episode.has_local_steps and not (proven and match.standing.deciders == signature):
            fresh.append(episode)
    for cohorts in sort_by_agent(fresh, {tool for agent in model.agents for tool in agent.decider.reads}):
        for profile, episodes in cohorts:
            match = model.match(episodes[0].conversation, config.calibration)
            if match and len(episodes) >= LOOKS[0]:
                yield match.agent, Cohort(profile, episodes)
