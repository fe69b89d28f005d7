"""Whether an agent that should be saving calls has stopped, why, and what would mend it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.formats.caveats import blocker_named
from jevharness.monitoring.installing import installation_error
from jevharness.reasons import MEANINGS, UNFAMILIAR, Reason
from jevharness.storage.database import Database
from jevharness.storage.episodes import each_episode
from jevharness.storage.state import find_restrictions

if TYPE_CHECKING:
    from jevharness.model.stored import Agent, Match, Model

MAX_EPISODES = 200
MIN_CERTAIN = 3
"""Episodes in a row, for a cause that rules local steps out."""
MIN_UNCERTAIN = 5
FALSE_ALARM = 0.001
"""The chance that a healthy agent's latest episodes all lack a local step."""
PATIENCE = 50
"""Episodes after which promotion has had two looks."""

LEARN = "run `jevharness learn`"
_BLOCKED = (Reason.REQUEST_FORBIDS, Reason.UNKNOWN_FIELD, Reason.PROVIDER_RULE)
_CURES = {
    Reason.PROVIDER_REFUSED: f"That lapses after an hour, or {LEARN}.",
    Reason.REDACTED_CHAIN: "Send whole histories in place of previous_response_id.",
    Reason.NO_MODEL: "The agent's process cannot load it. See that process's log, and check that it has this home.",
    Reason.DEMOTED: f"Once fresh episodes are recorded, {LEARN}.",
    Reason.FAILURE: "See the agent's log for the error.",
    Reason.UNCHECKED_KEY: "Check the key that the agent sends to the proxy.",
    Reason.LONG_CHAIN: "Give the replicas one PostgreSQL journal.",
}
"""In the order in which they are blamed."""
_PROVABLE = (Reason.UNPROVEN, *UNFAMILIAR)
_ORDINARY = (Reason.CONTROL, Reason.SHADOW, Reason.OFF)


class Stoppage(NamedTuple):
    reason: str
    episodes: int
    cause: str
    cure: str


class _Seen(NamedTuple):
    episode: Episode
    match: Match | None
    reason: Reason
    """The one most to blame. ACCEPTED if the episode had a local step."""
    detail: str = ""


def find_stoppages(database: Database, model: Model, version: int, config: Config) -> list[Stoppage]:
    """One for each agent whose latest episodes had no local step."""
    is_proven = any(_is_proven(agent, config) for agent in model.agents)
    if not is_proven and not database.one("SELECT 1 FROM steps WHERE local = 1 LIMIT 1"):
        return []
    # Episodes under another model say nothing about one that is live.
    seen = _latest(database, model, config, version if is_proven else None)
    by_agent = defaultdict(list)
    for item in seen:
        if item.match and (not is_proven or _is_proven(item.match.agent, config)):
            by_agent[item.match.agent.id].append(item)
    runs = [*map(_since_last_saving, by_agent.values()), _with_unknown_tools(seen)]
    refusing = find_restrictions(database).refusing
    error = installation_error(database, model.habits_from)
    found = []
    for run in filter(None, runs):
        # The cause that holds now, and not one that was mended.
        ((reason, detail), _), *_ = Counter((item.reason, item.detail) for item in run[:MIN_UNCERTAIN]).most_common()
        latest = next(item for item in run if item.reason is reason)
        has_lapsed = reason is Reason.PROVIDER_REFUSED and not refusing
        if len(run) >= _enough(latest) and not has_lapsed:
            cure = _cure(latest, detail, len(run), error)
            found.append(Stoppage(reason.value, len(run), _cause(latest, detail), cure))
    return found


def _is_proven(agent: Agent, config: Config) -> bool:
    return any(calibrated.threshold_pair(config.calibration) for calibrated in agent.profiles)


def _latest(database: Database, model: Model, config: Config, version: int | None) -> list[_Seen]:
    """Newest first, without those that were left to the LLM on purpose or called no tool."""
    where = "control = 0 AND EXISTS (SELECT 1 FROM steps WHERE episode = episodes.id AND calls > 0"
    if version is not None:
        where += f" AND (model = {version} OR (model IS NULL AND at > {model.learned_at}))"
    seen = []
    for episode in each_episode(database, MAX_EPISODES, f"{where})"):
        steps = database.all("SELECT reason, changed, blocked_by FROM steps WHERE episode = ?", episode.id)
        reason, detail = _blame(steps)
        if reason not in _ORDINARY:
            seen.append(_Seen(episode, model.match(episode.conversation, config.calibration), reason, detail))
    return seen[::-1]


