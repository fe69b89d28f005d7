"""What an agent's logs show about when it makes each call. A local call is made only in a state like those."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from pydantic import BaseModel

from jevharness.conversation import Call, Conversation, Message
from jevharness.deciders import Proposal
from jevharness.policy.forms import Form
from jevharness.policy.origins import Origin, placed_values
from jevharness.policy.results import read_result
from jevharness.policy.vocabulary import Vocabulary
from jevharness.reasons import Reason
from jevharness.text.sentences import salted, sentences_of


class ToolHabits(BaseModel, frozen=True):
    gates: list[dict[str, Form]] = []
    """Groups of tools, one of which nearly always comes first, with the results that the agent went on from."""
    after: dict[str, Form] = {}
    """The same for other tools that often come before it."""
    origins: dict[int, Origin] = {}
    """By the hash of the parameter."""
    max_calls: int = 1
    """The most that the agent made between two of the user's messages."""
    forbidden_by: frozenset[int] = frozenset()
    """The optional sentences of the prompt under which the agent does not call it."""

    def objection_to_state(self, name: str, conversation: Conversation, usual: Mapping[str, Form]) -> Reason | None:
        latest = latest_results(conversation)
        for gate in self.gates:
            tool = last_of(gate, latest)
            if tool is None:
                return Reason.OUT_OF_ORDER
            if not gate[tool].fits(read_result(conversation.messages[latest[tool]]).traits):
                return Reason.UNFAMILIAR_RESULT
            latest = {other: index for other, index in latest.items() if other not in gate}
        # What the LLM itself went on from no longer stands in the way.
        since = _last_llm_call(name, conversation)
        for tool, index in latest.items():
            form = self.after.get(tool) or usual.get(tool)
            if index > since and not (form and form.fits(read_result(conversation.messages[index]).traits)):
                return Reason.UNFAMILIAR_RESULT
        return None

    def explains(self, proposal: Proposal, conversation: Conversation) -> bool:
        values = placed_values(proposal.name, dict(proposal.arguments), conversation, self._vouches)
        for parameter, value, places in values:
            origin = self.origins.get(parameter)
            if not origin or not origin.explains(value, conversation, places, walks=self.max_calls > 1):
                return False
        return True

    def _vouches(self, call: Call, result: Message) -> bool:
        forms = [gate[call.name] for gate in self.gates if call.name in gate]
        return all(form.fits(read_result(result).traits) for form in forms)


class Habits(BaseModel):
    tools: dict[str, ToolHabits] | None = None
    """None where there are no logs to go by: the user's own decider, with the user's own thresholds."""
    results: dict[str, Form] = {}
    """Of each tool, where the agent went on from it to another of these tools, or to its next record."""
    vocabulary: Vocabulary | None = None
    salt: str = ""
    parallel: bool = False
    """The agent's loop has handled several calls in one reply."""
    error_rates: dict[str, float] = {}
    """How often each tool's result is a failure."""
    asks_first: list[str] = []
    """Tools whose local calls would usually come before the agent had spoken to the user."""
    max_left_out: float | None = None
    """How many calls a local reply may be expected to leave to the LLM, for an agent whose steps hold several."""
    min_confidence: float = 0
    """Whatever the threshold, where the logs that set it are only a part of the agent's traffic."""
    later: list[Habits] = []
    """From episodes since `learn`, which proved states that the logs did not have."""

    def objection_to_tool(self, name: str, conversation: Conversation) -> Reason | None:
        if self.tools is None:
            return None
        if (tool := self.tools.get(name)) is None:
            return Reason.OUT_OF_ORDER
        if self.vocabulary and not self.vocabulary.covers(conversation):
            return Reason.UNFAMILIAR_REQUEST
        if tool.forbidden_by and not tool.forbidden_by.isdisjoint(sentence_hashes(conversation.system, self.salt)):
            return Reason.SUSPENDED
        return tool.objection_to_state(name, conversation, self.results)

    def objection(self, proposal: Proposal, conversation: Conversation, beside: Sequence[Proposal]) -> Reason | None:
        """`beside` are the calls that the same reply already holds."""
        reason = self._objection(proposal, conversation, beside)
        if reason in (None, Reason.SUSPENDED):
            return reason
        return reason if all(later.objection(proposal, conversation, beside) for later in self.later) else None

    def _objection(self, proposal: Proposal, conversation: Conversation, beside: Sequence[Proposal]) -> Reason | None:
        if self.tools is None:
            return None
        if reason := self.objection_to_tool(proposal.name, conversation):
            return reason
        tool = self.tools[proposal.name]
        made = calls_this_turn(proposal.name, conversation) + sum(other.name == proposal.name for other in beside)
        if made >= tool.max_calls:
            return Reason.TOO_MANY_CALLS
        return None if tool.explains(proposal, conversation) else Reason.UNFAMILIAR_SOURCE


def sentence_hashes(prompt: str, salt: str) -> set[int]:
    return {salted(sentence.words, salt) for sentence in sentences_of(prompt)}


def latest_results(conversation: Conversation) -> dict[str, int]:
    """The position of each tool's last result."""
    return {call.name: index for index, call in conversation.answers.items()}


def last_of(tools: Collection[str], latest: dict[str, int]) -> str | None:
    return max(latest.keys() & tools, key=latest.__getitem__, default=None)


def calls_this_turn(name: str, conversation: Conversation) -> int:
    count = 0
    for message in reversed(conversation.messages):
        if message.role == "user":
            break
        count += sum(call.name == name for call in message.calls)
    return count


def _last_llm_call(name: str, conversation: Conversation) -> int:
    for index in range(len(conversation.messages) - 1, -1, -1):
        message = conversation.messages[index]
        if any(call.name == name for call in message.calls) and not message.local:
            return index
    return -1
