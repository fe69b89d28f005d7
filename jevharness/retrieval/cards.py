"""Tools as skill cards: what each can do, when, with what, and to what effect."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from jevharness.conversation import Tool, Toolset
from jevharness.errors import JevharnessError, WireError
from jevharness.formats.format import parse_tool
from jevharness.retrieval.terms import spaced
from jevharness.runtime.pacing import paced

MAX_DESCRIPTION = 4000
MAX_INPUTS = 60
MAX_DEPTH = 4
MAX_CHOICES = 20

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
_CONDITION = re.compile(r"\W*(?:use (?:this|it|when|only)|only|if|when|requires?|must|do not|don't|never)\b", re.I)
_EFFECT = re.compile(r"\W*(?:returns?|outputs?|the (?:result|response|output))\b", re.I)


class CatalogueError(JevharnessError, ValueError):
    """Tools, or examples that name them, cannot be indexed."""


class Card(NamedTuple):
    name: str
    capability: str
    conditions: str
    effects: str
    inputs: tuple[tuple[str, str], ...]
    """Each parameter's name, and its description with the values that it allows."""

    @classmethod
    def of(cls, tool: Tool) -> Card:
        first, *rest = _SENTENCE_END.split(tool.description.strip()[:MAX_DESCRIPTION])
        capability = [first]
        conditions = list[str]()
        effects = list[str]()
        for sentence in filter(None, map(str.strip, rest)):
            if _CONDITION.match(sentence):
                part = conditions
            elif _EFFECT.match(sentence):
                part = effects
            else:
                part = capability
            part.append(sentence)
        inputs = tuple(islice(_inputs(tool.parameters), MAX_INPUTS))
        return cls(tool.name, " ".join(capability), " ".join(conditions), " ".join(effects), inputs)

    @property
    def description(self) -> str:
        return " ".join(filter(None, (self.capability, self.conditions, self.effects)))

    @property
    def text(self) -> str:
        """What a model reads. The capability leads, because encoders cut long texts short."""
        inputs = (f"{spaced(name)}: {note}" for name, note in self.inputs)
        return " ".join([f"{spaced(self.name)}: {self.description}", *inputs])


def _inputs(schema: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return
    properties = schema.get("properties")
    if isinstance(properties, dict):
        fields = sorted(properties.items(), key=lambda item: str(item[0]))
    else:
        fields = []
    for name, field in fields:
        yield str(name), _note(field)
    nested = [field for _, field in fields] + [schema.get("items")]
    for key in ("anyOf", "oneOf", "allOf", "$defs", "definitions"):
        parts = schema.get(key)
        if isinstance(parts, list):
            nested += parts
        elif isinstance(parts, dict):
            nested += parts.values()
    for part in nested:
        yield from _inputs(part, depth + 1)


def _note(field: Any) -> str:
    if not isinstance(field, dict):
        return ""
    choices = field["enum"][:MAX_CHOICES] if isinstance(field.get("enum"), list) else []
    return " ".join(part for part in (field.get("description"), *choices) if isinstance(part, str))[:MAX_DESCRIPTION]


def read_catalogue(tools: Iterable[Any]) -> list[Tool]:
    """The function tools, sorted by name so that nothing depends on their order. Hosted tools are left out."""
    if isinstance(tools, Toolset):
        tools = tools.values()
    elif isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable):
        raise CatalogueError(f"tools must be a list of tool definitions, not {type(tools).__name__}.")
    found: dict[str, Tool] = {}
    clashes: Counter[str] = Counter()
    for position, definition in enumerate(paced(tools)):
        try:
            tool = definition if isinstance(definition, Tool) else parse_tool(definition)
        except WireError as error:
            raise CatalogueError(f"tools[{position}]: {error}. Give an OpenAI, Anthropic or MCP tool.") from None
        if tool and found.setdefault(tool.name, tool)[:3] != tool[:3]:
            clashes[tool.name] += 1
    if clashes:
        names = ", ".join(map(repr, list(clashes)[:5]))
        raise CatalogueError(f"Different tools share a name: {names}. Rename them, for example after their server.")
    return [found[name] for name in sorted(found)]
