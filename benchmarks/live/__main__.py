"""Measure task success with a real LLM on the gym's help desk, and test what replay assumes.

    python benchmarks/live STUDY... --llm NAME --base-url URL --run DIR

default   The LLM alone and with default settings, taking turns. Only here are the times comparable.
waste     Default settings, with needless lookups added until 20% and 50% of local calls are wasted.
guarded   The same with outcomes recorded, so that a fall in success can raise an alarm.
weak      The desk without guidance, where the LLM mostly fails: learned without outcomes, and with them.
office    The same on another task, which nothing was tuned on.
tools     60 tools and no local steps: all of them sent, lists of 8 before `learn`, and lists after it.

Each finished task is kept in DIR, so a run resumes, and the studies share their baselines.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import office

import jevharness
from jevharness.bench.llm import RealLLM
from jevharness.bench.loop import Ask, TaskRun, run_desk
from jevharness.bench.trial import compare_runs, interleaved, measured
from jevharness.conversation import Call, CallKey, Json, Message, is_local_id, new_local_id
from jevharness.formats.chat import CHAT
from jevharness.gym.catalogue import catalogue
from jevharness.gym.desk import READ_ONLY, TOOLS, WRITE, Desk, make_desk

MANY_TOOLS = 60
SHORT_LIST = 8
LOOKUPS = {"tools": {"read_only": READ_ONLY}}


def many_tools() -> list[Json]:
    """The desk's, among the large shop's look-alikes and irrelevant tools."""
    taken = {name_of(tool) for tool in TOOLS} | {"ask_user", "terminate"}
    others = [tool for tool in catalogue().tools if name_of(tool) not in taken]
    return sorted([*TOOLS, *random.Random(0).sample(others, MANY_TOOLS - len(TOOLS))], key=name_of)


def name_of(tool: Json) -> str:
    return str(tool["function"]["name"])


@dataclass
class Arm:
    """One way of running tasks, with those that it has finished."""

    llm: RealLLM
    path: Path
    make: Callable[[int], Desk]
    tools: list[Json]
    ask_for: Callable[[Desk], Ask]
    harness: jevharness.Harness | None = None
    """It is told each outcome."""

    def __post_init__(self) -> None:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.runs = {number: TaskRun(**run) for number, run in map(json.loads, lines)}

    def run(self, number: int) -> TaskRun:
        if number not in self.runs:
            desk = self.make(number)
            request = {"model": self.llm.name, "tools": self.tools}
            with self.harness.episode(f"task {number}") if self.harness else nullcontext() as episode:
                self.runs[number] = measured(self.llm, partial(run_desk, self.ask_for(desk), desk, request))
            if episode:
                episode.outcome(self.runs[number].success)
            with self.path.open("a") as file:
                print(json.dumps([number, asdict(self.runs[number])]), file=file)
        return self.runs[number]

    def first(self, tasks: int) -> list[TaskRun]:
        return [self.run(number) for number in range(tasks)]


@dataclass
class Study:
    llm: RealLLM
    folder: Path
    tier: str = "guided"
    make: Callable[[str], Desk] = make_desk
    tools: Sequence[Json] = tuple(TOOLS)

    def arm(self, name: str, tools: Sequence[Json] = (), ask_for: Callable[[Desk], Ask] | None = None) -> Arm:
        purpose = "train" if name == "train" else "test"

        def make(number: int) -> Desk:
            return self.make(f"{self.tier} {purpose} {number}")

        path = self.folder / f"{self.tier}-{name}.jsonl"
        return Arm(self.llm, path, make, list(tools or self.tools), ask_for or (lambda _: self.llm))

    def learned(
        self, name: str, tasks: int, settings: Json, outcomes: bool = False, tools: Sequence[Json] = ()
    ) -> Path:
        home = self.folder / f"{self.tier}-home-{name}"
        if (home / "models").exists():
            return home
        home.mkdir(exist_ok=True)
        (home / "jevharness.yaml").write_text(json.dumps(settings))
        logs = self.folder / f"{self.tier}-logs-{name}.jsonl"
        with logs.open("w") as file:
            for run in self.arm("train").first(tasks):
                episode = {"model": self.llm.name, "tools": tools or self.tools, "messages": run.messages}
                print(json.dumps(episode | ({"success": run.success} if outcomes else {})), file=file)
        command = [sys.executable, "-m", "jevharness", "learn", str(logs), "--home", str(home)]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        return home

    def with_lookups(self, name: str, tasks: int, outcomes: bool = False) -> Ask:
        home = self.learned(name, tasks, LOOKUPS, outcomes=outcomes)
        return partial(self.llm, client=jevharness.wrap(self.llm.client, home=home))


class Wasting:
    """Adds lookups that the task does not need, with values from the conversation, as a worse decider would.

    It leaves alone the episodes that jevharness does.
    """

    def __init__(self, ask: Ask, share: float) -> None:
        self._ask = ask
        self._share = share
        self._local = 0
        self._wasted = 0

    def ask(self, desk: Desk, request: Json) -> Json:
        seen = json.dumps(request["messages"])
        needless = [
            (name, arguments)
            for name, arguments in desk.results
            if name != WRITE and (name, arguments) not in (*desk.needed, *desk.made)
            if all(value in seen for value in json.loads(arguments).values())
        ]
        if needless and CHAT.parse(request).has_local_steps and self._wasted < self._share * self._local:
            call = Call(new_local_id(), *random.Random(seen.count("{") + self._local).choice(needless))
            reply = CHAT.render(request, Message("assistant", calls=(call,)))
        else:
            reply = self._ask(request)
        for call in CHAT.parse_reply(reply).message.calls:
            self._local += is_local_id(call.id)
            self._wasted += is_local_id(call.id) and call.key not in desk.needed
        return reply


def calls_in(run: TaskRun) -> tuple[Call, ...]:
    return CHAT.parse({"messages": run.messages}).calls


def report(name: str, alone: Arm, wrapped: Arm, tasks: int, **more: object) -> None:
    found = compare_runs(alone.first(tasks), wrapped.first(tasks))
    local = wasted = repeated = 0
    for number, run in enumerate(wrapped.first(tasks)):
        made_locally: set[CallKey] = set()
        for call in calls_in(run):
            repeated += call.key in made_locally
            made_locally.discard(call.key)
            if is_local_id(call.id):
                made_locally.add(call.key)
                local += 1
                wasted += call.key not in wrapped.make(number).needed
    found |= {"local_calls": local, "wasted": wasted, "repeated": repeated}
    found |= {"wrong_writes": [wrong_writes(arm, tasks) for arm in (alone, wrapped)]}
    print(json.dumps({"study": name} | found | more), flush=True)


def wrong_writes(arm: Arm, tasks: int) -> int:
    """Returns that were made and not asked for."""
    count = 0
    for number, run in enumerate(arm.first(tasks)):
        desk = arm.make(number)
        writes = {call.key for call in calls_in(run) if call.name == WRITE and call.key in desk.results}
        count += len(writes - set(desk.needed))
    return count


def default(study: Study, train: int, tasks: int) -> None:
    ask = study.with_lookups("default", train)
    alone = study.arm("alone")
    wrapped = study.arm("default", ask_for=lambda _: ask)
    for first, second in interleaved(tasks):
        alone.run(first)
        wrapped.run(second)
    report("default", alone, wrapped, tasks)


def waste(study: Study, train: int, tasks: int) -> None:
    for share in (20, 50):
        wasting = Wasting(study.with_lookups("default", train), share / 100)
        wrapped = study.arm(f"waste-{share}", ask_for=partial(partial, wasting.ask))
        wrapped.first(tasks)
        report(f"waste {share}", study.arm("alone"), wrapped, tasks)


def guarded(study: Study, train: int, tasks: int) -> None:
    for share, count in ((20, tasks), (50, tasks // 3)):
        harness = jevharness.Harness(study.learned(f"guarded-{share}", train, LOOKUPS, outcomes=True))
        wasting = Wasting(partial(study.llm, client=jevharness.wrap(study.llm.client, harness=harness)), share / 100)
        wrapped = study.arm(f"guarded-{share}", ask_for=partial(partial, wasting.ask))
        wrapped.harness = harness
        local = [number for number, run in enumerate(wrapped.first(count)) if run.turns > run.llm_calls]
        report(f"guarded {share}", study.arm("alone"), wrapped, count, last_local_task=max(local, default=None))


def weak(study: Study, train: int, tasks: int) -> None:
    by_outcomes(Study(study.llm, study.folder, "weak", partial(make_desk, is_guided=False)), train, tasks)


def in_office(study: Study, train: int, tasks: int) -> None:
    by_outcomes(Study(study.llm, study.folder, "office", office.make_question, office.TOOLS), train, tasks)


def by_outcomes(study: Study, train: int, tasks: int) -> None:
    for name, outcomes in (("outcomes", True), ("no-outcomes", False)):
        ask = study.with_lookups(name, train, outcomes)
        report(f"{study.tier}, {name}", study.arm("alone"), study.arm(name, ask_for=lambda _, ask=ask: ask), tasks)


def tools(study: Study, train: int, tasks: int) -> None:
    offered = many_tools()
    alone = study.arm("all-tools", offered)
    alone.first(tasks)
    learned = study.learned("lists", train, {"retrieval": {"max_tools": SHORT_LIST}}, tools=offered)
    for name, home in (("before-learn", study.folder / "home-empty"), ("after-learn", learned)):
        harness = jevharness.Harness(home, {"tools": {"read_only": []}}, max_tools=SHORT_LIST)
        ask = partial(study.llm, client=jevharness.wrap(study.llm.client, harness=harness))
        narrowed = study.arm(name, offered, lambda _, ask=ask: ask)
        misses = [*left_out(harness, narrowed, tasks)]
        found = [
            sum(key in {call.key for call in calls_in(arm.run(n))} for n, key in misses) for arm in (alone, narrowed)
        ]
        report(f"tools, {name}", alone, narrowed, tasks, left_out=len(misses), called_anyway=found)


def left_out(harness: jevharness.Harness, arm: Arm, tasks: int) -> Iterator[tuple[int, CallKey]]:
    """For each task whose list lacks a tool that it needs, the first call to such a tool."""
    for number, run in enumerate(arm.first(tasks)):
        sent = harness.before_llm({"model": arm.llm.name, "tools": arm.tools, "messages": run.messages[:2]}).request
        listed = {name_of(tool) for tool in sent["tools"]}
        if key := next((key for key in arm.make(number).needed if key[0] not in listed), None):
            yield number, key


STUDIES = {
    "default": (default, 80, 300),
    "waste": (waste, 80, 100),
    "guarded": (guarded, 80, 180),
    "weak": (weak, 200, 100),
    "office": (in_office, 300, 100),
    "tools": (tools, 80, 60),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--llm", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--train", type=int, help="tasks to learn from")
    parser.add_argument("--tasks", type=int, help="new tasks to compare on")
    given = parser.parse_args()
    given.run.mkdir(parents=True, exist_ok=True)
    for chosen in given.studies:
        run_study, train_tasks, test_tasks = STUDIES[chosen]
        run_study(
            Study(RealLLM(given.llm, given.base_url), given.run), given.train or train_tasks, given.tasks or test_tasks
        )
