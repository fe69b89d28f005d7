"""The stage that sets guards on a request. They look at what the LLM proposes, and give the reason for a rejection."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from jevharness.conversation import Call, Conversation
from jevharness.pipeline.deciding import Deciding
from jevharness.pipeline.stages import Outgoing
from jevharness.points.calls import argument_questions, tool_options
from jevharness.points.modes import Decision
from jevharness.storage.installation import Installation


class Guarding:
    name = "guard"
    is_optional = False

    def __init__(self, deciding: Deciding) -> None:
        self._deciding = deciding

    def edit(self, outgoing: Outgoing) -> Outgoing:
        points = outgoing.config.points
        is_wanted = "guard" in (points.tool.mode, points.argument.mode, points.terminate.mode)
        if not is_wanted or not outgoing.may_be_steered or outgoing.incoming.is_shadow:
            return outgoing
        return replace(outgoing, guard=Guards(self._deciding, outgoing.incoming.installed, outgoing.conversation))


class Guards:
    def __init__(self, deciding: Deciding, installed: Installation, conversation: Conversation) -> None:
        self._deciding = deciding
        self._installed = installed
        self._conversation = conversation
        self.retries = installed.config.limits.retries

    def objection(self, call: Call | None) -> str:
        """To a call, or with None to ending the turn. Empty if there is none."""
        return next((decision.objection for decision in self._decisions(call) if not decision.approved), "")

    def _decisions(self, call: Call | None) -> Iterator[Decision]:
        state = self._conversation
        decide = partial(self._deciding.decide, self._installed)
        points = self._installed.config.points
        if call is None:
            if points.terminate.mode == "guard" and state.tools and state.choices != frozenset():
                yield decide("terminate", state, None, True)
            return
        if points.tool.mode == "guard" and state.choices is None:
            yield decide("tool", state, tool_options(state), call.name)
        if points.argument.mode == "guard":
            for wording, options, value in argument_questions(state, call):
                yield decide("argument", state, options, value, wording)
