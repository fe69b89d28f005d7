"""Episodes step by step, with what was decided and why."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from jevharness.config import Config
from jevharness.conversation import Episode, Json
from jevharness.model.stored import Model
from jevharness.pipeline.delegation import describe
from jevharness.policy.rules import Policy, Thresholds, obstacle, rule
from jevharness.reasons import MEANINGS, Reason
from jevharness.storage.database import Database
from jevharness.storage.episodes import each_episode
from jevharness.storage.installation import SHADOW_THRESHOLDS
from jevharness.storage.texts import load_digests

MAX_TEXT = 600
MAX_MESSAGES = 200
MAX_OPTIONS = 5


def recorded(database: Database, most: int, where: str = "1 = 1", *values: object) -> list[Json]:
    stories = []
    for episode in each_episode(database, most, where, *values):
        ((head, control, started),) = database.all(
            "SELECT head, control, started FROM episodes WHERE id = ?", episode.id
        )
        position = {digest: index for index, digest in enumerate(load_digests(database, head))}
        histories = [*position]
        steps = {}
        for row in database.named("SELECT * FROM steps WHERE episode = ? ORDER BY at", episode.id):
            step = _step(row["reason"], json.loads(row["answer"] or "null"), bool(row["local"]))
            for key in ("decide_ms", "llm_ms", "error", "llm"):
                step[key] = row[key]
            steps[position.get(row["request"], -1) + 1] = step
            if row["sent_request"]:
                histories.append(row["sent_request"])
        story = _story(episode, steps) | {"control": bool(control), "started": started}
        stories.append(story | {"decisions": decisions(database, episode.task_id, histories)})
    return stories


def decisions(database: Database, name: str, histories: Sequence[str] = ()) -> list[Json]:
    query = "SELECT id, at, point, mode, reason, probabilities FROM decisions WHERE {} = ?"
    rows = []
    if name:
        rows += database.named(query.format("name"), name)
    for history in histories:
        rows += database.named(query.format("history"), history)
    distinct = {row["id"]: row for row in rows}
    for row in distinct.values():
        likeliest = list(json.loads(row["probabilities"]).items())[:MAX_OPTIONS]
        row["probabilities"] = dict(likeliest)
        row["why"] = MEANINGS[Reason(row["reason"])]
    return sorted(distinct.values(), key=lambda row: row["at"])


def imagined(episodes: Sequence[Episode], model: Model, config: Config) -> list[Json]:
    """What the model would do at each logged step."""
    stories = []
    for episode in episodes:
        whole = episode.conversation
        if not (match := model.match(whole, config.calibration)):
            continue
        thresholds = Thresholds(match.calibrated.threshold_pair(config.calibration) or SHADOW_THRESHOLDS)
        policy = Policy(
            frozenset(match.agent.decider.reads), thresholds, config.limits.local_steps, match.calibrated.habits
        )
        steps = {}
        for index in episode.steps[:MAX_MESSAGES]:
            state = whole.with_messages(whole.messages[:index])
            if reason := obstacle(state, policy):
                steps[index] = _step(reason, None, False)
            else:
                policy_result = rule(state, match.agent.decider.propose(state), policy)
                steps[index] = _step(policy_result.reason, describe(policy_result), bool(policy_result.accepted))
        stories.append(_story(episode, steps))
    return stories


def _step(reason: str, answer: Json | None, local: bool) -> Json:
    proposals = []
    for proposal in (answer or {}).get("proposals", ()):
        sources = {name: _origin(source) for name, source in proposal["sources"].items()}
        proposals.append(proposal | {"why": MEANINGS[Reason(proposal["ruling"])], "sources": sources})
    return {"local": local, "reason": str(reason), "why": MEANINGS[Reason(reason)], "proposals": proposals}


def _origin(source: str) -> str:
    speaker, bar, _ = source.partition("|")
    tool, colon, path = speaker.partition(":")
    if colon and path and not bar:
        return f"the result of {tool}, at {path.lstrip('.')}"
    if colon:
        return f"the result of {tool}"
    return {"user": "the user's words", "system": "the system prompt", "constant": "a constant"}.get(speaker, speaker)


def _story(episode: Episode, steps: Mapping[int, Json]) -> Json:
    messages: list[Json] = []
    for index, message in enumerate(episode.conversation.messages):
        text = message.text[:MAX_TEXT]
        if len(message.text) > MAX_TEXT:
            text += "…"
        calls = [f"{call.name}({call.arguments[:MAX_TEXT]})" for call in message.calls]
        messages.append({"role": message.role, "text": text, "calls": calls, "step": steps.get(index)})
    # A request that failed, or whose stream was cut, has a step and no reply.
    if last := steps.get(len(messages)):
        messages.append({"role": "assistant", "text": "", "calls": [], "step": last})
    return {
        "id": episode.id,
        "name": episode.task_id,
        "agent": episode.conversation.agent,
        "llm": episode.conversation.llm,
        "success": episode.success,
        "opening": next((message["text"][:90] for message in messages if message["role"] == "user"), ""),
        "steps": len(steps),
        "local_steps": sum(step["local"] for step in steps.values()),
        "messages": messages,
    }
