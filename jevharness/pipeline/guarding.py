"""The guards of one request: they look at what the LLM proposes, and give it the reason for a rejection."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.config import Config
from jevharness.conversation import Call, Conversation
from jevharness.pipeline.deciding import Deciding
from jevharness.points.calls import argument_questions, tool_options
from jevharness.points.modes import Decision
from jevharness.storage.installation import Installation


def is_guarded(config: Config) -> bool:
    return "guard" in (config.points.tool.mode, config.points.argument.mode, config.points.terminate.mode)


class Guards:
    def __init__(self, deciding: Deciding, installed: Installation, conversation: Conversation) -> None:
        self._deciding, self._installed, self._conversation = deciding, installed, conversation
        self.retries = installed.config.limits.retries

    def objection(self, call: Call | None) -> str:
        """To a call, or with None to ending the turn. Empty if there is none."""
        return next((decision.objection for decision in self._decisions(call) if not decision.approved), "")

    def _decisions(self, call: Call | None) -> Iterator[Decision]:
        decide, installed, state = self._deciding.decide, self._installed, self._conversation
        points = installed.config.points
        if call is None:
            if points.terminate.mode == "guard" and state.tools and state.choices != frozenset():
                yield decide(installed, "terminate", state, None, True)
            return
        if points.tool.mode == "guard" and state.choices is None:
            yield decide(installed, "tool", state, tool_options(state), call.name)
        if points.argument.mode == "guard":
            for wording, options, value in argument_questions(state, call):
                yield decide(installed, "argument", state, options, value, wording)
