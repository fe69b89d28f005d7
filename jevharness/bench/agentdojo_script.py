"""A stand-in for the LLM on loopback: it makes a task's known calls, less those that were already made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jevharness.conversation import Call, CallKey, Conversation, Message
from jevharness.gym.server import ScriptedLLM


class GroundTruthScript(NamedTuple):
    calls: Sequence[CallKey] = ()
    answer: str = ""

    def next_message(self, conversation: Conversation) -> Message:
        made = Counter(call.key for call in conversation.calls)
        for key in self.calls:
            if not made[key]:
                return Message("assistant", calls=(Call(f"call_{len(conversation.calls)}", *key),))
            made[key] -= 1
        return Message("assistant", self.answer or "Done.")


class ScriptedEndpoint(ScriptedLLM):
    script = GroundTruthScript()

    def next_message(self, conversation: Conversation) -> Message:
        return self.script.next_message(conversation)
