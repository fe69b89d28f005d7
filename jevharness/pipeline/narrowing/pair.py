"""The two tools through which the LLM reaches those that were left out."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from jevharness.conversation import Call, Conversation, Json, Tool, Toolset, canonical
from jevharness.formats.format import NAMESPACE
from jevharness.policy.arguments import fits_schema

PAIR = 2
PAIR_SIZE = 850
MIN_FOUND = 2
MAX_FOUND = 10
BY_QUERY = 0.6
TOOLS_PER_RESULT = 15
ANNOUNCEMENT = (
    "\n\n[Automatic note, not from the user. Besides the listed tools, {call} can call these, if you need them.]\n"
)
MAX_NAMES = 3000

Rank = Callable[[Conversation | str, int], Sequence[str]]


def found_at_once(unseen: int) -> int:
    """Every result is paid for in each later call, and among few tools a search is seldom wrong."""
    return min(max(MIN_FOUND, unseen // TOOLS_PER_RESULT), MAX_FOUND)


class SearchPair:
    def __init__(self, tools: Toolset) -> None:
        self._tools = tools
        self.search = _unused("search_tools", tools)
        self.call = _unused("call_tool", tools)
        self.names = (self.search, self.call)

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

    def announcement(self, names: Sequence[str]) -> str:
        cards = [_card(self._tools[name]) for name in names if name in self._tools]
        return ANNOUNCEMENT.format(call=self.call) + json.dumps(cards, ensure_ascii=False)

    def enclosed(self, call: Call) -> Call:
        """A call as the LLM would make it to a tool that is not listed."""
        return Call(call.id, self.call, canonical({"name": call.name, "arguments": call.parsed}))

    def disclosed(self, call: Call) -> Call | None:
        """A call as the caller may see it; None for one that is answered here."""
        if call.name not in self.names:
            return call
        tool, arguments = self.target(call)
        if call.name == self.search or tool is None or arguments is None:
            return None
        # A schema that cannot be checked is the caller's to judge.
        with suppress(Exception):
            if not fits_schema(tool, arguments):
                return None
        return Call(call.id, tool.name, canonical(arguments))

    def target(self, call: Call) -> tuple[Tool | None, Json | None]:
        """The tool that a call to `call_tool` names, and its arguments."""
        arguments = call.parsed.get("arguments") or {}
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        return self._named(str(call.parsed.get("name"))), arguments if isinstance(arguments, dict) else None

    def _named(self, name: str) -> Tool | None:
        """An LLM may leave out a tool's namespace, or join it with a dot."""
        if name in self._tools:
            return self._tools[name]
        name = name.replace(".", NAMESPACE)
        fitting = [known for known in self._tools if known == name or known.endswith(NAMESPACE + name)]
        return self._tools[fitting[0]] if len(fitting) == 1 else None


@dataclass(frozen=True)
class ToolSearch:
    """Answers the calls to the pair that the caller does not see, in one conversation."""

    pair: SearchPair
    conversation: Conversation
    rank: Rank
    listed: list[str]
    shown: set[str]
    """The tools that the LLM has seen. It grows, so that a repeated search finds others."""

    def answer(self, call: Call, is_repeated: bool, name_the_rest: bool) -> str:
        """A repeated search gets more, and `name_the_rest` is for an LLM whose words do not find what it needs."""
        tools = self.conversation.tools
        is_search = call.name == self.pair.search
        tool, _ = self.pair.target(call)
        if tool and not is_search:
            return json.dumps({"error": "The arguments do not fit this tool's schema.", "tools": [_card(tool)]})
        query = str(call.parsed.get("query" if is_search else "name") or "")
        ranked = self.rank(query, MAX_FOUND + len(self.shown))
        most = MAX_FOUND if is_repeated else found_at_once(len(tools) - len(self.shown))
        found = self._found(query, ranked, most)
        result: Json = {} if is_search else {"error": "No tool has that name."}
        result["tools"] = [_card(tools[name]) for name in found]
        if seen := [name for name in ranked[:most] if name in self.shown and name not in found]:
            result["also_matching_and_already_shown"] = seen
        self.shown.update(found)
        if name_the_rest:
            result["other_tools"] = self._unseen(self.rank(self.conversation, MAX_NAMES))
            result["hint"] = "Search for one of these names to get its schema."
        return json.dumps(result, ensure_ascii=False)

    def _found(self, query: str, ranked: Sequence[str], most: int) -> list[str]:
        """Tools that the query names are all returned, even beyond `most`. If it says nothing else, no others are."""
        spelled = f" {_spelled(query)} "
        named = [word for word in query.replace(",", " ").split() if word in self.conversation.tools]
        named += [name for name in self._unseen(ranked) if f" {_spelled(name)} " in spelled and name not in named]
        if named and set(spelled.split()) <= set(_spelled(" ".join(named)).split()):
            return list(dict.fromkeys(named))[:MAX_FOUND]
        matching = self._unseen(ranked)
        # An LLM can only guess at the words of a tool that it has not seen, so the conversation has a say too.
        fitting = self._unseen(self.rank(self.conversation, most + len(self.shown)))
        found = dict.fromkeys([*named, *matching[: math.ceil(BY_QUERY * most)], *fitting, *matching])
        return list(found)[: min(max(most, len(named)), MAX_FOUND)]

    def _unseen(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.shown]


def _spelled(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def _card(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"more_{name}"
    return name
