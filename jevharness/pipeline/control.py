"""The control group: a share of episodes left wholly to the LLM.

An episode is drawn at its first tool call. Many episodes open alike, so there the draw is random; later it is a hash
of the history. From then on a local call id shows that an episode is not in the group, and the journal whether it is,
even once those calls are trimmed from the history.
A named episode is drawn by its name, so that `wrap()` and `Harness.decide` agree.
"""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Sequence
from itertools import dropwhile

from jevharness.conversation import Conversation, Message, digest
from jevharness.following import Dialogue
from jevharness.pipeline.episodes import current_name, predecessors_of
from jevharness.storage.journal import Journal
from jevharness.storage.predecessors import Predecessor, reply_key


class ControlGroup:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._replies: deque[str] = deque(maxlen=256)
        """The group's latest, for when the journal has not taken them."""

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
        dialogue = Dialogue(conversation)
        is_under_way = dialogue.replied or dialogue.is_resumed
        found = predecessors_of(dialogue, self._journal) if is_under_way else []
        if found and all(earlier.row["control"] for earlier in found):
            return True
        if self._is_remembered(dialogue, found):
            return True
        if any(map(_was_drawn, found)) or (conversation.calls and not found):
            return False
        return _is_drawn(dialogue.digests[-1] if _was_answered(dialogue.messages) else secrets.token_hex(4), share)

    def admit(self, conversation: Conversation, reply: Message, is_named: bool) -> bool:
        """Note the LLM's reply to a request that was drawn. True if the episode's place in the group is settled."""
        if not conversation.calls and not reply.calls and not is_named:
            return False
        dialogue = Dialogue(conversation.with_messages((*conversation.messages, reply)))
        self._replies.append(reply_key(dialogue, len(dialogue.messages)))
        return True

    def _is_remembered(self, dialogue: Dialogue, found: list[Predecessor]) -> bool:
        is_written = any(earlier.overlap.length >= dialogue.replied for earlier in found)
        return not is_written and dialogue.replied > 0 and reply_key(dialogue, dialogue.replied) in self._replies


def _was_drawn(earlier: Predecessor) -> bool:
    """An agent that is not live draws nothing, so the one that takes over from it does."""
    return bool(earlier.trail.calls) and (earlier.is_own or bool(earlier.row["live"]))


def _is_drawn(hexadecimal: str, share: float) -> bool:
    return int(hexadecimal[:8], 16) < share * 2**32


def _was_answered(messages: Sequence[Message]) -> bool:
    since_user = dropwhile(lambda message: message.role != "user", messages)
    return any(message.role == "assistant" for message in since_user)
