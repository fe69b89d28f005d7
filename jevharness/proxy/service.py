"""`Harness.decide` and its companions over HTTP, for harnesses in other languages."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from jevharness.conversation import Json
from jevharness.harness import Harness
from jevharness.runtime.pacing import off_loop

PREFIX = "/jevharness/"


class ServiceCall(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def run(self, harness: Harness) -> Json:
        raise NotImplementedError


class Decide(ServiceCall):
    point: str
    state: Any
    options: list[Any] | dict[str, str] | None = None
    proposed: Any = None
    question: str = ""
    episode: str | None = None

    def run(self, harness: Harness) -> Json:
        proposed = {"proposed": self.proposed} if "proposed" in self.model_fields_set else {}
        with harness.episode(self.episode) if self.episode else nullcontext():
            decision = harness.decide(self.point, self.state, self.options, question=self.question, **proposed)
        fields = "id mode reason decided answer options approved objection fire confidence probabilities sampled"
        return {name: getattr(decision, name) for name in fields.split()}


class Label(ServiceCall):
    id: str
    answer: Any

    def run(self, harness: Harness) -> Json:
        harness.label(self.id, self.answer)
        return {}


class Taken(Label):
    def run(self, harness: Harness) -> Json:
        harness.taken(self.id, self.answer)
        return {}


class Outcome(ServiceCall):
    episode: str
    success: bool

    def run(self, harness: Harness) -> Json:
        harness.episode(self.episode).outcome(self.success)
        return {}


class Shortlist(ServiceCall):
    tools: list[Json]
    query: str
    k: int = Field(ge=1)

    def run(self, harness: Harness) -> Json:
        return {"tools": harness.shortlist(self.tools, self.query, self.k)}


CALLS: dict[str, type[ServiceCall]] = {
    kind.__name__.lower(): kind for kind in (Decide, Label, Taken, Outcome, Shortlist)
}


async def answer(harness: Harness, name: str, body: bytes) -> Json:
    """Raises ValueError, or a JevharnessError, for a bad request."""
    if name not in CALLS:
        raise ValueError(f"There is no {PREFIX}{name}. Use {', '.join(CALLS)}.")
    return await off_loop(CALLS[name].model_validate_json(body).run, harness)
