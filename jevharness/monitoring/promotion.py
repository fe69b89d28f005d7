"""Puts the episodes that were recorded since `learn` to use, without training anything.

| A profile that is | Is tested on | And becomes |
|---|---|---|
| New, changed or unproven | Episodes that were left wholly to the LLM | Live, at the threshold that they prove |
| Live | Its control group, with the evidence that it already has | Live at a lower threshold |
| Held back by a suspended tool, new wording or new results | The steps that went to the LLM for that | Live there too |
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.model.grouping import Cohort, sort_by_agent
from jevharness.model.stored import Agent, CalibratedProfile, Match, Model, task_mark
from jevharness.monitoring.installing import install_successor
from jevharness.points.proposing import signature_of
from jevharness.reasons import UNFAMILIAR
from jevharness.storage import Home
from jevharness.storage.database import Database, marks
from jevharness.storage.episodes import each_episode
from jevharness.storage.installation import Installation
from jevharness.storage.state import note, set_note

LOOKS = (20, 40, 80, 160, 320, 640)
"""A profile is tested when it has this many fresh episodes. The looks share the risk between them."""
SHARES = (0.3, 0.25, 0.2, 0.1, 0.1, 0.05)
MAX_EPISODES = 2000
MAX_HELD_BACK = 100
MIN_NEW = 5
MIN_GAIN = 0.005
"""Of LLM calls. Less is not worth a new model."""

_LEFT_TO_LLM = "started >= ? AND untraced = 0 AND (control = 1 OR (unproven = 1 AND live = 0))"
_LIVE = "started >= ? AND untraced = 0 AND live = 1 AND control = 0"
_HELD_BACK = f"SELECT 1 FROM steps WHERE episode = episodes.id AND reason IN ({marks([*UNFAMILIAR])})"

logger = logging.getLogger("jevharness")


@dataclass(frozen=True)
class Fresh:
    left_to_llm: list[Episode]
    latest: list[Episode]
    """Live ones, if many of them were held back."""
    held_back: set[str]


def due_promotion(home: Home, installed: Installation, database: Database, model: Model) -> Callable[[], None] | None:
    """The test that installs a new version of the model if a profile has earned it, if one is due.

    Runs on the journal's thread. The test needs no journal.
    """
    left_to_llm = _left_to_llm(database, model)
    held_back = _held_back(database, model)
    if not left_to_llm and not held_back:
        return None
    latest = [*each_episode(database, MAX_HELD_BACK, _LIVE, model.habits_from)] if held_back else []
    return partial(_promote, home, installed, model, Fresh(left_to_llm, latest, held_back))


def _left_to_llm(database: Database, model: Model) -> list[Episode]:
    """Empty unless enough have come since the last look."""
    count = database.one(f"SELECT count(*) FROM episodes WHERE {_LEFT_TO_LLM}", model.learned_at)
    key = f"looked {model.learned_at}"
    looked = int(note(database, key))
    if count < max(LOOKS[0], looked + min(max(MIN_NEW, looked // 10), 50)):
        return []
    set_note(database, key, count)
    return [*each_episode(database, MAX_EPISODES, _LEFT_TO_LLM, model.learned_at)]


def _held_back(database: Database, model: Model) -> set[str]:
    """The ids of such episodes, if they are a good part of the latest and some have come since the last look."""
    rows = database.all(
        f"SELECT id, started, EXISTS ({_HELD_BACK}) FROM episodes WHERE {_LIVE} ORDER BY started DESC LIMIT ?",
        *(reason.value for reason in UNFAMILIAR),
        model.habits_from,
        MAX_HELD_BACK,
    )
    held = {episode: started for episode, started, is_held in rows if is_held}
    looked = note(database, "looked at held back")
    is_common = 2 * sum(bool(is_held) for *_, is_held in rows[: LOOKS[0]]) >= LOOKS[0]
    # A test takes seconds from the agent's process, so each that proves nothing doubles the wait for the next.
    key = f"waiting for held back {model.habits_from}"
    wait = note(database, key)
    if wait and not is_common:
        set_note(database, key, 0)
    if not is_common or sum(started > looked for started in held.values()) < max(MIN_NEW, wait):
        return set()
    set_note(database, key, min(max(MIN_NEW, 2 * wait), MAX_HELD_BACK // 2))
    set_note(database, "looked at held back", max(held.values()))
    return set(held)


def _promote(home: Home, installed: Installation, model: Model, fresh: Fresh) -> None:
    agents = [agent.model_copy(update={"profiles": list(agent.profiles)}) for agent in model.agents]
    draft = model.model_copy(update={"agents": agents})
    config = installed.config.with_waste_under(model.max_waste)
    proved = [_prove(installed, config, *found) for found in _cohorts(draft, installed, fresh.left_to_llm)]
    widened = [_widen(installed, config, *found, fresh.held_back) for found in _cohorts(draft, installed, fresh.latest)]
    if any(widened):
        draft.widened_at = time.time()
    if any(proved + widened) and (version := install_successor(home, draft, replacing=installed.version)):
        logger.info("New episodes met the bound. Model %d answers more locally.", version)


def _cohorts(model: Model, installed: Installation, episodes: Sequence[Episode]) -> list[tuple[Match, Cohort]]:
    """Episodes that fit a profile are that profile's. The others are sorted afresh."""
    wanted = installed.config.calibration
    groups: dict[tuple[str, str, frozenset[str]], list[Episode]] = {}
    for episode in episodes:
        if match := model.match(episode.conversation, wanted):
            calibrated = "" if match.differences else match.calibrated.id
            groups.setdefault((match.agent.id, calibrated, match.fit.redefined), []).append(episode)
    found = []
    for (agent_id, _, _), members in groups.items():
        agent = next(agent for agent in model.agents if agent.id == agent_id)
        for cohort in _large_cohorts(agent, agent.worth_imitating(members)):
            if match := model.match(cohort.episodes[-1].conversation, wanted):
                found.append((match, cohort))
    return found


