"""The whole cycle in a temporary home: record, learn, then run new tasks with and without jevharness."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

from jevharness.bench.isolation import without_overrides
from jevharness.bench.llm import RealLLM
from jevharness.bench.loop import Ask, TaskRun, run_desk, run_task
from jevharness.bench.trial import compare_runs, interleaved, measured
from jevharness.clients import wrap
from jevharness.conversation import Json
from jevharness.gym import desk, shop
from jevharness.gym.tasks import make_task
from jevharness.harness import Harness
from jevharness.importers.native import write_episodes
from jevharness.learning.learn import learn
from jevharness.learning.suggestions import tools_in
from jevharness.storage import Home
from jevharness.storage.database import opened
from jevharness.storage.episodes import each_episode


class Scenario(NamedTuple):
    place: str
    tools: list[Json]
    read_only: tuple[str, ...]
    play: Callable[[Ask, str, Json], TaskRun]
    """Runs the task with this seed."""
    recorded_tasks: int
    new_tasks: int


def _in_shop(ask: Ask, seed: str, request: Json) -> TaskRun:
    return run_task(ask, make_task(seed), request)


def _at_desk(ask: Ask, seed: str, request: Json) -> TaskRun:
    return run_desk(ask, desk.make_desk(seed), request)


SHOP = Scenario("in a shop", shop.TOOLS, shop.READ_ONLY, _in_shop, recorded_tasks=150, new_tasks=100)
DESK = Scenario("at a help desk", desk.TOOLS, desk.READ_ONLY, _at_desk, recorded_tasks=50, new_tasks=20)


@dataclass
class Demo:
    scenario: Scenario
    llm: RealLLM
    llm_title: str
    seed: int
    say: Callable[[str], None]
    progress: Callable[[str], AbstractContextManager[Callable[[float], None]]]

    def run(self, logs: IO[bytes] | None = None) -> Json:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, without_overrides():
            harness = Harness(folder)
            wrapped = partial(self.llm, client=wrap(self.llm.client, harness=harness))
            self._record(wrapped)
            harness.flush()
            is_live = self._learn(Home(folder), logs)
            found = self._compare(wrapped)
            harness.flush()
        return {"llm": self.llm.name, "live": is_live, "dollars": round(self.llm.spent, 4)} | found

    def _play(self, ask: Ask, purpose: str, number: int) -> TaskRun:
        request: Json = {"model": self.llm.name, "tools": self.scenario.tools}
        # Local servers sample hotly by default, and hosted reasoning models refuse any temperature.
        if self.llm.is_on_this_machine:
            request["temperature"] = 0
        return measured(self.llm, partial(self.scenario.play, ask, f"{purpose} {self.seed} {number}", request))

    def _record(self, wrapped: Ask) -> None:
        tasks = self.scenario.recorded_tasks
        self.say(f"1. Recording {tasks} tasks {self.scenario.place}, with {self.llm_title} behind a wrapped client.")
        with self.progress("Recording") as advance:
            for number in range(tasks):
                self._play(wrapped, "record", number)
                advance(1 / tasks)

    def _learn(self, home: Home, logs: IO[bytes] | None) -> bool:
        """Whether the model meets the bound."""
        self.say(f"2. Learning from the journal, with {', '.join(self.scenario.read_only)} declared read-only.")
        home.set_read_only(list(self.scenario.read_only))
        with opened(home.journal_file) as database:
            episodes = list(each_episode(database))
        if logs:
            write_episodes(episodes, logs)
        config = home.config()
        model = learn(episodes, config.tools.permitted(tools_in(episodes)), config).model
        if model is None:
            return False
        home.models.install(model)
        return any(profile.threshold_pair(config.calibration) for agent in model.agents for profile in agent.profiles)

    def _compare(self, wrapped: Ask) -> Json:
        tasks = self.scenario.new_tasks
        self.say(f"3. Running {tasks} new tasks, without and with jevharness.")
        before = []
        after = {}
        with self.progress("Comparing") as advance:
            for first, second in interleaved(tasks):
                before.append(self._play(self.llm, "new", first))
                after[second] = self._play(wrapped, "new", second)
                advance(1 / tasks)
        return compare_runs(before, [after[number] for number in range(tasks)])
