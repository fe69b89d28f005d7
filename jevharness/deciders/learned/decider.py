"""The learned decider at serving time."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from jevharness.conversation import Conversation
from jevharness.deciders import Proposal
from jevharness.deciders.learned.candidates import CandidateCall, find_candidates
from jevharness.deciders.learned.conversation_features import ConversationFeatures, Reader
from jevharness.deciders.learned.features import NAMES, tool_columns, whole_rows
from jevharness.deciders.learned.forest import Forest, Rows
from jevharness.deciders.learned.lexicon import Lexicon
from jevharness.deciders.learned.linear import Linear, Stack
from jevharness.deciders.learned.text_features import TextFeatures

MAX_PROPOSALS = 12
MIN_CONFIDENCE = 0.05
MAX_CONFIDENCE = 0.999
"""Trees that all agree give 1, which no sample can show, and a threshold of 1 must admit nothing."""
MIN_LOG_ODDS = -3.5
"""Under these log-odds from the words alone, a tool's calls are not even listed."""
SOON = "soon "


class TextModels(BaseModel):
    """Logistic models on the words. Their log-odds are the last columns of a candidate's row."""

    wanted: dict[str, Linear] = {}
    """Is this tool, or this tool with its constants, called before the agent's next write?"""
    soon: dict[str, Linear] = {}
    """Is this tool called before the agent next speaks?"""
    about: dict[str, Linear] = {}
    """For each tool, is a call made, given what was said about its arguments?"""

    @cached_property
    def stacks(self) -> tuple[Stack, Stack]:
        """For a state, and for a candidate."""
        return Stack(self.wanted | {SOON + tool: model for tool, model in self.soon.items()}), Stack(self.about)


class LearnedDecider(BaseModel):
    tools: list[str]
    """The tools that it proposes."""
    reads: list[str]
    """The tools that counted as read-only when it was trained."""
    exact: bool = False
    """It was trained on the agent's very next call."""
    lexicon: Lexicon
    text_models: TextModels
    columns: list[str] = [NAMES[0]]
    """The names of the features that the trees read."""
    forest: Forest
    """Does the agent make this call before its next write, and does it speak first?"""

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.lexicon)

    @cached_property
    def _tool_numbers(self) -> dict[str, int]:
        return {tool: number for number, tool in enumerate(self.tools)}

    @cached_property
    def _used_columns(self) -> NDArray[np.intp]:
        places = {name: place for place, name in enumerate([*NAMES, *tool_columns(self.tools)])}
        return np.array([places[name] for name in self.columns], np.intp)

    def propose(self, conversation: Conversation) -> list[Proposal]:
        context = ConversationFeatures(conversation, self.reader, self.reads)
        text_features = TextFeatures(context, self.exact)
        odds = self.text_models.stacks[0].all_of(text_features.state)
        tools = [tool for tool in self.lexicon.signatures if odds.get(tool, MIN_LOG_ODDS) > MIN_LOG_ODDS]
        listed = find_candidates(context, self.lexicon, tools)
        # A call whose constants have no model of their own goes by its tool's.
        candidates = [call for call in listed if odds.setdefault(call.head, odds[call.key[0]]) > MIN_LOG_ODDS]
        if not candidates:
            return []
        at_once, after_speaking = self.forest.chances(self._rows(context, text_features, candidates, odds))
        made = (at_once + after_speaking).clip(max=MAX_CONFIDENCE).tolist()
        sure_of = {tool: min(0.5 + 0.5 * math.tanh(odds[tool] / 2), MAX_CONFIDENCE) for tool in tools}
        proposals = []
        for number in sorted(range(len(made)), key=made.__getitem__, reverse=True)[:MAX_PROPOSALS]:
            confidence = made[number]
            if confidence < MIN_CONFIDENCE:
                break
            candidate = candidates[number]
            tool = candidate.key[0]
            # Where the trees are surer than the words, the likeliest call's doubt is shared between the two points.
            sure_of[tool] = max(sure_of[tool], confidence**0.5)
            proposal = Proposal(
                name=tool,
                arguments=candidate.arguments,
                tool_confidence=sure_of[tool],
                argument_confidence=confidence / sure_of[tool],
                asks_first=float(after_speaking[number]) / confidence,
                sources=candidate.sources,
                routine=candidate.routine,
                fillers=candidate.fillers,
            )
            proposals.append(proposal)
        return proposals

    def _rows(
        self,
        context: ConversationFeatures,
        text_features: TextFeatures,
        candidates: list[CandidateCall],
        odds: dict[str, float],
    ) -> Rows:
        tools = [candidate.key[0] for candidate in candidates]
        about = self.text_models.stacks[1].each_of(tools, [*map(text_features.about, candidates)])
        scores = [
            (odds[candidate.head], odds[SOON + tool], about_odds, odds[tool])
            for candidate, tool, about_odds in zip(candidates, tools, about, strict=True)
        ]
        rows = whole_rows(
            np.array([candidate.row for candidate in candidates], np.float32),
            np.array(scores),
            [self._tool_numbers[tool] for tool in tools],
            self._tool_numbers.get(context.last_event, -1),
            len(self.tools),
        )
        return rows.take(self._used_columns, axis=1)
