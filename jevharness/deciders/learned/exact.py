"""Steps that cannot be taken back, writes and the end of a task: the agent's very next call, in a familiar state."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from pydantic import BaseModel

from jevharness.conversation import Conversation
from jevharness.deciders import FINISH, Proposal
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.reading import MAX_RESULT, is_relayed, is_status
from jevharness.deciders.learned.terms import MAX_PROSE
from jevharness.text.documents import parse_document
from jevharness.text.privacy import hashed

MIN_CONFIDENCE = 0.8
"""The bound is on the average, which would hide a few doubtful calls among many sure ones."""

_TOKEN = re.compile(r"[\w#@'’+-]+(?:\.[\w@-]+)*|[^\w\s]")
_VALUE = re.compile(r"[\d@]")


def traits(conversation: Conversation) -> set[int]:
    """The user's pairs of words, the results' fields and statuses, and the calls so far."""
    found = {hashed(" ".join(sorted({call.name for call in conversation.calls})))}
    for index, message in enumerate(conversation.messages):
        if message.role == "user" or index in conversation.answers:
            tool = conversation.answers[index].name if message.role == "tool" else ""
            read = _traits_of if len(message.text) < 8000 else _traits_of.__wrapped__
            found |= read(tool, message.text, message.failed)
    return found


@lru_cache(maxsize=4096)
def _traits_of(tool: str, text: str, failed: bool) -> frozenset[int]:
    found = {f"{tool} {failed}"} if tool else set()
    document = parse_document(text[:MAX_RESULT]) if tool else text
    if isinstance(document, dict):
        found.update(f"{tool} {key} {value if is_status(value) else ''}" for key, value in document.items())
    elif not tool or is_relayed(text):
        words = ["<value>" if _VALUE.search(word) else word for word in _TOKEN.findall(text[:MAX_PROSE].lower())]
        pairs = pairwise(["^", *words, "$" if len(text) <= MAX_PROSE else text])
        found.update(" ".join((tool, *pair)) for pair in pairs)
    else:
        found.add(f"{tool} {_VALUE.sub('', text[:200]).lower()}")
    return frozenset(map(hashed, found))


class WriteCalibration(BaseModel):
    """The evidence for one tool. Without a threshold it is left to the LLM."""

    threshold: float | None
    tasks: int
    error_bound: float
    familiar: set[int]
    """The traits of the states in which the agent made this call."""


def next_call(decider: LearnedDecider, conversation: Conversation) -> Proposal | None:
    """Only one call can be the very next, so whatever chance another has counts against the likeliest."""
    proposals = decider.propose(conversation)
    if not proposals:
        return None
    best = proposals[0]
    if len(proposals) > 1:
        lead = best.confidence - proposals[1].confidence
        best = replace(best, argument_confidence=lead / best.tool_confidence)
    return best if best.confidence >= MIN_CONFIDENCE else None


def propose_exact(
    decider: LearnedDecider, writes: dict[str, WriteCalibration], conversation: Conversation
) -> Proposal | None:
    best = next_call(decider, conversation)
    write = best and writes.get(best.name)
    if not best or not write or write.threshold is None or best.confidence < write.threshold:
        return None
    if best.name == FINISH and (conversation.must_call or conversation.output):
        return None
    return best if traits(conversation) <= write.familiar else None
