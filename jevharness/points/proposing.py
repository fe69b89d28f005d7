"""Whole calls from deciders that answer questions, alone or beside the learned one."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jevharness.config import Points
from jevharness.conversation import Conversation
from jevharness.deciders import Decider, Proposal
from jevharness.deciders.deadline import Deadline
from jevharness.deciders.registry import Named
from jevharness.points.calls import argument_options, argument_wording, tool_options
from jevharness.points.questions import ask, state_text

MAX_TOOLS = 2
"""The arguments of each take a request."""


def proposer(
    points: Points, deciders: Mapping[str, Named], permitted: Collection[str], learned: Decider | None
) -> Decider:
    tool, argument = deciders.get(points.tool.decider), deciders.get(points.argument.decider)
    return learned if learned and not tool and not argument else Asking(points, permitted, learned, tool, argument)


def signature_of(points: Points, deciders: Mapping[str, Named]) -> str:
    names = points.tool.decider, points.argument.decider
    return " ".join(deciders[name].signature if name in deciders else name for name in names)


@dataclass(frozen=True)
class Asking:
    """Where `tool` or `argument` is None, the learned decider has that point."""

    points: Points
    permitted: Collection[str]
    learned: Decider | None
    tool: Named | None
    argument: Named | None

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        state = state_text(conversation)
        learned = self.learned.propose(conversation) if self.learned and not (self.tool and self.argument) else ()
        chances = {proposal.name: proposal.tool_confidence for proposal in learned}
        if self.tool:
            (chances,) = self.tool.answer([ask("tool", self.points.tool, state, tool_options(conversation))[0]])
        if not self.argument:
            return [replace(proposal, tool_confidence=chances.get(proposal.name, 0)) for proposal in learned]
        likely = sorted(chances.keys() & conversation.tools, key=lambda name: (-chances[name], name))[:MAX_TOOLS]
        return [
            self._call(self.argument, conversation, state, name, chances[name])
            for name in likely
            if chances[name] >= max(chances.values()) / 2
        ]

    def _call(self, decider: Named, conversation: Conversation, state: str, name: str, chance: float) -> Proposal:
        tool = conversation.tools[name]
        options = {each: argument_options(tool, each, state) for each in tool.parameters.get("required") or ()}
        if name not in self.permitted or not all(options.values()):
            return Proposal(name, {}, chance, 0.0)
        asked = [ask("argument", self.points.argument, state, o, argument_wording(tool, p)) for p, o in options.items()]
        answers = decider.answer([question for question, _ in asked]) if asked else []
        best = [next(iter(answer.items())) for answer in answers]
        arguments = {p: values[option] for p, (_, values), (option, _) in zip(options, asked, best, strict=True)}
        sources = dict.fromkeys(arguments, self.points.argument.decider)
        return Proposal(name, arguments, chance, math.prod(sure for _, sure in best), sources=sources)


@dataclass(frozen=True)
class Supervised:
    """A decider of the user's own, which may hang, fail or return nonsense."""

    decider: Decider
    deadline: Deadline

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        return self.deadline.run(lambda: _checked(self.decider.propose(conversation)))


def _checked(proposals: object) -> Sequence[Proposal]:
    if not isinstance(proposals, list | tuple) or not all(isinstance(each, Proposal) for each in proposals):
        raise TypeError(f"a decider must return a list of Proposal, not {type(proposals).__name__}")
    for each in proposals:
        if not all(0 <= chance <= 1 for chance in (each.tool_confidence, each.argument_confidence, each.asks_first)):
            raise ValueError("a decider's confidences must be from 0 to 1")
        json.dumps([each.name, dict(each.arguments), dict(each.sources)], allow_nan=False)
    return proposals
