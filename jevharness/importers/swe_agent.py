"""Trajectories of SWE-agent and mini-SWE-agent. An action written as text becomes a call of `bash`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import dropwhile
from pathlib import PurePath

from jevharness.conversation import BilledCall, Conversation, Episode, Json
from jevharness.formats.format import text_of
from jevharness.importers.bodies import parse_conversation
from jevharness.importers.source import Context, LogFormat, fields_of, id_of
from jevharness.importers.spending import billed_in

_FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)


def _with_calls(messages: list[Json], action_of: Callable[[Json], str | None]) -> list[Json]:
    """In a run without function calling, the user's message after an action is its result."""
    if any(message.get("tool_calls") or message.get("type") == "function_call" for message in messages):
        return messages
    result: list[Json] = []
    for message in messages:
        if message.get("role") == "assistant" and (action := action_of(message)):
            call = {"function": {"name": "bash", "arguments": {"command": action.strip()}}}
            message = message | {"tool_calls": [call]}
        elif message.get("role") == "user" and result and result[-1].get("tool_calls"):
            message = message | {"role": "tool"}
        result.append(message)
    return result


def _mini_action(message: Json) -> str | None:
    parsed = [action["command"] for action in fields_of(message.get("extra")).get("actions") or ()]
    actions = parsed or _FENCE.findall(text_of(message.get("content")))
    # The agent runs nothing unless there is exactly one.
    return actions[0] if len(actions) == 1 else None


def _read_mini(record: Json, context: Context) -> Iterator[Episode]:
    # With the Responses API a reply is logged whole.
    logged: list[Json] = []
    for message in record["messages"]:
        logged.extend(message["output"] if "object" in message else [message])
    messages = _with_calls([message for message in logged if message.get("role") != "exit"], _mini_action)
    model = fields_of(fields_of(fields_of(record.get("info")).get("config")).get("model")).get("model_name")
    task = id_of(record, "instance_id")
    conversation = parse_conversation({"messages": messages, "model": model})
    yield Episode(conversation, task, task, billed=_billed(record["messages"], conversation))


def _billed(logged: list[Json], conversation: Conversation) -> tuple[BilledCall, ...]:
    replies = [message for message in logged if message.get("role") == "assistant" or "object" in message]
    steps = [index for index, message in enumerate(conversation.messages) if message.role == "assistant"]
    if len(replies) != len(steps):
        return ()
    responses = (fields_of(fields_of(reply.get("extra")).get("response")) or reply for reply in replies)
    calls = (billed_in(response, step=step) for step, response in zip(steps, responses, strict=True))
    return tuple(call for call in calls if call.usage.prompt or call.at)


def _read(record: Json, context: Context) -> Iterator[Episode]:
    history = []
    for message in record["history"]:
        call_ids = message.get("tool_call_ids") or [None]
        history.append(message | {"tool_call_id": call_ids[0]})
    config = fields_of(record.get("replay_config"))
    model = fields_of(fields_of(config.get("agent")).get("model")).get("name")
    messages = _with_calls(history, lambda message: message.get("action"))
    spoken = dropwhile(lambda message: message["role"] == "system", history)
    start = max((index + 1 for index, message in enumerate(spoken) if message.get("is_demo")), default=0)
    path = PurePath(context.path)
    task = id_of(fields_of(config.get("problem_statement")), "id") or (path.stem if path.suffix == ".traj" else "")
    yield Episode(parse_conversation({"messages": messages, "model": model}), task_id=task, start=start)


def _claims_mini(record: Json, context: Context) -> bool:
    return "messages" in record and ("trajectory_format" in record or "exit_status" in fields_of(record.get("info")))


def _claims(record: Json, context: Context) -> bool:
    return "history" in record and "trajectory" in record


_CONNECT_MINI = "Start mini with `--model-class jevharness.adapters.mini_swe_agent.RoutedModel`."
_CONNECT = (
    "Run `jevharness serve --upstream URL`, and give SWE-agent `--agent.model.api_base http://127.0.0.1:8787/v1`."
)
MINI_SWE_AGENT = LogFormat("mini-SWE-agent", _claims_mini, _read_mini, connect=_CONNECT_MINI)
SWE_AGENT = LogFormat("SWE-agent", _claims, _read, connect=_CONNECT)
