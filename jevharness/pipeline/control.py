"""The control group: a share of episodes left wholly to the LLM.

An episode is drawn at its first tool call. Many episodes open alike, so there the draw is random; later it is a hash
of the history. From then on a local call id shows that an episode is not in the group, and the journal that it is.
A named episode is drawn by its name, so that `wrap()` and `Harness.decide` agree.
"""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import dropwhile

from jevharness.conversation import Conversation, Message, dialogue_digests, digest
from jevharness.pipeline.episodes import current_name
from jevharness.storage.journal import Journal
from jevharness.storage.steps import in_control


class ControlGroup:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unwritten: deque[str] = deque(maxlen=256)

    def holds(self, conversation: Conversation | None, share: float) -> bool:
        """Without a conversation, only a named episode is drawn."""
        if share == 0 or (conversation and conversation.has_local_steps):
            return False
        if name := current_name.get():
            return _is_drawn(digest(name), share)
        if conversation is None:
            return False
        if share == 1:
            return True
        history = _until_first_call(conversation.messages)
        if conversation.calls:
            return history in self._unwritten or bool(self._journal.read(partial(in_control, history=history)))
        return _is_drawn(history if _was_answered(conversation.messages) else secrets.token_hex(4), share)

    def admit(self, conversation: Conversation, reply: Message) -> bool:
        """Note the LLM's reply to a request that was drawn. True if that settles the episode's place in the group."""
        if conversation.calls or not reply.calls:
            return False
        self._unwritten.append(_until_first_call((*conversation.messages, reply)))
        return True


def _is_drawn(hexadecimal: str, share: float) -> bool:
    return int(hexadecimal[:8], 16) < share * 2**32


def _was_answered(messages: Sequence[Message]) -> bool:
    since_user = dropwhile(lambda message: message.role != "user", messages)
    return any(message.role == "assistant" for message in since_user)


def _until_first_call(messages: Sequence[Message]) -> str:
    history = "0"
    for message, history in zip(messages, dialogue_digests(messages), strict=True):
        if message.calls:
            return history
    return history
