"""Adding examples to a `Usage`. It holds sums, so nothing is refitted and nothing is forgotten."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.cards import CatalogueError
from jevharness.retrieval.clauses import clauses
from jevharness.retrieval.encoder import Encoder
from jevharness.retrieval.keywords import KeywordIndex
from jevharness.retrieval.planner import Query, conversation_of, said
from jevharness.retrieval.styles import with_source, word_set
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import ToolUsage, Usage, hashed

MAX_TERMS = 300
MAX_PARTNERS = 30
MAX_EMBEDDED = 100
"""A tool's mean vector hardly moves after this many examples."""
_UNUSED = ToolUsage.model_construct(count=0)


class UsageExample(NamedTuple):
    text: str
    names: tuple[str, ...]


def read_examples(examples: Iterable[tuple[Query, Sequence[str]]], tools: Mapping[str, object]) -> list[UsageExample]:
    """The examples that needed any tool."""
    read = []
    for number, pair in enumerate(examples):
        if not isinstance(pair, tuple | list) or len(pair) != 2 or isinstance(pair[1], str):
            raise CatalogueError(f'examples[{number}] must be a query and a list of names, as in ("…", ["get_order"]).')
        query = pair[0]
        names = tuple(sorted(set(pair[1])))
        check_names(names, tools, f"examples[{number}]")
        if names:
            read.append(UsageExample(said(conversation_of(query)), names))
    return read


def check_names(names: Iterable[str], tools: Mapping[str, object], where: str) -> None:
    for name in names:
        if name not in tools:
            message = f"{where} names {name!r}, which is not in the catalogue."
            if close := get_close_matches(str(name), list(tools), 1):
                message += f" Did you mean {close[0]!r}?"
            raise CatalogueError(message)


@dataclass
class ToolExamples:
    """What new examples say about one tool."""

    texts: list[str] = field(default_factory=list)
    partners: Counter[str] = field(default_factory=Counter)
    vectors: list[Floats] = field(default_factory=list)


def examples_by_tool(
    examples: Sequence[UsageExample], positions: Mapping[str, int], keywords: KeywordIndex, encoder: Encoder | None
) -> dict[str, ToolExamples]:
    learned: defaultdict[str, ToolExamples] = defaultdict(ToolExamples)
    for example in examples:
        for name, text in clauses_by_tool(example, positions, keywords).items():
            learned[name].texts.append(text)
            learned[name].partners.update(other for other in example.names if other != name)
    if encoder:
        for new in learned.values():
            texts = list(filter(None, new.texts))
            spread = np.linspace(0, len(texts) - 1, min(len(texts), MAX_EMBEDDED)).astype(int)
            new.vectors = list(encoder.queries(texts[i] for i in spread))
    return learned


def clauses_by_tool(example: UsageExample, positions: Mapping[str, int], keywords: KeywordIndex) -> dict[str, str]:
    """The clauses that ask for each tool, lest it learn its partners' words. A tool that none asks for gets all."""
    asked: dict[str, list[str]] = {name: [] for name in example.names}
    if len(asked) > 1:
        columns = [positions[name] for name in example.names]
        for clause in clauses(example.text):
            if (scores := keywords.scores(terms(clause))[columns]).any():
                asked[example.names[scores.argmax()]].append(clause)
    return {name: " ".join(parts) or example.text for name, parts in asked.items()}


def mean_vector(tool: ToolUsage) -> Floats:
    direction = np.frombuffer(b64decode(tool.vector), np.int8).astype(np.float32)
    return direction * np.float32(tool.length / (np.linalg.norm(direction) or 1))


def with_examples(
    usage: Usage, examples: Sequence[UsageExample], learned: Mapping[str, ToolExamples], encoder: str
) -> Usage:
    tools = dict(usage.tools)
    if encoder and encoder != usage.encoder:
        for name, tool in tools.items():
            tools[name] = ToolUsage(count=tool.count, terms=tool.terms, partners=tool.partners)
    for name, new in learned.items():
        tools[name] = _with_examples(tools.get(name, _UNUSED), new)
    needed: Counter[str] = Counter()
    queries = []
    for example in examples:
        needed.update(example.names)
        queries.append(word_set(example.text))
    return Usage(
        examples=usage.examples + len(examples),
        tools=dict(sorted(tools.items())),
        styles=with_source(usage.styles, queries, needed),
        encoder=encoder or usage.encoder,
    )


def _with_examples(old: ToolUsage, new: ToolExamples) -> ToolUsage:
    # New terms come first, so that they win ties for the last places and a full table can still learn.
    counts: Counter[int] = Counter()
    for text in new.texts:
        counts.update(map(hashed, dict.fromkeys(terms(text))))
    counts.update(old.terms)
    partners = new.partners + Counter(old.partners)
    vector = old.vector
    length = old.length
    embedded = old.embedded + len(new.vectors)
    if new.vectors:
        total = np.sum(new.vectors, axis=0)
        if old.embedded:
            total = total + old.embedded * mean_vector(old)
        quantised = np.round(127 * total / (np.abs(total).max() or 1)).astype(np.int8)
        vector = b64encode(quantised.tobytes()).decode()
        length = round(float(np.linalg.norm(total)) / embedded, 4)
    return ToolUsage(
        count=old.count + len(new.texts),
        terms=dict(counts.most_common(MAX_TERMS)),
        partners=dict(partners.most_common(MAX_PARTNERS)),
        vector=vector,
        length=length,
        embedded=embedded,
    )
