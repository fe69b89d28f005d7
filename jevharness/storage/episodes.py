"""Episodes and counts, out of the journal."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from functools import lru_cache

from jevharness.conversation import BilledCall, Conversation, Episode, Json, TokenUsage, Tool, Toolset, View
from jevharness.storage.database import Database
from jevharness.storage.state import find_restrictions
from jevharness.storage.texts import load_digests, load_messages, load_text

RECENT_SECONDS = 86_400


def each_episode(database: Database, most: int = 2**31, where: str = "1 = 1", *values: object) -> Iterator[Episode]:
    """The latest `most` that meet a condition, oldest first. One is loaded at a time."""

    @lru_cache(maxsize=64)
    def prompt(key: str) -> str:
        return str(load_text(database, key))

    @lru_cache(maxsize=64)
    def toolset(key: str) -> Toolset:
        return Toolset(Tool(*tool) for tool in load_text(database, key))

    rows = database.named(
        f"""SELECT id, head, prompt, tools, llm, output, episodes.name, success, start, assisted, caveats, agent,
                   trimmed, untraced
            FROM episodes LEFT JOIN outcomes ON outcomes.name = episodes.name
            WHERE {where} ORDER BY started DESC LIMIT ?""",
        *values,
        most,
    )
    for row in reversed(rows):
        messages = load_messages(database, row["head"])
        if not messages:
            # It has been pruned meanwhile.
            continue
        conversation = Conversation(
            messages=messages,
            system=prompt(row["prompt"]),
            tools=toolset(row["tools"]),
            llm=row["llm"],
            output=row["output"],
            caveats=frozenset(json.loads(row["caveats"])),
            agent=row["agent"],
        )
        yield Episode(
            conversation,
            id=row["id"],
            task_id=row["name"] or "",
            success=None if row["success"] is None else bool(row["success"]),
            start=row["start"],
            assisted=bool(row["assisted"]),
            views=_views(database, row["id"], row["head"]) if row["trimmed"] else {},
            untraced=bool(row["untraced"]),
            billed=_billed(database, row["id"], row["head"]),
        )


def _billed(database: Database, episode: str, head: str) -> tuple[BilledCall, ...]:
    rows = database.named(
        """SELECT reply, at, llm_ms, prompt_tokens, cached_tokens, completion_tokens, tools_listed, hidden_calls
           FROM steps WHERE episode = ? AND local = 0 AND reply IS NOT NULL""",
        episode,
    )
    by_reply = {row["reply"]: row for row in rows}
    billed = []
    for step, history in enumerate(load_digests(database, head)):
        if not (row := by_reply.get(history)):
            continue
        # A narrowed request's tokens and time are not those of the conversation as it is stored.
        if row["tools_listed"] or row["hidden_calls"]:
            billed.append(BilledCall(step, TokenUsage(), row["at"]))
        else:
            usage = TokenUsage(row["prompt_tokens"], row["cached_tokens"], row["completion_tokens"])
            billed.append(BilledCall(step, usage, row["at"], (row["llm_ms"] or 0) / 1000))
    return tuple(billed)


def _views(database: Database, episode: str, head: str) -> dict[int, View]:
    steps = {history: index + 1 for index, history in enumerate(load_digests(database, head))}
    rows = database.all("SELECT request, view FROM steps WHERE episode = ? AND view IS NOT NULL", episode)
    return {steps[request]: View(*json.loads(view)) for request, view in rows if request in steps}


def summary(database: Database) -> Json:
    (steps,) = database.named(
        """SELECT count(*) AS steps, sum(local) AS local_steps, sum(prompt_tokens) AS prompt_tokens,
           sum(cached_tokens) AS cached_tokens, sum(completion_tokens) AS completion_tokens FROM steps"""
    )
    (narrowing,) = database.named(
        "SELECT count(tools_listed) AS steps, count(missed) AS missed, sum(hidden_calls) AS hidden_calls FROM steps"
    )
    changed = "SELECT changed, count(*) FROM steps WHERE changed IS NOT NULL AND at > ? AND model = ? GROUP BY changed"
    blocked = "SELECT blocked_by, count(*) FROM steps WHERE blocked_by IS NOT NULL GROUP BY 1 ORDER BY 2 DESC"
    latest = database.one("SELECT model FROM steps ORDER BY at DESC LIMIT 1") or 0
    decisions: Json = {}
    for point, reason, times in database.all(
        "SELECT point, reason, count(*) FROM decisions GROUP BY 1, 2 ORDER BY 1, 3 DESC"
    ):
        decisions.setdefault(point, {})[reason] = times
    return {
        "episodes": database.one("SELECT count(*) FROM episodes"),
        "control_episodes": database.one("SELECT count(*) FROM episodes WHERE control = 1"),
        **{name: int(total or 0) for name, total in steps.items()},
        "narrowing": {name: int(total or 0) for name, total in narrowing.items()},
        "refused_by": find_restrictions(database).refusing,
        "changed": dict(database.all(changed, time.time() - RECENT_SECONDS, latest)),
        "blocked_by": dict(database.all(blocked)),
        "reasons": dict(database.all("SELECT reason, count(*) FROM steps GROUP BY reason ORDER BY 2 DESC")),
        "decisions": decisions,
    }
