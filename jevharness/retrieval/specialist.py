"""A `Usage` laid over today's catalogue. Each part counts for as much as its evidence allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from jevharness.retrieval.arrays import Floats, Positions, Postings, summed, unit
from jevharness.retrieval.dense import DenseIndex
from jevharness.retrieval.learning import mean_vector
from jevharness.retrieval.styles import StyleDetector
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import Style, Usage, hashed

HALF_WEIGHT_EXAMPLES = 12
"""With this many examples, a tool's usage counts for half of what it can."""
SMOOTHING = 600
BACKGROUND_TERMS = 2000
MIN_TOOLS = 10
"""Terms and tools that usage is assumed to stand among, since a few examples cannot show which terms are common."""
TERM_PENALTY = 0.25
LENIENT_TERM_PENALTY = 0.1
MAX_QUERY_WEIGHT = 8.0
"""At most, past queries weigh this many times a tool's own description in its vector."""
CENTRING = 0.8
MAX_REPEATS = 6
"""The prior tells used tools from unused ones. Ranking the used by popularity would bury the rarer."""
HALF_PRIOR_EXAMPLES = 200
MIN_COOCCURRENCE = 0.75


class Bias(NamedTuple):
    """What a style of query leads us to expect."""

    prior: Floats
    """How much likelier each tool is than one that the style never needed, as a logarithm."""
    mask: Floats | None
    """1 for the tools whose usage counts and 0 for the rest. None for all."""


class Specialist:
    def __init__(self, usage: Usage, positions: Mapping[str, int]) -> None:
        self.usage = usage
        self.detector = StyleDetector(usage.styles)
        self._size = len(positions)
        self._tools = {name: tool for name, tool in usage.tools.items() if name in positions}
        self._rows = np.array([positions[name] for name in self._tools], np.intp)
        self.biases = [_bias(style, positions) for style in usage.styles]
        counts = np.array([tool.count for tool in self._tools.values()], float)
        self._trust = counts / (counts + HALF_WEIGHT_EXAMPLES)
        self._postings = self._index_terms()
        self._moved: tuple[Positions, Floats] | None = None

    def _index_terms(self) -> dict[int, Postings]:
        """Query likelihood with Dirichlet smoothing: a term counts as far as it is commoner for a tool than for all."""
        tools = self._tools.values()
        keys = np.fromiter(chain.from_iterable(tool.terms for tool in tools), np.int64)
        counts = np.fromiter(chain.from_iterable(tool.terms.values() for tool in tools), float)
        owners = np.repeat(np.arange(len(tools)), [len(tool.terms) for tool in tools]).astype(np.intp)
        distinct, term = np.unique(keys, return_inverse=True)
        background = counts.sum() * max(1, MIN_TOOLS / (len(tools) or 1)) + BACKGROUND_TERMS
        overall = (np.bincount(term, counts) + 1)[term] / background
        lengths = np.bincount(owners, counts)[owners]
        ratio = (counts / overall + SMOOTHING) / (lengths + SMOOTHING)
        weights = np.log(np.maximum(ratio, 1)) * self._trust[owners]
        order = np.argsort(term, kind="stable")
        rows = self._rows[owners][order]
        weights = weights[order]
        ends = np.cumsum(np.bincount(term)).tolist()
        spans = zip(distinct.tolist(), [0, *ends], ends, strict=False)
        return {key: (rows[start:end], weights[start:end]) for key, start, end in spans}

    def scores(self, words: Sequence[str], lenient: bool = False) -> Floats:
        """Lenient scores are for use beside vectors, which overrule chance likenesses themselves."""
        keys = list(map(hashed, dict.fromkeys(words)))
        scores = summed([self._postings[key] for key in keys if key in self._postings], self._size)
        # Any long query shares some words with past ones, so each word has a price that only a real match earns back.
        price = LENIENT_TERM_PENALTY if lenient else TERM_PENALTY
        scores[self._rows] = np.maximum(scores[self._rows] - price * len(keys) * self._trust, 0)
        return scores

    def familiarity(self, text: str) -> float:
        """How like a query is to those that some one tool was needed for, by the term."""
        words = list(dict.fromkeys(terms(text)))
        return float(self.scores(words).max(initial=0)) / (len(words) or 1)

    def moved(self, dense: DenseIndex) -> tuple[Positions, Floats]:
        """The tools whose vectors usage pulls towards the queries that needed them, and where to.

        `dense` must be of the model that made the usage's vectors.
        """
        if self._moved is None:
            kept = np.array([tool.embedded > 0 for tool in self._tools.values()], bool)
            tools = [tool for tool, keep in zip(self._tools.values(), kept, strict=True) if keep]
            rows = self._rows[kept]
            means = np.array([mean_vector(tool) for tool in tools]).reshape(len(rows), dense.encoder.width)
            counts = np.array([tool.embedded for tool in tools], float)[:, None]
            # What all queries have in common would draw every query to the tools that happen to have examples.
            common = means.sum(axis=0) / (len(means) + 1)
            pull = MAX_QUERY_WEIGHT * counts / (counts + MAX_QUERY_WEIGHT * HALF_WEIGHT_EXAMPLES)
            own = dense.matrix[rows]
            lengths = np.linalg.norm(own, axis=1, keepdims=True)
            self._moved = rows, lengths * unit(own + pull * (means - CENTRING * common))
        return self._moved

    def partners(self, name: str) -> dict[str, float]:
        """A cautious share of the examples with this tool that needed each other tool too."""
        if not (tool := self._tools.get(name)):
            return {}
        shares = {}
        for other, count in tool.partners.items():
            if count > 1 and other in self._tools:
                shares[other] = (count - 1) / (tool.count + 1)
        return shares

    def companions(self, names: Sequence[str]) -> list[str]:
        """The tools that these are hardly ever needed without."""
        found = []
        for name in names:
            for other, share in self.partners(name).items():
                if share >= MIN_COOCCURRENCE:
                    found.append(other)
        return found

    def shares(self) -> dict[str, float]:
        """The share of all examples that needed each tool."""
        return {name: tool.count / (self.usage.examples + 1) for name, tool in self._tools.items()}


def _bias(style: Style, positions: Mapping[str, int]) -> Bias:
    """Good-Turing: tools needed only once show how often the next query will need one that was never seen."""
    prior, mask = np.zeros((2, len(positions)))
    once = 1 + sum(count == 1 for count in style.tools.values())
    for name, count in style.tools.items():
        if name in positions:
            prior[positions[name]] = np.log1p(min(count - 1, MAX_REPEATS) * len(positions) / once)
            mask[positions[name]] = 1
    return Bias(prior * style.examples / (style.examples + HALF_PRIOR_EXAMPLES), mask)
