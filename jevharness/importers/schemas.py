"""Tool schemas for episodes whose logs had none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from jevharness.calibration.prices import CHARACTERS_PER_TOKEN
from jevharness.conversation import Episode, Json, Tool, Toolset
from jevharness.importers.source import LogOrigin
from jevharness.model.prompt_learning import group_prompts

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def infer_toolsets(found: Sequence[tuple[Episode, LogOrigin]]) -> list[Toolset]:
    """A toolset for each episode, shared by the episodes of one agent."""
    toolsets = [Toolset()] * len(found)
    for agent in (*_by_prompt(found), *_by_calls(found)):
        if toolset := _toolset([found[index][0] for index in agent]):
            for index in agent:
                toolsets[index] = toolset
    return toolsets


def _by_prompt(found: Sequence[tuple[Episode, LogOrigin]]) -> Iterator[list[int]]:
    left: defaultdict[str, list[int]] = defaultdict(list)
    for index, (episode, _) in enumerate(found):
        if episode.conversation.system:
            left[episode.conversation.system].append(index)
    for prompts in group_prompts({prompt: set(map(str, members)) for prompt, members in left.items()}):
        members = []
        for prompt in prompts:
            members += left[prompt]
        yield members


def _by_calls(found: Sequence[tuple[Episode, LogOrigin]]) -> Iterator[list[int]]:
    """With no prompt to go by, a file is one agent, and so are files of one format that share a tool."""
    files: defaultdict[str, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (episode, origin) in enumerate(found):
        if not episode.conversation.system:
            files[origin.source][origin.file].append(index)
    for of_format in files.values():
        agents: list[tuple[set[str], list[int]]] = []
        slight = []
        for members in of_format.values():
            names: set[str] = set()
            for member in members:
                episode, _ = found[member]
                names.update(call.name for call in episode.conversation.calls)
            if len(members) == 1 and len(names) < 2 and not any(names & known for known, _ in agents):
                # One episode that called one tool, or none, does not show a different agent.
                slight += members
                continue
            for known, siblings in [agent for agent in agents if agent[0] & names]:
                agents.remove((known, siblings))
                names = names | known
                members = siblings + members
            agents.append((names, members))
        largest, *others = sorted((members for _, members in agents), key=len, reverse=True) or [[]]
        yield from (largest + slight, *others)


def _toolset(episodes: Sequence[Episode]) -> Toolset:
    calls: defaultdict[str, list[Json]] = defaultdict(list)
    distinct = {}
    for episode in episodes:
        for call in episode.conversation.calls:
            distinct[call.key] = call
    for call in distinct.values():
        calls[call.name].append(call.parsed)
    tools = [Tool(name, "", _parameters(calls[name])) for name in sorted(calls)]
    return Toolset(tools, inferred=True, unlogged=_unlogged(episodes, Toolset(tools).size))


def _unlogged(episodes: Sequence[Episode], tools_size: int) -> int | None:
    """From each episode's first call, whose prompt is mostly what the logs leave out."""
    gaps = []
    for episode in episodes:
        first = next((call for call in episode.billed if call.usage.prompt), None)
        if first and first.step not in episode.views:
            logged = replace(episode.conversation.before(first.step), tools=Toolset()).size + tools_size
            gaps.append(first.usage.prompt * CHARACTERS_PER_TOKEN - logged)
    return max(0, median_low(gaps)) if gaps else None


def _parameters(calls: list[Json]) -> Json:
    values = defaultdict(list)
    for arguments in calls:
        for name, value in arguments.items():
            values[name].append(value)
    properties = {}
    required = []
    for parameter in sorted(values):
        properties[parameter] = _schema(values[parameter])
        if len(values[parameter]) == len(calls):
            required.append(parameter)
    return {"type": "object", "properties": properties, "required": required}


def _schema(values: list[Any], nested: bool = False) -> Json:
    types = {_TYPES.get(type(value), "null") for value in values}
    names = sorted(types - {"integer"} if "number" in types else types)
    schema: Json = {"type": names[0] if len(names) == 1 else names}
    if not nested and (items := [item for value in values if isinstance(value, list) for item in value]):
        schema["items"] = _schema(items, nested=True)
    return schema
