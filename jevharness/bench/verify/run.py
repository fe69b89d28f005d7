"""A verification from start to end: what it will send, then sending it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jevharness.bench.llm import CapReached, RealLLM
from jevharness.bench.verify.asking import Answers, ask, key_of, temporary_harnesses
from jevharness.bench.verify.cases import Sample, State, draw_sample
from jevharness.bench.verify.findings import Pair, compare_answers, cost_of_skipped, verdict_of
from jevharness.calibration.costs import billed_dollars
from jevharness.calibration.prices import CHARACTERS_PER_TOKEN
from jevharness.config import Config
from jevharness.conversation import Episode, Json, TokenUsage
from jevharness.learning.served import Serving

SKIPPED_EVERY = 4
"""Cases, so that a run that stops early has some of each."""


class Request(NamedTuple):
    key: str
    state: State
    narrowed_task: str | None = None


class Estimate(NamedTuple):
    requests: int
    tokens: int
    dollars: float


@dataclass
class Verification:
    episodes: Sequence[Episode]
    reads: Collection[str]
    serving: Serving
    is_narrowed: bool
    config: Config
    llm: RealLLM
    answers: Answers
    size: int

    @cached_property
    def sample(self) -> Sample:
        return draw_sample(self.episodes, self.serving, self.reads, self.is_narrowed, self.size)

    @cached_property
    def _pairs(self) -> list[tuple[str, Request, Request]]:
        pairs = []
        for task, recorded, served in self.sample.cases:
            pairs.append((task, self._request(recorded), self._request(served, task if self.is_narrowed else None)))
        return pairs

    @cached_property
    def _skipped(self) -> list[Request]:
        return [self._request(state) for state in self.sample.skipped]

    def _request(self, state: State, narrowed_task: str | None = None) -> Request:
        narrowing = "" if narrowed_task is None else self.config.retrieval.model_dump_json()
        return Request(key_of(state, self.llm, narrowing), state, narrowed_task)

    def _requests(self) -> Iterator[Request]:
        skipped = iter(self._skipped)
        for number, (_, recorded, served) in enumerate(self._pairs):
            yield recorded
            yield served
            if number % SKIPPED_EVERY == 0 and (request := next(skipped, None)):
                yield request
        yield from skipped

    def _unanswered(self) -> list[Request]:
        return list({asked.key: asked for asked in self._requests() if asked.key not in self.answers.by_key}.values())

    def estimate(self) -> Estimate:
        """Of what is still to be sent, with no prompt cache and no reasoning."""
        states = [request.state for request in self._unanswered()]
        prompt = sum(state.conversation.size for state in states) // CHARACTERS_PER_TOKEN
        output = sum(state.expected.size for state in states) // CHARACTERS_PER_TOKEN
        return Estimate(len(states), prompt, billed_dollars(TokenUsage(prompt, 0, output), self.llm.price))

    def run(self, advance: Callable[[float], None]) -> Json:
        """At the cap it returns what it has, and says so under `stopped`."""
        known = self.answers.by_key
        self.llm.spent = sum(known[key].dollars for key in {asked.key for asked in self._requests()} & known.keys())
        unanswered = self._unanswered()
        stopped = None
        with temporary_harnesses(self.episodes, self.serving, self.config) as harnesses:
            for key, state, task in unanswered:
                harness = harnesses.plain if task is None else harnesses.narrowing(task)
                try:
                    self.answers.add(ask(state, key, self.llm, harness, self.reads))
                except CapReached as error:
                    stopped = str(error)
                    break
                advance(1 / len(unanswered))
        return self._found() | {"stopped": stopped}

    def _found(self) -> Json:
        known = self.answers.by_key
        pairs = []
        for task, recorded, served in self._pairs:
            if recorded.key in known and served.key in known:
                pairs.append(Pair(task, known[recorded.key], known[served.key]))
        skipped = [known[request.key] for request in self._skipped if request.key in known]
        measures = compare_answers(pairs)
        return {
            "llm": self.llm.name,
            "destination": self.llm.destination,
            "states": len(pairs),
            "tasks": len({pair.task for pair in pairs}),
            "narrowed": self.is_narrowed,
            "hidden_calls": sum(max(0, pair.served.calls - 1) for pair in pairs),
            "measures": measures,
            "skipped": cost_of_skipped(skipped, self.sample.skipped_per_episode),
            "dollars": round(self.llm.spent, 4),
            "verdict": verdict_of(measures),
        }
