"""What a replay counted, and what calibration concluded from it."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field

from jevharness.deciders.chain import Tuning

Counts = TypeVar("Counts", bound=BaseModel)


class ThresholdPair(NamedTuple):
    """The confidence that a whole call needs: if it is routine, and if not. None admits no call."""

    routine: float
    other: float | None


class ToolTally(BaseModel):
    agent_calls: int = 0
    local_calls: int = 0
    wasted: int = 0
    early: int = 0
    """Useful calls that the agent made only after speaking to the user."""
    llm_calls_saved: float = 0
    """A skipped step of several calls is shared between them, as are its tokens."""
    tokens_saved: float = 0
    cached_tokens_saved: float = 0


class Tally(BaseModel):
    """Costs are in new input tokens, by the cost model: had there been no prompt cache, and as `cached`."""

    episodes: int = 0
    tasks: int = 0
    steps: int = 0
    """LLM calls in the logs."""
    llm_calls: int = 0
    turns: int = 0
    local_calls: int = 0
    wasted: int = 0
    cost_alone: float = 0
    cost: float = 0
    cached_cost_alone: float = 0
    cached_cost: float = 0
    tools: dict[str, ToolTally] = {}
    margins: tuple[float, float, float] = (0, 0, 0)
    """Half the 95% interval of the shares saved of LLM calls, of cost, and of cost with a cache."""
    clusters: list[tuple[int, int]] = []
    """Each task's local calls and wasted ones, in no order."""
    doubt: float = 0
    """How many wasted calls the decider's own confidences foretold."""
    calls: list[tuple[float, bool]] = Field(default=[], exclude=True)
    """Each local call's confidence, and whether it was useful."""
    outcomes: list[tuple[bool, bool | None]] = Field(default=[], exclude=True)
    """For each episode, whether a call was wasted, and whether the recording succeeded."""

    def plus(self, other: Tally) -> Tally:
        """With the replay of other tasks. The margins stay those of this one."""
        tools = {
            name: _added(self.tools.get(name, ToolTally()), other.tools.get(name, ToolTally()))
            for name in sorted(self.tools | other.tools)
        }
        return _added(self, other).model_copy(update={"tools": tools})

    @property
    def waste(self) -> float:
        return self.wasted / max(self.local_calls, 1)

    @property
    def accept_rate(self) -> float:
        """The share of the loop's turns that were local."""
        return 1 - self.llm_calls / self.turns if self.turns else 0.0

    @property
    def calls_saved(self) -> float:
        return 1 - self.llm_calls / self.steps if self.steps else 0.0


def _added(first: Counts, second: Counts) -> Counts:
    sums = {name: value + getattr(second, name) for name, value in first if isinstance(value, int | float | list)}
    return first.model_copy(update=sums)


class CurvePoint(BaseModel):
    threshold_pair: ThresholdPair
    calls_saved: float
    waste: float


class Bin(BaseModel):
    """Held-out local calls of about one confidence."""

    confidence: float
    useful: float
    calls: int


class Evidence(BaseModel):
    """Without thresholds, `tally` is the replay that was tested first."""

    threshold_pair: ThresholdPair | None = None
    tally: Tally
    bound: float
    max_waste: float
    risk: float
    rule: str = "bound"
    tuning: Tuning = Tuning()
    curve: list[CurvePoint] = []
    reliability: list[Bin] = []
    more_tasks: int | None = None
    """About how many more tasks would meet the bound; None if it is met, or if more of the same would not help."""


class Gate(BaseModel):
    """Where a guard rejects or a trigger fires, and what that is worth over doing so at random."""

    threshold: float
    j: float
    true_rate: float
    false_rate: float


class PointEvidence(BaseModel):
    examples: int
    tasks: int
    accuracy: float
    threshold: float | None
    """For cascade."""
    delegated: float
    error_bound: float
    max_error: float
    rule: str
    guard: Gate | None
    trigger: Gate | None
    tuning: Tuning = Tuning()

    def threshold_for(self, mode: str) -> float | None:
        gate = {"guard": self.guard, "trigger": self.trigger}.get(mode, self)
        return gate.threshold if gate else None
