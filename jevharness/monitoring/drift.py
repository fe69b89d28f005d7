"""Notices when live traffic no longer behaves as calibration found, and demotes the tool or point to shadow.

Each signal is a share per episode, with a limit that its mean should stay under. The test bets against that: wealth
is multiplied by 1 + stake x (share - limit), never starts under 1, and raises an alarm at ALARM. While the limit
holds, a false alarm takes at least ALARM episodes on average, however often one looks (an e-detector; Shin, Ramdas
and Rinaldo, 2023).
"""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from jevharness.config import Calibration
from jevharness.conversation import Conversation, Json, digest, is_local_id
from jevharness.deciders import FINISH
from jevharness.monitoring.baseline import add_control_outcome, failure_limit
from jevharness.storage.database import Database
from jevharness.storage.state import note, set_note
from jevharness.storage.steps import StepRecord

if TYPE_CHECKING:
    from jevharness.model.stored import CalibratedProfile, Model, Slips

FAILED_TASKS = "failed tasks"
ALARM = {"waste": 1e3, FAILED_TASKS: 1e3, "wrong answers": 1e4, "tool errors": 1e5, "accept rate": 1e5}
"""The control group is small, and each of its episodes stands for many."""
MARGIN = 0.15
"""Allowed over what calibration measured on a sample."""
MAX_STAKE = 4
MIN_IDLE_SECONDS = 0.25
MAX_IDLE_SECONDS = 1800
PAUSE_KEPT = 0.99
"""With each episode, so that one long pause is forgotten."""
BATCH = 50
WHOLE = ""


class Observation(NamedTuple):
    scope: str
    subject: str
    signal: str
    share: float
    limit: float
    at: float


class Ended(NamedTuple):
    steps: list[Json]
    is_control: bool
    success: bool | None


def facts_of(step: StepRecord, scope: str, conversation: Conversation, cut: bool) -> Json:
    """Names and digests only. `cut` says that fewer tools may be called than were calibrated."""
    proposed = [proposal for proposal in (step.answer or {}).get("proposals", ()) if proposal["ruling"] == "accepted"]
    message = step.reply.message if step.reply else None
    made = [(call.name, call.parsed) for call in message.calls] or [(FINISH, {"text": message.text})] if message else []
    latest = conversation.with_messages(conversation.messages[_last_reply(conversation) :])
    results = [(call, latest.messages[index]) for index, call in latest.answers.items()]
    return {
        "scope": scope,
        "cut": cut,
        "would": [_brief(proposal["name"], proposal["arguments"]) for proposal in proposed],
        "made": [_brief(*call) for call in made],
        "results": [[call.name, result.failed] for call, result in results if is_local_id(call.id)],
    }


def _last_reply(conversation: Conversation) -> int:
    messages = conversation.messages
    return next((index for index in reversed(range(len(messages))) if messages[index].role == "assistant"), 0)


def _brief(name: str, arguments: Json) -> list[str]:
    return [name, digest(json.dumps(arguments, sort_keys=True))[:10]]


def watch(database: Database, model: Model, wanted: Calibration) -> bool:
    """Look at the episodes that have ended, and the labels that have come, since anyone last did. True on an alarm."""
    alarmed = False
    while True:
        with database.transaction():
            episodes = _ended(database)
            found = [observation for episode in episodes for observation in _observe(episode, model, wanted)]
            found += _observe_outcomes(database, episodes, model)
            labelled = [*_observe_labels(database, model)]
            alarmed |= _bet(database, [*found, *labelled])
        if len(episodes) < BATCH:
            return alarmed


def _ended(database: Database) -> list[Ended]:
    """Nothing says when an episode ends, so wait for twice the longest recent pause within one."""
    pause = note(database, "pause")
    if not _idle_episodes(database, pause):
        return []
    pause = max(pause, _longest_pause(database))
    ended = []
    for episode, control, success in _idle_episodes(database, pause):
        database.run("UPDATE episodes SET watched = 1 WHERE id = ?", episode)
        steps = database.named("SELECT at, local, facts FROM steps WHERE episode = ? ORDER BY at", episode)
        facts = [step | json.loads(step["facts"]) for step in steps if step["facts"]]
        ended.append(Ended(facts, bool(control), None if success is None else bool(success)))
    set_note(database, "pause", min(pause, MAX_IDLE_SECONDS) * PAUSE_KEPT ** len(ended))
    return ended


