"""Reads sets of labelled tool decisions, and finds which of their cases are near copies of each other."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import radius_neighbors_graph

from jevharness.conversation import Conversation, Json
from jevharness.errors import LogError, WireError
from jevharness.formats.chat import CHAT
from jevharness.importers.files import files_in
from jevharness.runtime.json_files import open_file

MIN_DUPLICATE_COSINE = 0.8
"""The cosine of two requests' weighted words from which they count as one."""


class _Line(BaseModel):
    id: str | int | None = None
    source_id: str | int | None = None
    messages: list[Json] = Field(min_length=1)
    tools: list[Json]
    gold: list[str]
    answers: list[dict[str, dict[str, list[Any]]]] | Json = []


class LabelledCase(NamedTuple):
    source: str
    ids: tuple[str, ...]
    """Its own, and that of the case it was derived from."""
    conversation: Conversation
    gold: list[str]
    arguments: list[tuple[str, str, list[Any]]]
    """A tool, a parameter that must be given, and its accepted values."""


def read_cases(paths: Sequence[Path]) -> list[LabelledCase]:
    found = (file for file, named in files_in(paths) if named or file.name.endswith((".jsonl", ".jsonl.gz")))
    cases: list[LabelledCase] = []
    for file in dict.fromkeys(file.resolve() for file in found):
        cases.extend(_read(file))
    if not cases:
        raise LogError(f"No questions in {', '.join(map(str, paths))}. Name a folder of .jsonl or .jsonl.gz files.")
    return cases


def _read(file: Path) -> Iterator[LabelledCase]:
    stem = file.name.removesuffix(".gz").removesuffix(".jsonl")
    source = file.parent.name if stem == "test" else stem
    try:
        with open_file(file) as stream:
            lines = list(stream)
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"{file} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    for number, text in enumerate(lines, 1):
        try:
            yield from [_case(source, _Line.model_validate_json(text))] if text.strip() else []
        except (ValidationError, WireError) as error:
            problem = str(error)
            if isinstance(error, ValidationError):
                problem = ": ".join(map(str, [*error.errors()[0]["loc"][:1], error.errors()[0]["msg"]]))
            raise LogError(f"{file}:{number}: {problem}. Each line needs messages, tools and gold.") from None


def _case(source: str, line: _Line) -> LabelledCase:
    tools = []
    for tool in line.tools:
        tools.append(tool if "function" in tool else {"type": "function", "function": tool})
    conversation = CHAT.parse({"messages": line.messages, "tools": tools})
    if missing := [name for name in line.gold if name not in conversation.tools]:
        raise WireError(f"gold names {missing[0]}, which is not among the tools")
    ids = tuple(str(identifier) for identifier in (line.id, line.source_id) if identifier is not None)
    arguments = [argument for argument in _arguments(line) if argument[0] in line.gold]
    return LabelledCase(source, ids, conversation, line.gold, arguments)


def _arguments(line: _Line) -> Iterator[tuple[str, str, list[Any]]]:
    if isinstance(line.answers, list):
        for name, parameters in (pair for call in line.answers for pair in call.items()):
            # In BFCL, an empty string among the accepted values means that the argument may be left out.
            for parameter, accepted in parameters.items():
                if accepted and "" not in accepted:
                    yield name, parameter, accepted
        return
    # When2Call spells its one call as JSON text.
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        call = json.loads(line.answers["tool_call"])
        for parameter, value in call["arguments"].items():
            yield (call["name"], parameter, [value])


def families(cases: Sequence[LabelledCase]) -> list[str]:
    """For each case, a name shared with all that it derives from or resembles, directly or through others."""
    # The constant gives a request without words something to be compared by.
    requests = [_user_text(case.conversation) or "-" for case in cases]
    words = TfidfVectorizer(token_pattern=r"\w+|^\W*$").fit_transform(requests)
    links = radius_neighbors_graph(words, 1 - MIN_DUPLICATE_COSINE, metric="cosine").tolil()
    first: dict[str, int] = {}
    for number, case in enumerate(cases):
        for identifier in case.ids:
            links[number, first.setdefault(identifier, number)] = 1
    return [str(label) for label in connected_components(links, directed=False)[1]]


def _user_text(conversation: Conversation) -> str:
    return " ".join(message.text for message in conversation.messages if message.role == "user")
