"""What stands over every point's decider: demotion, the control group and the user's hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from jevharness.conversation import Conversation
from jevharness.deciders.question import Question
from jevharness.monitoring.drift import WHOLE
from jevharness.pipeline.control import ControlGroup
from jevharness.points.modes import Decision
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage.journal import Journal

BeforeHook = Callable[[Question], bool | None]
AfterHook = Callable[[Decision], bool | None]
Answer = TypeVar("Answer")


class Oversight:
    def __init__(self, journal: Journal, failures: Failures) -> None:
        self._journal = journal
        self._failures = failures
        self.control = ControlGroup(journal)
        self.before_hooks: list[BeforeHook] = []
        self.after_hooks: list[AfterHook] = []

    def demoted(self, scope: str) -> frozenset[str]:
        """The tools of a profile or a point's model that drift has put in shadow. WHOLE stands for all."""
        return frozenset(subject for watched, subject in self._journal.restrictions().demoted if watched == scope)

    def shadow_reason(self, scope: str, control_share: float, conversation: Conversation | None) -> Reason | None:
        """Why a decider's answer is only recorded. Without a conversation, only a named episode can be a control."""
        if WHOLE in self.demoted(scope):
            return Reason.DEMOTED
        if self.control.holds(conversation, control_share):
            return Reason.CONTROL
        return None

    def between_hooks(
        self,
        question: Callable[[], Question],
        answer: Callable[[], Answer],
        as_decision: Callable[[Question, Answer], Decision],
    ) -> tuple[Answer | None, bool]:
        """The answer, unless a hook kept the decider from being asked, and whether a hook vetoed it."""
        if not self.before_hooks and not self.after_hooks:
            return answer(), False
        asked = question()
        if not self._allow(self.before_hooks, asked):
            return None, True
        answered = answer()
        return answered, not self._allow(self.after_hooks, as_decision(asked, answered))

    def _allow(self, hooks: Iterable[Callable[[Any], bool | None]], subject: Question | Decision) -> bool:
        """A hook vetoes by returning False. One that raises might have, so that is a veto too."""
        with self._failures.caught("hook"):
            return all(hook(subject) is not False for hook in hooks)
        return False
