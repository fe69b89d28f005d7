"""The results files of tau-bench and tau2-bench."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.conversation import Episode, Json
from jevharness.errors import WireError
from jevharness.importers.bodies import parse_conversation
from jevharness.importers.source import Context, LogFormat, fields_of, id_of


def _claims(record: Json, context: Context) -> bool:
    return "task_id" in record and ("traj" in record or "termination_reason" in record or "reward_info" in record)


def _read(record: Json, context: Context) -> Iterator[Episode]:
    if not (logged := record.get("traj") or record.get("messages")):
        raise WireError("the run has no messages")
    task = id_of(record, "task_id")
    if "traj" in record:
        name = f"{task}/{id_of(record, 'trial')}"
        yield Episode(parse_conversation({"messages": logged}), name, task, _succeeded(record.get("reward")))
        return
    info = fields_of(context.envelope.get("info"))
    messages: list[Json] = []
    for message in logged:
        messages.extend(message.get("tool_messages") or [message])
    request = {
        "model": fields_of(info.get("agent_info")).get("llm"),
        # The file has the policy, but not the words that the agent put round it.
        "system": record.get("policy") or fields_of(info.get("environment_info")).get("policy"),
        "messages": [message | _as_result(message) for message in messages if _reaches_agent(message)],
    }
    reward = fields_of(record.get("reward_info")).get("reward")
    yield Episode(parse_conversation(request), id_of(record, "id"), task, _succeeded(reward))


def _reaches_agent(message: Json) -> bool:
    """The simulated user may have tools of its own."""
    return message.get("requestor") != "user" and not (message["role"] == "user" and message.get("tool_calls"))


def _as_result(message: Json) -> Json:
    if message["role"] == "tool":
        return {"tool_call_id": message.get("id"), "is_error": message.get("error")}
    return {}


def _succeeded(reward: Any) -> bool | None:
    if reward is None:
        return None
    return float(reward) > 1 - 1e-6


TAU_BENCH = LogFormat("tau-bench", _claims, _read)
