"""Steps that cannot be taken back, writes and the end of a task: the agent's very next call, in a familiar state."""

from __future__ import annotations

import re
from itertools import pairwise
from zlib import crc32

from pydantic import BaseModel

from jevharness.conversation import Conversation
from jevharness.deciders import FINISH, Proposal
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.documents import parse_document
from jevharness.deciders.learned.reading import MAX_PROSE, MAX_RESULT, is_status

_TOKEN = re.compile(r"[\w#@'’+-]+(?:\.[\w@-]+)*|[^\w\s]")
_VALUE = re.compile(r"[\d@]")


def traits(conversation: Conversation) -> set[int]:
    """The user's pairs of words, the results' fields and statuses, and the calls so far."""
    found = {" ".join(sorted({call.name for call in conversation.calls}))}
    for index, message in enumerate(conversation.messages):
        if message.role == "user":
            words = [
                "<value>" if _VALUE.search(word) else word for word in _TOKEN.findall(message.text[:MAX_PROSE].lower())
            ]
            found.update(
                map(" ".join, pairwise(["^", *words, "$" if len(message.text) <= MAX_PROSE else message.text]))
            )
        elif call := conversation.answers.get(index):
            document = parse_document(message.text[:MAX_RESULT])
            fields = document if isinstance(document, dict) else {"": _VALUE.sub("", message.text[:200]).lower()}
            found.add(f"{call.name} {message.failed}")
            found.update(
                f"{call.name} {key} {value if not key or is_status(value) else ''}" for key, value in fields.items()
            )
    return {crc32(trait.encode(errors="replace")) for trait in found}


class Licence(BaseModel):
    """The evidence for one tool. Without a threshold it is left to the LLM."""

    threshold: float | None
    tasks: int
    error_bound: float
    familiar: set[int]
    """The traits of the states in which the agent made this call."""


def propose_exact(decider: LearnedDecider, licences: dict[str, Licence], conversation: Conversation) -> Proposal | None:
    best = next(iter(decider.propose(conversation)), None)
    licence = best and licences.get(best.name)
    if not best or not licence or licence.threshold is None or best.confidence < licence.threshold:
        return None
    if best.name == FINISH and (conversation.must_call or conversation.output):
        return None
    return best if traits(conversation) <= licence.familiar else None
