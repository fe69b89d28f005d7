"""`ToolIndex`: plan, retrieve, select."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, get_args

from jevharness.conversation import Conversation, Toolset
from jevharness.retrieval import learning, routing
from jevharness.retrieval.cards import Card, read_catalogue
from jevharness.retrieval.dense import DenseIndex
from jevharness.retrieval.files import read_usage
from jevharness.retrieval.hybrid import HybridRetriever, ScanRetriever
from jevharness.retrieval.keywords import KeywordIndex
from jevharness.retrieval.planner import ClausePlanner, Query, conversation_of, said
from jevharness.retrieval.ranking import ranking
from jevharness.retrieval.routing import Route
from jevharness.retrieval.selector import ClauseSelector
from jevharness.retrieval.specialist import Bias, Specialist
from jevharness.retrieval.stages import Candidate, Found, Planner, Retriever, Selector, Step
from jevharness.retrieval.usage import Usage
from jevharness.retrieval.vectors import choose_model, embed_catalogue
from jevharness.runtime.background import Background, undisturbed
from jevharness.runtime.pacing import paced

MAX_INLINE = 2000
DEPTH = 20
FALLBACK_TOOLS = 15
"""How many tools `select` gives when nothing matches."""

_CLAUSES = ClausePlanner()
_ROUTES = get_args(Route)


class Explanation(NamedTuple):
    plan: list[Found]
    ranking: dict[str, float]
    """What `search` returns, with the number of steps that each tool is expected to serve."""
    selected: list[str]
    model: str | None
    """The embedding model that took part."""


class ToolIndex:
    """Finds the tools that a request needs. Safe to share between threads, and to use after a fork.

    `tools` are in any provider's shape or MCP's. `embeddings` is True for the default model if the extra is installed,
    a hub name or a folder, or False for keywords alone. `cache` is the folder for vectors. `usage` is what an earlier
    index learned. `specialist` is a model from `jevharness train retriever`, for queries in the styles that it learned.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        embeddings: bool | str | PathLike[str] = True,
        cache: str | PathLike[str] | None = None,
        usage: Usage | None = None,
        specialist: str | PathLike[str] | None = None,
        planner: Planner | None = None,
        retriever: Retriever | None = None,
        selector: Selector | None = None,
    ) -> None:
        catalogue = read_catalogue(tools)
        self.tools = Toolset(catalogue)
        self._names = list(self.tools)
        self._positions = {name: position for position, name in enumerate(self._names)}
        self._planner = planner or _CLAUSES
        self._retriever = retriever
        self._selector = selector or ClauseSelector()
        if specialist is not None and usage is None:
            usage = read_usage(Path(specialist))
        self._specialist: Specialist | None = None
        if usage and usage.examples:
            self._specialist = Specialist(usage, self._positions)
        self._learning = threading.Lock()
        self._model = choose_model(embeddings)
        # The working directory may have changed by the time that a background thread gets to it.
        cache = None if cache is None else Path(cache).absolute()
        self._keywords = Background(lambda: KeywordIndex([Card.of(tool) for tool in paced(catalogue)]))
        self._dense = Background(partial(embed_catalogue, catalogue, self._model, cache, embeddings is not True))
        self._tuned = Background(partial(embed_catalogue, catalogue, choose_model(specialist or False), cache, True))
        if catalogue and not retriever:
            self._keywords.peek()
            self._dense.peek()
            if specialist:
                self._tuned.peek()

    @property
    def usage(self) -> Usage:
        """All that was learned. Store it as JSON, and pass it to a later index as `usage=`."""
        if self._specialist:
            return self._specialist.usage
        return Usage()

    def wait(self) -> None:
        """Return once the index is whole. From then on `shortlist` always gives one answer to one query."""
        if self._names:
            self._keywords.wait()
            self._dense.wait()
            self._tuned.wait()

    def search(self, query: Query, k: int = 15, *, route: Route = "blend") -> list[str]:
        """The k likeliest tools, best first. If fewer match, others fill the list."""
        conversation = conversation_of(query)
        return self._search(conversation, k, self._routed(route, [conversation]))

    def select(self, query: Query) -> list[str]:
        """The tools that the request needs, however many. If none matches, a wider list."""
        return self.explain(query).selected

    def explain(self, query: Query, k: int = FALLBACK_TOOLS) -> Explanation:
        """What `search` and `select` return, and how they got there."""
        conversation = conversation_of(query)
        routed = self._routed("blend", [conversation])
        if not (plan := self._find(conversation, k, routed)):
            return Explanation([], {}, [], None)
        needs = ranking(plan, routed.specialist)
        chosen = [name for name in self._selector.select(conversation, plan, self.tools) if name in self.tools]
        if routed.specialist and isinstance(self._selector, ClauseSelector):
            chosen += routed.specialist.companions(chosen)
        ranked = {name: needs.get(name, 0.0) for name in self._filled(needs, k)}
        selected = list(dict.fromkeys(chosen)) or self._filled(needs, FALLBACK_TOOLS)
        has_vectors = not self._retriever and self._dense.peek()
        return Explanation(plan, ranked, selected, self._model if has_vectors else None)

    def shortlist(self, query: Query, k: int) -> list[str]:
        """Exactly k tools, or all, for a conversation to start with, from as much of the index as is ready.

        It uses the built-in planner and retriever, since replacements may wait for a network.
        """
        return self._filled(self.needs(query, k), k)

    def needs(self, query: Query, k: int) -> dict[str, float]:
        """What `shortlist` goes by: the tools that match, with the number of steps that each is expected to serve."""
        if not self._names:
            return {}
        conversation = conversation_of(query)
        routed = self._routed("blend", [conversation])
        keywords = self._keywords.peek()
        if len(self._names) <= MAX_INLINE:
            keywords = self._keywords.wait()
        retriever = self._hybrid(keywords, routed, Background.peek) if keywords else self._scan
        steps = _CLAUSES.plan(conversation)
        plan = list(map(Found, steps, retriever.retrieve(steps, max(k, DEPTH))))
        return ranking(plan, routed.specialist, habits=True)

    def retrieve(self, steps: Sequence[Step], k: int) -> list[list[Candidate]]:
        """The middle stage alone: up to k candidates for each step, from the catalogue without usage."""
        if self._names:
            return self._retrieve(steps, k, _GENERAL)
        return [[] for _ in steps]

    def learn(self, examples: Iterable[tuple[Query, Sequence[str]]]) -> None:
        """Add (query, the tools that it needed) pairs to what was learned. Examples of a new style repair routing."""
        if not (read := learning.read_examples(examples, self.tools)):
            return
        dense = self._dense.wait()
        encoder = dense.encoder if dense else None
        lessons = learning.examples_by_tool(read, self._positions, self._keywords.wait(), encoder)
        with undisturbed(), self._learning:
            usage = learning.with_examples(self.usage, read, lessons, encoder.fingerprint if encoder else "")
            self._specialist = Specialist(usage, self._positions)

    def route(self, queries: Iterable[Query]) -> Route:
        """Which retriever suits a batch from one source: the specialist if it knows their style, else the general."""
        return routing.route_batch(self._specialist, [said(conversation_of(query)) for query in queries])

    def search_batch(self, queries: Iterable[Query], k: int = 15) -> list[list[str]]:
        """`search` for queries from one source, routed together."""
        batch = list(map(conversation_of, queries))
        routed = self._routed(self.route(batch), batch)
        return [self._search(conversation, k, routed) for conversation in batch]

    def stream(self) -> QueryStream:
        """A searcher for queries that come one at a time."""
        return QueryStream(self)

    def _routed(self, route: Route, queries: Sequence[str | Conversation]) -> _Routed:
        if route not in _ROUTES:
            raise ValueError(f"{route!r} is not a route. Use {', '.join(_ROUTES)}.")
        if route == "general" or not (specialist := self._specialist):
            return _GENERAL
        texts = []
        for query in queries:
            texts.append(query if isinstance(query, str) else said(query))
        return _Routed(route, specialist, routing.bias(specialist, route, texts))

    def _search(self, conversation: Conversation, k: int, routed: _Routed) -> list[str]:
        plan = self._find(conversation, k, routed)
        if plan:
            return self._filled(ranking(plan, routed.specialist), k)
        return []

    def _find(self, conversation: Conversation, k: int, routed: _Routed) -> list[Found]:
        if not self._names or not (steps := self._planner.plan(conversation)):
            return []
        return list(map(Found, steps, self._retrieve(steps, max(k, DEPTH), routed)))

    def _retrieve(self, steps: Sequence[Step], k: int, routed: _Routed) -> list[list[Candidate]]:
        if not self._retriever:
            return self._hybrid(self._keywords.wait(), routed, Background.wait).retrieve(steps, k)
        known = []
        for _, candidates in zip(steps, self._retriever.retrieve(steps, k), strict=True):
            known.append([candidate for candidate in candidates if candidate.name in self.tools])
        return known

    def _hybrid(
        self, keywords: KeywordIndex, routed: _Routed, get: Callable[[Background[DenseIndex | None]], DenseIndex | None]
    ) -> HybridRetriever:
        tuned = None if routed.route == "general" else get(self._tuned)
        general = None if tuned and routed.route == "specialist" else get(self._dense)
        return HybridRetriever(self._names, keywords, list(filter(None, (general, tuned))), *routed[1:])

    def _filled(self, needs: dict[str, float], k: int) -> list[str]:
        return list(islice(chain(needs, (name for name in self._names if name not in needs)), max(k, 0)))

    @cached_property
    def _scan(self) -> ScanRetriever:
        return ScanRetriever(list(self.tools.values()))


class QueryStream:
    """Routes each query by the style of the latest few. Keep one for each source or connection."""

    def __init__(self, index: ToolIndex) -> None:
        self._index = index
        self._recent: deque[str] = deque(maxlen=routing.WINDOW)
        self.route: Route = "blend"
        """The route that the last query took."""

    def search(self, query: Query, k: int = 15) -> list[str]:
        conversation = conversation_of(query)
        self._recent.append(said(conversation))
        index = self._index
        recent = list(self._recent)
        self.route = route = routing.route_latest(index._specialist, recent)
        if route != "specialist":
            recent = recent[-1:]
        return index._search(conversation, k, index._routed(route, recent))


class _Routed(NamedTuple):
    route: Route
    specialist: Specialist | None
    bias: Bias | None


_GENERAL = _Routed("general", None, None)
