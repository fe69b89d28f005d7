"""The episode that a request is in: its name, which can be given an outcome, and what came before in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Self

from jevharness.conversation import Conversation
from jevharness.deciders import Proposal
from jevharness.following import Dialogue, call_mark
from jevharness.reasons import Reason
from jevharness.storage.journal import Journal
from jevharness.storage.predecessors import Predecessor, find_predecessors

current_name: ContextVar[str | None] = ContextVar("jevharness_episode", default=None)


class NamedEpisode:
    """Within `with`, every harness and wrapped client in this thread or task records under this name."""

    def __init__(self, name: str, record_outcome: Callable[[bool], None]) -> None:
        self.name = name
        self._record_outcome = record_outcome

    def __enter__(self) -> Self:
        self._token = current_name.set(self.name)
        return self

    def __exit__(self, *_: object) -> None:
        current_name.reset(self._token)

    def outcome(self, success: bool) -> None:
        """May be called at any later time, from any process."""
        self._record_outcome(success)


def predecessors_of(dialogue: Dialogue, journal: Journal) -> list[Predecessor]:
    name = current_name.get()
    return journal.read(lambda database: find_predecessors(database, dialogue, name)) or []


def objection_out_of_sight(
    conversation: Conversation, accepted: Sequence[Proposal], max_local_steps: int, journal: Journal
) -> Reason | None:
    """The policy sees only the request. This applies its limits to the steps that were trimmed from that."""
    dialogue = Dialogue(conversation)
    if not (dialogue.replied or dialogue.is_resumed or current_name.get()):
        return None
    for earlier in predecessors_of(dialogue, journal):
        if earlier.overlap.view is None:
            continue
        trail = dialogue.trail(earlier.trail, earlier.overlap, None)
        if any(call_mark(*proposal.key) in trail.calls for proposal in accepted):
            return Reason.REPEAT
        if trail.local_steps >= max_local_steps:
            return Reason.STEP_LIMIT
    return None