def _idle_episodes(database: Database, pause: float) -> list[Any]:
    return database.all(
        """SELECT id, control, success FROM episodes LEFT JOIN outcomes ON outcomes.name = episodes.name
           WHERE live = 1 AND watched = 0 AND updated < ? ORDER BY updated LIMIT ?""",
        time.time() - min(MAX_IDLE_SECONDS, max(MIN_IDLE_SECONDS, 2 * pause)),
        BATCH,
    )


def _longest_pause(database: Database) -> float:
    """Between two steps, or waiting for the LLM. Episodes that were taken for ended too soon count too."""
    rows = []
    # A busy agent's latest episodes are too young to show how long its users take.
    for age in (0, MAX_IDLE_SECONDS):
        rows += database.all(
            """SELECT episode, at, coalesce(llm_ms, 0) FROM steps WHERE episode IN (
                   SELECT id FROM episodes WHERE started < ? ORDER BY started DESC LIMIT ?) ORDER BY episode, at""",
            time.time() - age,
            BATCH,
        )
    waits = [milliseconds / 1000 for *_, milliseconds in rows]
    waits += [later[1] - earlier[1] for earlier, later in pairwise(rows) if earlier[0] == later[0]]
    return float(max(waits, default=0))


def _observe(episode: Ended, model: Model, wanted: Calibration) -> Iterator[Observation]:
    steps = episode.steps
    scopes = {agent.scope(calibrated): (agent, calibrated) for agent in model.agents for calibrated in agent.profiles}
    if not steps or (scope := steps[-1]["scope"]) not in scopes:
        return
    (agent, calibrated) = scopes[scope]
    at = steps[0]["at"]
    if episode.is_control:
        for tool, wasted in _waste(steps, agent.decider.reads).items():
            # A lookup that a failed episode left out may be the right one.
            if episode.success is False and tool in agent.decider.reads:
                continue
            slips = agent.slips if episode.success is None else None
            yield Observation(scope, tool, "waste", fmean(wasted), _waste_limit(calibrated, tool, wanted, slips), at)
        return
    failures = defaultdict(list)
    for tool, failed in (result for step in steps for result in step["results"]):
        failures[tool].append(failed)
    for tool, failed in failures.items():
        usual = calibrated.habits.error_rates.get(tool, 0)
        yield Observation(scope, tool, "tool errors", fmean(failed), min(0.95, usual + MARGIN), at)
    # A decider that is seldom sure any more is seeing states unlike those that it was calibrated on.
    if (usual := calibrated.evidence.tally.accept_rate) >= 0.1 and len(steps) > 1 and not steps[-1]["cut"]:
        offered = fmean(bool(step["would"]) for step in steps)
        yield Observation(scope, WHOLE, "accept rate", 1 - min(1, offered / usual), 0.7, at)


def _observe_outcomes(database: Database, episodes: Sequence[Ended], model: Model) -> Iterator[Observation]:
    """An episode with no outcome counts as not failed, since many agents record only their failures."""
    profiles = {agent.scope(calibrated): calibrated for agent in model.agents for calibrated in agent.profiles}
    for steps, is_control, success in episodes:
        if not steps or (scope := steps[-1]["scope"]) not in profiles:
            continue
        if is_control:
            if success is not None:
                add_control_outcome(database, scope, success)
        elif (limit := failure_limit(database, scope, profiles[scope].outcomes)) and limit < 1 - MARGIN:
            yield Observation(scope, WHOLE, FAILED_TASKS, success is False, limit, steps[0]["at"])


def _waste(steps: Sequence[Json], reads: Collection[str]) -> dict[str, list[bool]]:
    """For each tool, whether each call that would have been local was one that the LLM did not go on to make."""
    found: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for index, step in enumerate(steps):
        ahead = [*step["made"]]
        for later in steps[index:]:
            if any(name not in reads and name != FINISH for name, _ in later["made"]):
                break
            ahead += later["made"]
        for name, key in step["would"]:
            found[name].setdefault(key, [name, key] not in (ahead if name in reads else step["made"]))
    return {name: list(calls.values()) for name, calls in found.items()}


