"""The learned decider at serving time."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from jevharness.conversation import Conversation
from jevharness.deciders import Proposal
from jevharness.deciders.learned.candidates import find_candidates
from jevharness.deciders.learned.forest import Forest
from jevharness.deciders.learned.lexicon import Lexicon
from jevharness.deciders.learned.linear import Linear, Stack
from jevharness.deciders.learned.scene import Reader, Scene
from jevharness.deciders.learned.wording import Wording

MAX_PROPOSALS = 12
MIN_CONFIDENCE, MAX_CONFIDENCE = 0.05, 0.999
"""Trees that all agree give 1, which no sample can show, and a threshold of 1 must admit nothing."""
UNLIKELY = -3.5
"""Under these log-odds from the words alone, a tool's calls are not even listed."""
SOON = "soon "


class Readings(BaseModel):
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
    readings: Readings
    forest: Forest
    """Does the agent make this call before its next write, and does it speak first?"""

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.lexicon)

    def propose(self, conversation: Conversation) -> list[Proposal]:
        scene = Scene(conversation, self.reader, self.reads)
        wording, (of_state, of_call) = Wording(scene, self.exact), self.readings.stacks
        odds = of_state.all_of(wording.state)
        tools = [tool for tool in self.lexicon.signatures if odds.get(tool, UNLIKELY) > UNLIKELY]
        listed = find_candidates(scene, self.lexicon, self.tools, tools)
        if not (candidates := [each for each in listed if odds.get(each.head, UNLIKELY) > UNLIKELY]):
            return []
        rows = np.array([[*each.row, odds[each.head], odds[SOON + each.key[0]], 0] for each in candidates], np.float32)
        rows[:, -1] = of_call.each_of([each.key[0] for each in candidates], [*map(wording.about, candidates)])
        at_once, after_speaking = self.forest.chances(rows)
        made = (at_once + after_speaking).clip(max=MAX_CONFIDENCE).tolist()
        sure = {tool: min(0.5 + 0.5 * math.tanh(odds[tool] / 2), MAX_CONFIDENCE) for tool in tools}
        proposals = []
        for i in sorted(range(len(made)), key=made.__getitem__, reverse=True)[:MAX_PROPOSALS]:
            if (confidence := made[i]) < MIN_CONFIDENCE:
                break
            each, asks_first = candidates[i], float(after_speaking[i]) / confidence
            # Where the trees are surer than the words, the likeliest call's doubt is shared between the two points.
            sure[each.key[0]] = tool = max(sure[each.key[0]], confidence**0.5)
            proposals.append(
                Proposal(each.key[0], each.arguments, tool, confidence / tool, asks_first, each.sources, each.routine)
            )
        return proposals
