"""What `learn` produces: for each agent a decider, and for each of its profiles the evidence to use it."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from jevharness.config import LEARNED, Calibration
from jevharness.conversation import Conversation, Episode, digest
from jevharness.deciders.learned.chooser import Chooser
from jevharness.deciders.learned.decider import LearnedDecider
from jevharness.deciders.learned.exact import WriteCalibration
from jevharness.model.profile import Fit, Profile
from jevharness.policy.evidence import Evidence, PointEvidence, Tally, ThresholdPair
from jevharness.policy.habits import Habits
from jevharness.retrieval.lists import ListPlan
from jevharness.retrieval.usage import Usage

FORMAT = 3
ENOUGH_EPISODES = 80
WORTH_PROVING = 0.02
"""Of LLM calls."""
SAME_AGENT = 0.5
"""A prompt that holds this share of an agent's fixed words is a version of that agent's."""


def task_mark(task: str) -> str:
    return digest(task)[:8]


class Outcomes(NamedTuple):
    known: int = 0
    failed: int = 0

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> Outcomes:
        known = [episode.success for episode in episodes if episode.success is not None]
        return cls(len(known), known.count(False))


class CalibratedProfile(BaseModel):
    profile: Profile
    habits: Habits
    evidence: Evidence
    deciders: str = f"{LEARNED} {LEARNED}"
    """The signatures of the tool's and the argument's deciders, for which the evidence holds."""
    writes: dict[str, WriteCalibration] = {}
    logged: list[tuple[ThresholdPair, Tally]] = []
    """The replays of the logs, to which fresh episodes are added."""
    outcomes: Outcomes = Outcomes()
    """Of the logs, slips included."""
    fresh_episodes: int = 0
    """How many it was last tested on."""
    recovering: bool = False
    """It went live after a change, on fresh episodes alone."""
    migrated: bool = False
    """It comes from a format whose evidence does not hold any more."""
    id: str = Field(default_factory=lambda: secrets.token_hex(6))

    @property
    def needs_evidence(self) -> bool:
        """A lower threshold looks safe and would save much more, but a few episodes could not prove it."""
        if not self.recovering or self.fresh_episodes >= ENOUGH_EPISODES:
            return False
        evidence = self.evidence
        within = (point.calls_saved for point in evidence.curve if point.waste < evidence.max_waste)
        return max(within, default=0) > evidence.tally.calls_saved + WORTH_PROVING

    def threshold_pair(self, wanted: Calibration) -> ThresholdPair | None:
        """None unless the evidence meets the bound as it is configured now."""
        holds = self.evidence.bound <= wanted.max_waste and self.evidence.risk <= wanted.risk
        return self.evidence.threshold_pair if holds or self.evidence.rule == wanted.rule == "cost_benefit" else None


class Slips(BaseModel):
    """The agent's failed episodes leave out lookups that the others make, so it was learned without them."""

    needs_success: bool
    """Episodes with no outcome were set aside too."""
    set_aside: int
    waste: dict[str, float]
    """For each tool, the share of local calls that look wasted if failed episodes count."""


class Agent(BaseModel):
    name: str = ""
    """The user's. Empty for an agent that is known by its prompt and tools."""
    decider: LearnedDecider
    profiles: list[CalibratedProfile]
    exact: LearnedDecider | None = None
    """For the opted-in writes and the end of a task."""
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    trained_on: set[str] = set()
    """The marks of its tasks, so that a later model is compared with it on others."""
    slips: Slips | None = None

    def worth_imitating(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Of later episodes. Those without an outcome stay, since a live agent may record none."""
        return [episode for episode in episodes if not self.slips or episode.success is not False]

    def wrote(self, conversation: Conversation) -> bool:
        """Whether a conversation is this agent's, under any LLM and any version of its prompt."""
        if self.name and conversation.agent:
            return self.name == conversation.agent
        offered = sum(tool in conversation.tools for tool in self.decider.tools)
        if 2 * offered < len(self.decider.tools):
            return False
        prompts = (calibrated.profile.prompt for calibrated in self.profiles)
        return any(not prompt.fixed or prompt.compare(conversation.system).overlap >= SAME_AGENT for prompt in prompts)

    def scope(self, calibrated: CalibratedProfile) -> str:
        """What an alarm demotes. It stays the same through promotions and rollbacks."""
        return f"{self.id} {calibrated.id}"


class PointModel(BaseModel):
    decider: str
    """Its signature."""
    chooser: Chooser | None
    evidence: PointEvidence
    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    trained_on: set[str] = set()


class Match(NamedTuple):
    agent: Agent
    calibrated: CalibratedProfile
    fit: Fit

    @property
    def differences(self) -> list[str]:
        return self.fit.differences

    @property
    def suspended(self) -> frozenset[str]:
        """The tools that changed or are spoken of, and those that a changed one is the gate to."""
        redefined = self.fit.redefined
        habits = self.calibrated.habits.tools or {}
        gated = (name for name, tool in habits.items() if any(redefined.intersection(gate) for gate in tool.gates))
        return self.fit.mentioned.union(redefined, gated) if redefined else self.fit.mentioned


class Model(BaseModel):
    format: Literal[3] = 3
    learned_at: float = Field(default_factory=time.time)
    widened_at: float = 0
    agents: list[Agent]
    points: dict[str, PointModel] = {}
    usage: Usage | None = None
    """Which tools conversations went on to need, for narrowing."""
    lists: list[ListPlan] = []
    """Which lists of tools to send, for each catalogue."""
    max_waste: float | None = None
    """Under the configured one, since tasks failed more often with an earlier model's local steps."""

    @property
    def habits_from(self) -> float:
        return max(self.learned_at, self.widened_at)

    def label(self, agent: Agent) -> str:
        """Its name, or else its number with the tools that set it apart."""
        if agent.name:
            return agent.name
        others = {tool for other in self.agents if other.id != agent.id for tool in other.decider.tools}
        tools = sorted(agent.decider.tools, key=others.__contains__)[:2]
        number = [other.id for other in self.agents].index(agent.id) + 1
        return f"agent {number} ({', '.join(tools)})" if tools else f"agent {number}"

    def match(self, conversation: Conversation, wanted: Calibration) -> Match | None:
        """The request's profile, or else the nearest of an agent that uses these tools."""
        matches = []
        for agent in self.agents:
            if agent.name and conversation.agent and agent.name != conversation.agent:
                continue
            offered = sum(tool in conversation.tools for tool in agent.decider.tools)
            is_near = 2 * offered >= len(agent.decider.tools) or bool(agent.name and conversation.agent)
            for calibrated in agent.profiles:
                fit = calibrated.profile.compare(conversation)
                if is_near or not fit.differences:
                    matches.append(Match(agent, calibrated, fit))

        return min(matches, key=lambda match: _distance(match, conversation, wanted), default=None)


def _distance(match: Match, conversation: Conversation, wanted: Calibration) -> tuple[float, ...]:
    return (
        bool(conversation.agent) and match.agent.name != conversation.agent,
        match.fit.overlap < SAME_AGENT,
        len(match.differences),
        sum(tool not in conversation.tools for tool in match.calibrated.profile.tools) > 0,
        len(match.fit.data),
        match.calibrated.threshold_pair(wanted) is None,
        len(match.suspended),
        -match.fit.overlap,
    )
