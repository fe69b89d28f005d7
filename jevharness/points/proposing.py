"""Whole calls from deciders that answer questions: alone, beside the learned one, or in a chain."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from jevharness.config import Points, chain_of
from jevharness.conversation import Conversation
from jevharness.deciders import Decider, Proposal
from jevharness.deciders.chain import Tuning
from jevharness.deciders.registry import Named, chain_signature
from jevharness.points.calls import argument_options, argument_wording, tool_options
from jevharness.points.questions import ask, state_text
from jevharness.runtime.deadline import Deadline

MAX_TOOLS = 2
"""The arguments of each take a request."""

Doubt = Callable[[Proposal], object]
"""Gives a reason if a proposal is under the thresholds."""


def stages_of(points: Points) -> list[tuple[str, str]]:
    """The tool's and the argument's decider at each turn. The shorter chain stays with its last member."""
    tools = chain_of(points.tool.decider)
    arguments = chain_of(points.argument.decider)
    turns = range(max(len(tools), len(arguments)))
    return [(tools[: turn + 1][-1], arguments[: turn + 1][-1]) for turn in turns]


def tuned(deciders: Mapping[str, Named], name: str, point: str, tuning: Tuning) -> Named | None:
    """None for the learned decider."""
    named = deciders.get(name)
    return named and replace(named, temperature=tuning.temperature(point, named.signature))


def proposer(
    points: Points,
    deciders: Mapping[str, Named],
    permitted: Collection[str],
    learned: Decider | None,
    tuning: Tuning,
    doubt: Doubt,
) -> Decider:
    stages: list[Decider] = []
    for tool_name, name in stages_of(points)[: tuning.depth]:
        tool = tuned(deciders, tool_name, "tool", tuning)
        argument = tuned(deciders, name, "argument", tuning)
        alone = learned if not tool and not argument else None
        stages.append(alone or QuestionProposer(points, permitted, learned, tool, argument, name))
    if len(stages) == 1:
        return stages[0]
    return ProposerChain(stages, doubt)


def signature_of(points: Points, deciders: Mapping[str, Named]) -> str:
    return " ".join(chain_signature(point.decider, deciders) for point in (points.tool, points.argument))


@dataclass(frozen=True)
class ProposerChain:
    """Stops at the first stage that is sure of a call, even one that a rule then forbids: that is for the LLM."""

    stages: Sequence[Decider]
    doubt: Doubt

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        found: list[Proposal] = []
        for stage in self.stages:
            # Only the learned decider knows where this agent speaks to the user before it calls a tool.
            asks_first = {}
            for proposal in sorted(found, key=lambda proposal: proposal.confidence):
                asks_first[proposal.name] = proposal.asks_first
            new = []
            for proposal in stage.propose(conversation):
                new.append(replace(proposal, asks_first=max(proposal.asks_first, asks_first.get(proposal.name, 0))))
            repeated = {proposal.key for proposal in new}
            found = new + [proposal for proposal in found if proposal.key not in repeated]
            if not all(map(self.doubt, new)):
                break
        return found


@dataclass(frozen=True)
class QuestionProposer:
    """Where `tool` or `argument` is None, the learned decider has that point."""

    points: Points
    permitted: Collection[str]
    learned: Decider | None
    tool: Named | None
    argument: Named | None
    source: str
    """The name of the argument's decider."""

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        if self.learned and not (self.tool and self.argument):
            learned = self.learned.propose(conversation)
        else:
            learned = ()
        chances = {proposal.name: proposal.tool_confidence for proposal in learned}
        if self.tool:
            (chances,) = self.tool.answer([ask("tool", self.points.tool, conversation, tool_options(conversation))[0]])
        if not self.argument:
            return [replace(proposal, tool_confidence=chances.get(proposal.name, 0)) for proposal in learned]
        likely = sorted(chances.keys() & conversation.tools, key=lambda name: (-chances[name], name))[:MAX_TOOLS]
        proposals = []
        for name in likely:
            if chances[name] >= max(chances.values()) / 2:
                proposals.append(self._call(self.argument, conversation, name, chances[name]))
        return proposals

    def _call(self, decider: Named, conversation: Conversation, name: str, chance: float) -> Proposal:
        tool = conversation.tools[name]
        state = state_text(conversation)
        options = {}
        for parameter in tool.parameters.get("required") or ():
            options[parameter] = argument_options(tool, parameter, state)
        if name not in self.permitted or not all(options.values()):
            return Proposal(name, {}, chance, 0.0)
        questions = []
        values = {}
        for parameter, candidates in options.items():
            wording = argument_wording(tool, parameter)
            question, values[parameter] = ask("argument", self.points.argument, conversation, candidates, wording)
            questions.append(question)
        answers = decider.answer(questions) if questions else []
        arguments = {}
        confidence = 1.0
        for parameter, answer in zip(options, answers, strict=True):
            option, probability = next(iter(answer.items()))
            arguments[parameter] = values[parameter][option]
            confidence *= probability
        return Proposal(name, arguments, chance, confidence, sources=dict.fromkeys(arguments, self.source))


@dataclass(frozen=True)
class CheckedProposer:
    """A decider of the user's own, which may hang, fail or return nonsense."""

    decider: Decider
    deadline: Deadline

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        return self.deadline.run(lambda: _checked(self.decider.propose(conversation)))


def _checked(proposals: object) -> Sequence[Proposal]:
    if not isinstance(proposals, list | tuple) or not all(isinstance(proposal, Proposal) for proposal in proposals):
        raise TypeError(f"a decider must return a list of Proposal, not {type(proposals).__name__}")
    for proposal in proposals:
        confidences = (proposal.tool_confidence, proposal.argument_confidence, proposal.asks_first)
        if not all(0 <= confidence <= 1 for confidence in confidences):
            raise ValueError("a decider's confidences must be from 0 to 1")
        json.dumps([proposal.name, dict(proposal.arguments), dict(proposal.sources)], allow_nan=False)
    return proposals