def _large_cohorts(agent: Agent, episodes: list[Episode]) -> Iterator[Cohort]:
    for cohorts in sort_by_agent(episodes, agent.decider.reads) if len(episodes) >= LOOKS[0] else ():
        yield from (cohort for cohort in cohorts if len(cohort.episodes) >= LOOKS[0])


def _look(episodes: Sequence[Episode], risk: float) -> tuple[list[Episode], float]:
    """The episodes of the largest look that these fill, and its part of the risk."""
    look = sum(size <= len(episodes) for size in LOOKS) - 1
    return list(episodes[: LOOKS[look]]), risk * SHARES[look]


def _prove(installed: Installation, config: Config, match: Match, cohort: Cohort) -> bool:
    # SciPy is slow to import, and most processes never get here.
    from jevharness.calibration.certify import certify

    agent = match.agent
    current = match.calibrated
    is_same = not match.differences and not match.suspended
    is_same = is_same and current.deciders == signature_of(config.points, installed.deciders)
    usable = [episode for episode in cohort.episodes if not episode.has_local_steps]
    from_logs = current if is_same and not current.recovering else None
    if from_logs:
        usable = [episode for episode in usable if task_mark(episode.task) not in agent.trained_on]
    if len(usable) < LOOKS[0]:
        return False
    episodes, risk = _look(usable, config.calibration.risk)
    if is_same and len(episodes) <= current.fresh_episodes:
        return False
    decider = agent.decider
    tested = Cohort(current.profile if from_logs else cohort.profile, episodes)
    calibrated = certify(
        tested, lambda _: decider, decider.reads, config, installed.deciders, risk, from_logs, slips=agent.slips
    )
    calibrated.fresh_episodes = len(episodes)
    calibrated.recovering = from_logs is None
    is_live = is_same and current.threshold_pair(config.calibration) is not None
    if is_live and not _saves_more(calibrated, current):
        # The look is noted all the same, since the larger control group ends after the last one.
        calibrated = current.model_copy(update={"fresh_episodes": len(episodes)})
        if not current.needs_evidence:
            return False
    elif not calibrated.evidence.threshold_pair:
        return False
    if is_same:
        calibrated.id = current.id
        calibrated.writes = current.writes
        calibrated.outcomes = current.outcomes
    # An earlier version that is live stays, for replicas that still send it.
    others = [other for other in agent.profiles if other.id != calibrated.id and not _is_outdated(other, calibrated)]
    agent.profiles = [calibrated, *others]
    return True


def _is_outdated(old: CalibratedProfile, new: CalibratedProfile) -> bool:
    return old.migrated and old.profile.llm == new.profile.llm


def _saves_more(new: CalibratedProfile, current: CalibratedProfile) -> bool:
    """On the new one's episodes."""
    before = next(
        (point.calls_saved for point in new.evidence.curve if point.threshold_pair == current.evidence.threshold_pair),
        1,
    )
    return new.evidence.threshold_pair is not None and new.evidence.tally.calls_saved > before + MIN_GAIN


def _widen(installed: Installation, config: Config, match: Match, cohort: Cohort, held_back: set[str]) -> bool:
    from jevharness.calibration.certify import certify_widening

    first = next((index for index, episode in enumerate(cohort.episodes) if episode.id in held_back), None)
    since_change = cohort.episodes[first:] if first is not None else []
    if match.differences or not match.calibrated.threshold_pair(config.calibration) or len(since_change) < LOOKS[0]:
        return False
    episodes, risk = _look(since_change, config.calibration.risk)
    habits = certify_widening(episodes, match, config, installed.deciders, risk)
    if habits is None:
        return False
    current = match.calibrated
    wider = current.model_copy(update={"profile": current.profile.widened(cohort.profile), "habits": habits})
    match.agent.profiles = [wider, *(other for other in match.agent.profiles if other.id != current.id)]
    return True
