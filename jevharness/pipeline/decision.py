"""What was decided for one request. The journal's row and the public Verdict are both made from this."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from jevharness.conversation import Json, Message
from jevharness.policy.habits import Habits
from jevharness.reasons import Reason


@dataclass(frozen=True)
class StepDecision:
    reason: Reason
    message: Message | None = None
    """The local step."""
    reply: Json | None = None
    """The same, as the provider would have sent it."""
    confidence: float = 0
    answer: Json | None = None
    """What the decider proposed, and why each proposal was accepted or not."""
    answer_later: Callable[[], Json] | None = None
    """Asks a slow decider that is in shadow, off the request path."""
    error: str | None = None
    blocked_by: str | None = None
    changed: str = ""
    """The parts in which the request differs from the nearest profile."""
    is_unproven: bool = False
    is_live: bool = False
    """It would be answered locally if the decider were sure, or is in the control group."""
    is_control: bool = False
    scope: str = ""
    """What drift knows the profile by."""
    has_fewer_tools: bool = False
    """Fewer tools may be called than were calibrated."""
    habits: Habits | None = None
    """Of the agent, which a forced tool must keep to as a local one does."""