def _waste_limit(calibrated: CalibratedProfile, tool: str, wanted: Calibration, slips: Slips | None) -> float:
    """`slips` are given for an episode that may have failed."""
    if tool in calibrated.writes:
        return wanted.max_write_error
    limits = [wanted.max_waste]
    if measured := calibrated.evidence.tally.tools.get(tool):
        limits.append(measured.wasted / max(measured.local_calls, 1) + MARGIN)
    if slips and tool in slips.waste:
        limits.append(slips.waste[tool] + MARGIN)
    return min(0.95, max(limits))


def _observe_labels(database: Database, model: Model) -> Iterator[Observation]:
    limits = {point.id: point.evidence.max_error for point in model.points.values() if point.evidence.rule == "bound"}
    for row in database.named(
        """SELECT id, model, mode, reason, probabilities, option, labels.at FROM labels JOIN decisions ON id = decision
           WHERE watched = 0 AND kind = 'right' ORDER BY labels.at LIMIT 5000"""
    ):
        database.run("UPDATE labels SET watched = 1 WHERE decision = ?", row["id"])
        if row["model"] in limits and (row["mode"], row["reason"]) == ("cascade", "accepted"):
            wrong = next(iter(json.loads(row["probabilities"]))) != json.loads(row["option"])
            yield Observation(row["model"], WHOLE, "wrong answers", wrong, limits[row["model"]], row["at"])


def _bet(database: Database, observations: Sequence[Observation]) -> bool:
    watches: dict[tuple[str, ...], Json] = {}
    alarmed = False
    for seen in observations:
        key = seen.scope, seen.subject, seen.signal
        if key not in watches:
            stored = database.named("SELECT * FROM watches WHERE scope = ? AND subject = ? AND signal = ?", *key)
            watches[key] = (
                stored[0]
                if stored
                else dict(zip(("scope", "subject", "signal"), key, strict=True), wealth=1, alarm=None)
            )
        state = watches[key]
        if state["alarm"] is None:
            if state["wealth"] <= 1:
                state |= {"wealth": 1, "since": seen.at, "seen": 0, "total": 0}
            state["wealth"] *= 1 + _stake(seen) * (seen.share - seen.limit)
            state |= {"seen": state["seen"] + 1, "total": state["total"] + float(seen.share), "expected": seen.limit}
            if state["wealth"] >= ALARM[seen.signal]:
                state["alarm"] = time.time()
                alarmed = True
    for state in watches.values():
        database.insert("watches", state, replacing="scope, subject, signal")
    return alarmed


def _stake(seen: Observation) -> float:
    """Other signals break at once. Tasks fail only somewhat more often, so that bet is Kelly's on a rise by MARGIN."""
    if seen.signal == FAILED_TASKS:
        return min(MAX_STAKE, MARGIN / (seen.limit * (1 - seen.limit)))
    return min(MAX_STAKE, 0.7 / seen.limit)


def alarms(database: Database, model: Model | None) -> list[Json]:
    """Those that concern this model, oldest first."""
    if model is None:
        return []
    names = {
        agent.scope(calibrated): f"the lookups of {calibrated.profile.llm or 'the agent'}"
        for agent in model.agents
        for calibrated in agent.profiles
    }
    names |= {point.id: f"the point {name}" for name, point in model.points.items()}
    found = []
    for row in database.named("SELECT * FROM watches WHERE alarm IS NOT NULL ORDER BY alarm"):
        if row["scope"] in names:
            share = row["total"] / row["seen"]
            expected = row["expected"]
            evidence = f"{share:.0%} over the last {row['seen']}, against a limit of {expected:.0%}"
            if row["signal"] == "accept rate":
                evidence = f"{1 - share:.0%} of the calibrated one over the last {row['seen']} episodes"
            what = {"what": row["subject"] or names[row["scope"]], "signal": row["signal"], "evidence": evidence}
            found.append(what | {"scope": row["scope"], "at": row["alarm"], "since": row["since"]})
    return found
