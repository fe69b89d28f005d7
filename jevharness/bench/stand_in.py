"""The scripted stand-in for the gym's LLM, in this process, counted as a real one is."""

from __future__ import annotations

from dataclasses import dataclass

from jevharness.calibration.prices import CHARACTERS_PER_TOKEN
from jevharness.conversation import Json
from jevharness.formats.chat import CHAT
from jevharness.gym.scripted import next_message

SCRIPTED = "scripted"
ERROR_RATE = 0.005


@dataclass
class StandIn:
    error_rate: float = ERROR_RATE
    name: str = SCRIPTED
    calls: int = 0
    tokens: int = 0
    spent: float = 0

    def __call__(self, request: Json) -> Json:
        conversation = CHAT.parse(request)
        message = next_message(conversation, self.error_rate)
        self.calls += 1
        self.tokens += (conversation.size + message.size) // CHARACTERS_PER_TOKEN
        return CHAT.render(request, message)
