"""`ToolIndex`: plan, retrieve, select."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from jevharness.conversation import Conversation
from jevharness.retrieval.cards import Card, CatalogueError, read_catalogue
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import Usage
from jevharness.wire import format_of

Query = str | Sequence[Any] | Conversation


class ToolIndex:
    def __init__(
        self,
        tools: Iterable[Any],
        *,
        embeddings: bool | str = True,
        cache: str | PathLike[str] | None = None,
        usage: Usage | None = None,
    ) -> None:
        self._tools = read_catalogue(tools)
        self.usage = usage or Usage()

    @cached_property
    def _keywords(self) -> Any:
        import bm25s

        index = bm25s.BM25()
        cards = map(Card.of, self._tools)
        index.index([[*terms(card.text), " "] for card in cards], show_progress=False)
        return index

    def _scores(self, query: Query) -> Any:
        if isinstance(query, str):
            query = [{"role": "user", "content": query}]
        if not isinstance(query, Conversation):
            query = format_of({"messages": query}).parse({"messages": query})
        said = " ".join(message.text for message in query.messages if message.role == "user")
        scores = np.zeros(len(self._tools))
        for text, weight in ((said, 1), (query.system, 0.7)):
            if self._tools and (words := sorted(set(terms(text)))):
                found = self._keywords.get_scores(words)
                scores += weight * found / (found.max() or 1)
        return scores + [self.usage.counts.get(tool.name, 0) / (self.usage.examples or 1) for tool in self._tools]

    def shortlist(self, query: Query, k: int) -> list[str]:
        return [self._tools[i].name for i in np.argsort(-self._scores(query), kind="stable")[:k]]

    def search(self, query: Query, k: int = 15) -> list[str]:
        return self.shortlist(query, k) if query else []

    def select(self, query: Query) -> list[str]:
        return self.search(query, 1)

    def learn(self, examples: Iterable[tuple[Query, Sequence[str]]]) -> None:
        used = [names for _, names in examples]
        counts = Counter(name for names in used for name in dict.fromkeys(names))
        if unknown := counts.keys() - {tool.name for tool in self._tools}:
            raise CatalogueError(f"The examples name tools that are not in the catalogue: {sorted(unknown)[:5]}.")
        self.usage = Usage(examples=self.usage.examples + len(used), counts=counts + Counter(self.usage.counts))
