"""What `learn` produces: for each agent a decider, and for each of its profiles the evidence to use it."""

from __future__ import annotations

import secrets
import time
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from jevharness.config import LEARNED, Calibration
from jevharness.conversation import Conversation, digest
from jevharness.deciders.learned.chooser import Chooser
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.exact import Licence
from jevharness.model.profile import Profile
from jevharness.policy.evidence import Evidence, PointEvidence, Rung
from jevharness.policy.habits import Habits
from jevharness.retrieval.usage import Usage

FORMAT = 2


def task_mark(task: str) -> str:
    return digest(task)[:8]


class Standing(BaseModel):
    profile: Profile
    habits: Habits
    evidence: Evidence
    deciders: str = f"{LEARNED} {LEARNED}"
    """The signatures of the tool's and the argument's deciders, for which the evidence holds."""
    licences: dict[str, Licence] = {}
    id: str = Field(default_factory=lambda: secrets.token_hex(6))

    def rung(self, wanted: Calibration) -> Rung | None:
        """None unless the evidence meets the bound as it is configured now."""
        holds = self.evidence.bound <= wanted.max_waste and self.evidence.risk <= wanted.risk
        return self.evidence.rung if holds or self.evidence.rule == wanted.rule == "cost_benefit" else None


class Agent(BaseModel):
    decider: LearnedDecider
    standings: list[Standing]
    exact: LearnedDecider | None = None
    """For the opted-in writes and the end of a task."""
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    trained_on: set[str] = set()
    """The marks of its tasks, so that a later model is compared with it on others."""

    def scope(self, standing: Standing) -> str:
        """What an alarm demotes. It stays the same through promotions and rollbacks."""
        return f"{self.id} {standing.id}"


class PointModel(BaseModel):
    decider: str
    """Its signature."""
    chooser: Chooser | None
    evidence: PointEvidence
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    trained_on: set[str] = set()


class Match(NamedTuple):
    agent: Agent
    standing: Standing
    differences: list[str]


class Model(BaseModel):
    format: Literal[2] = 2
    learned_at: float = Field(default_factory=time.time)
    agents: list[Agent]
    points: dict[str, PointModel] = {}
    usage: Usage | None = None
    """Which tools conversations went on to need, for narrowing."""

    def match(self, conversation: Conversation, wanted: Calibration) -> Match | None:
        """The request's profile, or else the nearest of an agent that uses these tools."""
        matches = [
            Match(agent, standing, differences)
            for agent in self.agents
            for standing in agent.standings
            if not (differences := standing.profile.differences(conversation))
            or 2 * sum(tool in conversation.tools for tool in agent.decider.tools) >= len(agent.decider.tools)
        ]
        return min(matches, key=lambda m: (len(m.differences), m.standing.rung(wanted) is None), default=None)
