"""The default planner: the user's clauses, from the whole conversation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jevharness.conversation import Conversation, Message
from jevharness.errors import WireError
from jevharness.formats import format_of
from jevharness.formats.format import plain
from jevharness.retrieval.clauses import clauses
from jevharness.retrieval.stages import Step
from jevharness.retrieval.terms import has_terms, terms

Query = str | Sequence[Any] | Conversation

MAX_TURNS = 6
MAX_PARTS = 12
MAX_MESSAGE = 4000
MAX_SYSTEM = 20_000
TURN_DECAY = 0.7
"""What a turn weighs against the next one that says something."""
SYSTEM_WEIGHT = 0.8
OFFER_WEIGHT = 0.5
SHORT_ANSWER = 2


def conversation_of(query: Query) -> Conversation:
    if isinstance(query, Conversation):
        return query
    if isinstance(query, str):
        return Conversation((Message("user", query),))
    if not isinstance(query, list | tuple):
        raise WireError(f"a query is a string, a list of messages or a Conversation, not {type(query).__name__}")
    are_messages = all("role" in plain(item) for item in query)
    request = {"messages" if are_messages else "input": query}
    return format_of(request).parse(request)


def abridged(text: str, limit: int = MAX_MESSAGE) -> str:
    """People put their request before or after what they paste."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def user_turns(conversation: Conversation) -> list[str]:
    """The user's latest messages that say something, oldest first. Failing any, the last one."""
    texts = [message.text for message in conversation.messages if message.role == "user" and message.text.strip()]
    turns: list[str] = []
    for text in map(abridged, reversed(texts)):
        if has_terms(text):
            turns.insert(0, text)
        if len(turns) == MAX_TURNS:
            break
    return turns or [abridged(text) for text in texts[-1:]]


def said(conversation: Conversation) -> str:
    return "\n".join(user_turns(conversation))


class ClausePlanner:
    """Cuts each turn into clauses. Earlier turns count for less, and "yes, do it" does not push them out."""

    def plan(self, conversation: Conversation) -> list[Step]:
        turns = user_turns(conversation)[::-1]
        parts = []
        for age, turn in enumerate(turns):
            for part in _parts(turn):
                parts.append(Step(part, TURN_DECAY**age))
        del parts[2 * MAX_PARTS :]
        if offer := _offer(conversation):
            parts.append(Step(offer, OFFER_WEIGHT))
        if len(parts) > 1:
            steps = [Step("\n".join(turns), kind="whole"), *parts]
        else:
            steps = list(map(Step, turns[:1]))
        if system := conversation.system.strip():
            # "Hello" has a vector like any text, and its neighbours would crowd out the prompt's tools.
            return [*(steps if parts else ()), Step(abridged(system, MAX_SYSTEM), SYSTEM_WEIGHT, "context")]
        return steps


def _parts(turn: str) -> list[str]:
    parts = list(dict.fromkeys(clauses(turn)))
    if len(parts) <= MAX_PARTS:
        return parts
    return parts[: MAX_PARTS // 2] + parts[-MAX_PARTS // 2 :]


def _offer(conversation: Conversation) -> str:
    """What the agent last said, if the user's answer is too short to stand without it."""
    spoken = [message for message in conversation.messages if message.role != "tool" and message.text.strip()]
    last = max((i for i, message in enumerate(spoken) if message.role == "user"), default=0)
    # A greeting before the user's first message offers nothing.
    if last < 2 or spoken[last - 1].role != "assistant" or len(terms(abridged(spoken[last].text))) > SHORT_ANSWER:
        return ""
    return " ".join(clauses(abridged(spoken[last - 1].text))[-2:])
