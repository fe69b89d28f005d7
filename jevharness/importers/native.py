"""Our own format, read and written. OpenAI's fine-tuning lines and bare requests have the same shape."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

from jevharness.conversation import Episode, Json, Tool, Toolset, View
from jevharness.errors import WireError
from jevharness.formats.chat import render_message
from jevharness.importers.bodies import parse_conversation
from jevharness.importers.source import Context, Found, LogFormat, LoggedCall, id_of

NO_TOOLS = Toolset()
"""The agent is known to have had none, so none are supplied or inferred."""

_TRUTHS = {"true": True, "1": True, "1.0": True, "yes": True, "false": False, "0": False, "0.0": False, "no": False}


def _read(record: Json, context: Context) -> Iterator[Found]:
    if not record["messages"]:
        raise WireError('"messages" is empty')
    # A line holds its whole history, so these only name it.
    conversation = parse_conversation(record | {"conversation": None, "thread": None})
    if record.get("output_digest"):
        conversation = replace(conversation, output=str(record["output_digest"]))
    if isinstance(caveats := record.get("caveats"), list):
        conversation = replace(conversation, caveats=conversation.caveats.union(map(str, caveats)))
    if isinstance(agent := record.get("agent"), str):
        conversation = replace(conversation, agent=agent.strip())
    name = id_of(record, "id")
    task = id_of(record, "task_id")
    success = id_of(record, "success")
    start = record.get("start") or 0
    if type(start) is not int:
        # Other tools use the word for a time.
        start = 0
    if record.get("without_tools") is True:
        conversation = replace(conversation, tools=NO_TOOLS)
    if name or task or success or start or conversation.tools is NO_TOOLS:
        start = start if 0 <= start <= len(conversation.messages) else 0
        yield Episode(
            conversation,
            id=name,
            task_id=task,
            success=_TRUTHS.get(success.strip().lower()),
            start=start,
            assisted=record.get("assisted") is True,
            views=_views(record.get("trimmed")),
            untraced=record.get("untraced") is True,
        )
    else:
        # Nothing says that the conversation ends here: the next line may go on with it.
        yield LoggedCall(conversation)


def _views(trimmed: object) -> dict[int, View]:
    if not isinstance(trimmed, list):
        return {}
    return {
        int(view["step"]): View(bool(view["has_opening"]), int(view["messages"]), int(view["results"]))
        for view in trimmed
    }


def write_episodes(episodes: Iterable[Episode], file: IO[bytes]) -> int:
    """Returns how many."""
    written = 0
    for episode in episodes:
        file.write(json.dumps(render_episode(episode)).encode() + b"\n")
        written += 1
    file.flush()
    return written


def render_episode(episode: Episode) -> Json:
    conversation = episode.conversation
    messages = []
    for message in conversation.messages:
        messages.append(render_message(message) | ({"is_error": True} if message.flagged else {}))
    if conversation.system or not messages:
        messages.insert(0, {"role": "system", "content": conversation.system})
    optional = {
        "id": episode.id,
        "task_id": episode.task_id,
        "agent": conversation.agent,
        "model": conversation.llm,
        "start": episode.start,
        "assisted": episode.assisted,
        "trimmed": [{"step": step} | view._asdict() for step, view in sorted(episode.views.items())],
        "untraced": episode.untraced,
        "output_digest": conversation.output,
        "caveats": sorted(conversation.caveats),
        "without_tools": not conversation.tools,
        "tools": [*map(_render_tool, conversation.tools.values())],
    }
    outcome = {} if episode.success is None else {"success": episode.success}
    return {key: value for key, value in optional.items() if value} | outcome | {"messages": messages}


def _render_tool(tool: Tool) -> Json:
    if tool.read_only_hint is None:
        hint = {}
    else:
        hint = {"annotations": {"readOnlyHint": tool.read_only_hint}}
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function | hint}


NATIVE = LogFormat("jevharness or OpenAI fine-tuning", lambda record, context: "messages" in record, _read)