def _blame(steps: Sequence[tuple[str, str | None, str | None]]) -> tuple[Reason, str]:
    reasons = Counter(Reason(reason) for reason, _, _ in steps if reason in MEANINGS)
    for reason in (Reason.ACCEPTED, Reason.SHADOW):
        if reason in reasons:
            return reason, ""
    blockers = [name for reason, _, name in steps if name and reason in _BLOCKED]
    if 2 * len(blockers) > len(steps):
        return blocker_named(blockers[0]).reason, blockers[0]
    if reason_found := next((reason for reason in _CURES if reason in reasons), None):
        return reason_found, ""
    if changed := next((changed for _, changed, _ in steps if changed), None):
        return Reason.UNPROVEN, changed
    if reason_found := next((reason for reason in _PROVABLE if reason in reasons), None):
        return reason_found, ""
    if blockers:
        return blocker_named(blockers[0]).reason, blockers[0]
    return max(reasons, key=reasons.__getitem__, default=Reason.OFF), ""


def _since_last_saving(seen: list[_Seen]) -> list[_Seen]:
    end = next((index for index, item in enumerate(seen) if item.reason is Reason.ACCEPTED), len(seen))
    return seen[:end]


def _with_unknown_tools(seen: list[_Seen]) -> list[_Seen]:
    """Those that have taken a known agent's place. An agent that ran beside it all along is another one."""
    end = next((index for index, item in enumerate(seen) if item.match), len(seen))
    beside = {item.episode.conversation.tools.digest for item in seen[end:]}
    run = _since_last_saving(seen[:end])
    return [item for item in run if item.episode.conversation.tools.digest not in beside]


def _enough(latest: _Seen) -> int:
    if latest.match is None:
        return MIN_UNCERTAIN
    if latest.detail or latest.reason in (*_CURES, Reason.UNPROVEN, Reason.SUSPENDED):
        return MIN_CERTAIN
    tally = latest.match.calibrated.evidence.tally
    idle = 1 - sum(calls > 0 for calls, _ in tally.clusters) / (tally.tasks + 1)
    if not 0 < idle < 1:
        return MAX_EPISODES
    return max(MIN_UNCERTAIN, math.ceil(math.log(FALSE_ALARM) / math.log(idle)))


def _cause(latest: _Seen, detail: str) -> str:
    if latest.reason is Reason.UNPROVEN and detail:
        return f"the {detail} changed since `learn`"
    if detail:
        return f"{detail} is in the way"
    if latest.reason is Reason.NO_MODEL:
        return "they were served without the model"
    if latest.reason is Reason.SUSPENDED and latest.match and latest.match.suspended:
        return f"a changed tool or a new sentence has suspended {', '.join(sorted(latest.match.suspended))}"
    return MEANINGS[latest.reason]


def _cure(latest: _Seen, detail: str, episodes: int, error: str | None) -> str:
    reason = latest.reason
    if reason in _BLOCKED:
        return blocker_named(detail).cure if detail else "Let the LLM choose its tools: see tool_choice."
    if reason in _CURES:
        return _CURES[reason]
    if error:
        return f"A new model could not be installed ({error}). Mend that, then {LEARN}."
    if reason is Reason.NOT_READ_ONLY:
        return f"Declare the tools that change nothing: {LEARN} with --read-only."
    if reason is Reason.VETOED:
        return "See your before_decision and after_decision hooks."
    offered = latest.episode.conversation.tools
    is_known = latest.match is not None and any(tool in offered for tool in latest.match.agent.decider.tools)
    if reason not in _PROVABLE or not is_known:
        return f"The model does not fit these episodes, so {LEARN}."
    if episodes >= PATIENCE:
        return f"They have not brought it back, so {LEARN}."
    return f"It goes live by itself if 20 to 40 such episodes meet the bound, or {LEARN}."
