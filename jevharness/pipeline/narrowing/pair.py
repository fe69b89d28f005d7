"""The two tools through which the LLM reaches those that were left out."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from jevharness.conversation import Call, Conversation, Json, Tool, Toolset, canonical
from jevharness.policy.arguments import fits_schema

FOUND_AT_ONCE = 10
BY_QUERY = 6
MAX_NAMES = 3000

Rank = Callable[[Conversation | str, int], Sequence[str]]


class Pair:
    def __init__(self, tools: Toolset) -> None:
        self._tools = tools
        self.names = self.search, self.call = _unused("search_tools", tools), _unused("call_tool", tools)

    def definitions(self) -> list[Tool]:
        query = {"query": {"type": "string", "description": "What the tool should do, in a few words."}}
        call = {
            "name": {"type": "string", "description": "The tool's exact name."},
            "arguments": {"type": "object", "description": "Its arguments.", "additionalProperties": True},
        }
        return [
            Tool(
                self.search,
                "Many more tools exist than are listed here. If no listed tool fits, search for one before you say "
                f"that something cannot be done. Then use it with {self.call}.",
                {"type": "object", "properties": query, "required": ["query"]},
            ),
            Tool(
                self.call,
                f"Call a tool that is not listed, such as one that {self.search} found.",
                {"type": "object", "properties": call, "required": ["name", "arguments"]},
            ),
        ]

    def enclosed(self, call: Call) -> Call:
        """A call as the LLM would make it to a tool that is not listed."""
        return Call(call.id, self.call, canonical({"name": call.name, "arguments": call.parsed}))

    def disclosed(self, call: Call) -> Call | None:
        """A call as the caller may see it; None for one that is answered here."""
        if call.name not in self.names:
            return call
        tool, arguments = self._target(call)
        if call.name == self.search or tool is None or arguments is None:
            return None
        # A schema that cannot be checked is the caller's to judge.
        with suppress(Exception):
            if not fits_schema(tool, arguments):
                return None
        return Call(call.id, tool.name, canonical(arguments))

    def answer(self, call: Call, conversation: Conversation, rank: Rank, known: set[str], index: bool) -> str:
        """The result of a hidden call. `known` holds the tools that the LLM has seen, so that a repeat finds others.

        `index` adds the names of all the rest, for an LLM whose words do not find what it needs.
        """
        tool, _ = self._target(call)
        if call.name == self.call and tool:
            return json.dumps({"error": "The arguments do not fit this tool's schema.", "tools": [_card(tool)]})
        query = str(call.parsed.get("query" if call.name == self.search else "name") or "")
        exact = [word for word in query.replace(",", " ").split()[:FOUND_AT_ONCE] if word in self._tools]
        ranked = rank(query, FOUND_AT_ONCE + len(known))
        matching = [*exact, *(name for name in ranked if name not in known)]
        # An LLM can only guess at the words of a tool that it has not seen, so the conversation has a say too.
        fitting = [name for name in rank(conversation, FOUND_AT_ONCE + len(known)) if name not in known]
        found = list(dict.fromkeys([*matching[:BY_QUERY], *fitting, *matching]))[:FOUND_AT_ONCE]
        result: Json = {"error": "No tool has that name."} if call.name == self.call else {}
        result["tools"] = [_card(self._tools[name]) for name in found]
        if seen := [name for name in ranked[:FOUND_AT_ONCE] if name in known and name not in found]:
            result["also_matching_and_already_shown"] = seen
        known.update(found)
        if index:
            result["other_tools"] = [name for name in rank(conversation, MAX_NAMES) if name not in known]
            result["hint"] = "Search for one of these names to get its schema."
        return json.dumps(result, ensure_ascii=False)

    def _target(self, call: Call) -> tuple[Tool | None, Json | None]:
        arguments = call.parsed.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        return self._tools.get(str(call.parsed.get("name"))), arguments if isinstance(arguments, dict) else None


def _card(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"more_{name}"
    return name
