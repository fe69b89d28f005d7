"""What both recipes learn from: requests, each with the tools that it needed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from jevharness.conversation import Conversation, Episode, Json, Message, Tool, Toolset, digest, is_local_id
from jevharness.errors import JevharnessError, WireError
from jevharness.pipeline.narrowing.shortlist import opening
from jevharness.retrieval.cards import Card, CatalogueError, read_catalogue
from jevharness.retrieval.keywords import KeywordIndex
from jevharness.retrieval.learning import UsageExample as Said
from jevharness.retrieval.learning import check_names, clauses_by_tool
from jevharness.retrieval.planner import Query, conversation_of, said
from jevharness.runtime.json_files import read_values

HELD_OUT = 0.2
MAX_HELD_OUT = 500
MIN_TASKS = 5

_SHAPE = 'Give a line like {"query": "Where is my parcel?", "tools": ["track_parcel"]} for each example.'


class Example(NamedTuple):
    spoken: tuple[tuple[str, str], ...]
    """Each message's role and text."""
    names: tuple[str, ...]
    task: str
    """Examples of one task are all trained on, or all held out."""

    @classmethod
    def of(cls, query: Query, names: Iterable[str], task: str = "") -> Example:
        conversation = conversation_of(query)
        messages = (message for message in conversation.messages if message.role != "tool")
        spoken = tuple((message.role, message.text.encode(errors="replace").decode()) for message in messages)
        return cls(spoken, tuple(dict.fromkeys(names)), task or digest(*said(conversation).casefold().split()))

    @property
    def conversation(self) -> Conversation:
        return Conversation(tuple(Message(role, text) for role, text in self.spoken))  # type: ignore[arg-type]

    @property
    def text(self) -> str:
        return said(self.conversation)


def read_examples(path: Path, tools: Mapping[str, Tool]) -> list[Example]:
    examples = []
    for where, record in read_values(path, _SHAPE):
        names = record.get("tools") if isinstance(record, dict) else None
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or "query" not in record:
            raise CatalogueError(f"{where} needs a query and a list of tools' names. {_SHAPE}")
        check_names(names, tools, where)
        try:
            examples.append(Example.of(record["query"], names, str(record.get("task_id") or "")))
        except (WireError, TypeError) as error:
            raise CatalogueError(f"{where}: {error}. {_SHAPE}") from None
    return examples


def examples_in(episodes: Iterable[Episode], tools: Mapping[str, Tool]) -> list[Example]:
    """Each episode's opening, and the tools that the LLM went on to call. Known failures teach nothing."""
    examples = []
    for episode in episodes:
        if episode.success is False:
            continue
        conversation = episode.conversation
        names = [call.name for call in conversation.calls if call.name in tools and not is_local_id(call.id)]
        examples.append(Example.of(opening(conversation), names, episode.task))
    return examples


class Data(BaseModel, frozen=True):
    definitions: list[Json]
    training: list[Example]
    held_out: list[Example]

    @classmethod
    def of(
        cls, tools: Iterable[Any], examples: Sequence[Example], held_out: Sequence[Example] | None = None, seed: int = 0
    ) -> Data:
        """Without `held_out`, a fifth of the tasks are. With it, examples of its tasks are not trained on."""
        catalogue = Toolset(read_catalogue(tools))
        for example in (*examples, *(held_out or ())):
            check_names(example.names, catalogue, f"The example {example.text[:60]!r}")
        examples = _usable(examples)
        if held_out is None:
            tasks = sorted({example.task for example in examples}, key=lambda task: digest(str(seed), task))
            if len(tasks) < MIN_TASKS:
                raise JevharnessError(
                    f"Only {len(tasks)} different requests needed a tool, and at least {MIN_TASKS} must. Give more."
                )
            drawn = set(tasks[: min(round(HELD_OUT * len(tasks)), MAX_HELD_OUT)])
            held_out = [example for example in examples if example.task in drawn]
        held = {example.task for example in held_out}
        training = [example for example in examples if example.task not in held]
        held_out = _usable(held_out)
        if not training or not held_out:
            raise JevharnessError("Training needs examples with tools, and other ones to hold out. Give more.")
        definitions = []
        for tool in catalogue.values():
            definitions.append({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
        return cls(definitions=definitions, training=training, held_out=held_out)

    def tools(self) -> Toolset:
        return Toolset(read_catalogue(self.definitions))


def _usable(examples: Iterable[Example]) -> list[Example]:
    return [example for example in dict.fromkeys(examples) if example.names and example.text]


class Clauses:
    """Which of a request's clauses ask for each of its tools, by keywords."""

    def __init__(self, tools: Toolset) -> None:
        self.keywords = KeywordIndex([Card.of(tool) for tool in tools.values()])
        self.positions = {name: position for position, name in enumerate(tools)}

    def of(self, example: Example) -> dict[str, str]:
        return clauses_by_tool(Said(example.text, example.names), self.positions, self.keywords)
