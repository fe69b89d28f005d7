"""The learned decider at serving time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from jevharness.conversation import Conversation
from jevharness.deciders import Proposal
from jevharness.deciders.learned.candidates import Candidate, find_candidates
from jevharness.deciders.learned.forest import Floats, Forest, sigmoid
from jevharness.deciders.learned.lexicon import Lexicon
from jevharness.deciders.learned.scene import Reader, Scene

MAX_PROPOSALS = 12
MIN_CONFIDENCE = 0.05


class ToolModel(BaseModel):
    """For each tool, a logistic model on hashed words and state: is it called before the agent's next write?"""

    biases: list[float]
    weights: list[list[float]]

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.biases), np.array(self.weights).T.copy()

    def probabilities(self, terms: Sequence[int]) -> Floats:
        biases, weights = self._arrays
        return sigmoid(biases + weights.take(terms, axis=0).sum(axis=0) / len(terms) ** 0.5)


class LearnedDecider(BaseModel):
    tools: list[str]
    """The tools that it proposes."""
    reads: list[str]
    """The tools that counted as read-only when it was trained."""
    heads: list[str]
    """What `wanted` gives a chance for: each tool, then tools with their constants."""
    exact: bool = False
    """It was trained on the agent's very next call."""
    lexicon: Lexicon
    wanted: ToolModel
    made: Forest
    """Does the agent make this call before its next write?"""
    asked_first: Forest
    """If it does, does it speak first?"""

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.lexicon)

    def propose(self, conversation: Conversation) -> list[Proposal]:
        scene = Scene(conversation, self.reader, self.reads)
        return self.score(find_candidates(scene, self.lexicon, self.tools), scene.terms(self.exact))

    def score(self, candidates: Sequence[Candidate], terms: Sequence[int]) -> list[Proposal]:
        if not candidates:
            return []
        wanted = dict(zip(self.heads, self.wanted.probabilities(terms).tolist(), strict=True))
        rows = np.array(
            [[*candidate.row, wanted.get(candidate.head, 0.0)] for candidate in candidates], dtype=np.float64
        )
        made = self.made.probabilities(rows)
        best = [i for i in np.argsort(-made, kind="stable")[:MAX_PROPOSALS].tolist() if made[i] >= MIN_CONFIDENCE]
        if not best:
            return []
        proposals = []
        for i, asks_first in zip(best, self.asked_first.probabilities(rows[best]).tolist(), strict=True):
            (tool, _), arguments, sources, routine, _ = candidates[i]
            confidence = float(made[i])
            # A tool is at least as likely as its likeliest call, which comes first.
            wanted[tool] = sure = max(wanted[tool], confidence)
            proposals.append(Proposal(tool, arguments, sure, confidence / sure, asks_first, sources, routine))
        return proposals
