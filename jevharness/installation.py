"""The configuration and model that a home holds now, and what they allow for a request."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from jevharness.calibration.evidence import Rung
from jevharness.config import Config
from jevharness.conversation import Conversation
from jevharness.deciders import Decider
from jevharness.errors import ConfigError, HomeError
from jevharness.failures import Failures
from jevharness.home import Home
from jevharness.reasons import Reason
from jevharness.step import Policy, Thresholds

if TYPE_CHECKING:
    from jevharness.model import Model

SHADOW_RUNG = Rung(0.7, 0.7)
"""Stands in for a calibrated one, to record what would have been done."""


class Brief(NamedTuple):
    decider: Decider
    policy: Policy
    withheld: Reason | None
    """Why the decider's answers are only recorded."""
    unproven: bool = False


@dataclass(frozen=True)
class Installation:
    stamp: tuple[object, ...]
    config: Config
    version: int | None = None
    model: Model | None = None

    @classmethod
    def load(cls, home: Home, failures: Failures) -> Installation:
        """Raises ConfigError. A damaged model only counts as none."""
        stamp, config = home.stamp(), home.config()
        try:
            if (version := home.models.current()) is not None:
                return cls(stamp, config, version, home.models.load(version))
        except HomeError as error:
            failures.note("model", error)
        return cls(stamp, config)

    def policy(self, permitted: frozenset[str], rung: Rung | None = None) -> Policy:
        points = self.config.points
        thresholds = Thresholds(rung, points.tool.threshold, points.argument.threshold)
        return Policy(permitted, thresholds, self.config.limits.local_steps)

    def brief(self, conversation: Conversation, failures: Failures) -> Brief | Reason:
        if self.model is None or not self.model.agents:
            return Reason.NO_MODEL
        match = self.model.match(conversation, self.config.calibration) if conversation.tools else None
        if match is None:
            if conversation.tools:
                failures.warn_once("other agent", "requests with other tools than the model learned pass through.")
            return Reason.OTHER_AGENT
        if match.differences:
            parts = " and ".join(match.differences)
            failures.warn_once(
                parts, f"the {parts} changed since `learn`. Such requests go to the LLM until there is fresh evidence."
            )
        decider, points = match.agent.decider, self.config.points
        rung = match.standing.rung(self.config.calibration)
        overridden = None not in (points.tool.threshold, points.argument.threshold)
        unproven = bool(match.differences) or not (rung or overridden)
        permitted = self.config.tools.permitted(decider.tools)
        withheld = Reason.NOT_READ_ONLY if not permitted else Reason.UNPROVEN if unproven else None
        policy = self.policy(permitted or frozenset(decider.tools), rung or SHADOW_RUNG)
        return Brief(decider, replace(policy, habits=match.standing.habits), withheld, unproven)


class Installed:
    """Follows the home, so that a running process picks up a new model or an edit."""

    def __init__(self, home: Home, failures: Failures) -> None:
        self._home, self._failures = home, failures
        self.last = Installation((), Config())

    def open(self) -> None:
        self.last = Installation.load(self._home, self._failures)
        try:
            self._home.create()
        except HomeError as error:
            self._failures.note("journal", error)

    @property
    def stale(self) -> bool:
        return self._home.stamp() != self.last.stamp

    def now(self) -> Installation:
        if (stamp := self._home.stamp()) != self.last.stamp:
            try:
                self.last = Installation.load(self._home, self._failures)
            except ConfigError as error:
                # The broken edit may have been meant to take a permission away, so nothing is permitted.
                # Narrowing goes on, since the whole catalogue may be more than the provider takes.
                self.last = Installation(stamp, Config(retrieval=self.last.config.retrieval))
                self._failures.note("configuration", error)
        return self.last
