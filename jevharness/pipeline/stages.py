"""The edits to a request that goes to the LLM, each a stage, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from jevharness.config import Config
from jevharness.conversation import Conversation
from jevharness.formats import Format
from jevharness.pipeline.decision import StepDecision
from jevharness.pipeline.hidden_turns import Guard, HiddenTurns
from jevharness.pipeline.parsing import Incoming
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures

_LEFT_TO_THE_LLM = (Reason.OFF, Reason.CONTROL, Reason.DEMOTED, Reason.OTHER_AGENT, Reason.VETOED)


class ShadowSample(NamedTuple):
    """A step that also goes to the cheap model, off the request path, to label a route decision."""

    request: Mapping[str, Any]
    label: Callable[[bool], None]


@dataclass(frozen=True)
class Outgoing:
    """A request on its way through the stages, with what they know of it and have attached to it."""

    incoming: Incoming
    conversation: Conversation
    decision: StepDecision
    request: Mapping[str, Any]
    retell: bool = False
    """The provider has just rejected the local steps in it."""
    guard: Guard | None = None
    hidden_turns: HiddenTurns | None = None
    listed: list[str] | None = None
    """The tools that narrowing chose, whether or not it is in shadow."""
    is_steered: bool = False
    """An optional stage has changed what the LLM may answer."""
    routed_to: str | None = None
    sample: ShadowSample | None = None

    @property
    def config(self) -> Config:
        return self.incoming.installed.config

    @property
    def format(self) -> Format:
        return self.incoming.format

    @property
    def may_be_steered(self) -> bool:
        """What was calibrated on one agent says nothing about another, or about this one after a change."""
        return self.decision.reason not in _LEFT_TO_THE_LLM and not self.decision.changed


class Stage(Protocol):
    name: str
    """What its failures are counted as."""
    is_optional: bool
    """It is left out when the request is sent again after an error."""

    def edit(self, outgoing: Outgoing) -> Outgoing:
        """Returns what it was given if it has nothing to do. If it raises, the request goes on without its edit."""
        ...


class Stages:
    def __init__(self, stages: Sequence[Stage], failures: Failures) -> None:
        self._stages = stages
        self._failures = failures

    def run(self, outgoing: Outgoing, with_optional: bool = True) -> Outgoing:
        for stage in self._stages:
            if with_optional or not stage.is_optional:
                try:
                    outgoing = stage.edit(outgoing)
                except Exception as error:
                    self._failures.note(stage.name, error)
        return outgoing
