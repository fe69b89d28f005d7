"""A closed loop on AgentDojo: record, learn, then run held-out tasks without and with jevharness."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from openai import DefaultHttpxClient, OpenAI

from jevharness.bench.agentdojo_script import ScriptedEndpoint
from jevharness.bench.agentdojo_suite import VERSION, DojoRun, Suite, suite_names
from jevharness.bench.isolation import without_overrides
from jevharness.clients import wrap
from jevharness.config import Config, Tools, switch
from jevharness.conversation import Episode, Json, folds_of
from jevharness.errors import JevharnessError
from jevharness.harness import Harness
from jevharness.learning.findings import percent
from jevharness.learning.learn import learn
from jevharness.learning.suggestions import suggest_read_only, tools_in
from jevharness.storage import Home
from jevharness.storage.database import opened
from jevharness.storage.episodes import each_episode

FOLDS = 4
ALONE = "LLM alone"


@dataclass(frozen=True)
class BenchSettings:
    suites: Sequence[str]
    base_url: str | None
    llm: str
    read_only: Sequence[str]
    thresholds: Sequence[float]
    tasks: int | None


class PairedRuns(NamedTuple):
    setting: str
    alone: DojoRun
    run: DojoRun


class SuiteResult(NamedTuple):
    pairs: list[PairedRuns]
    reads: list[str]
    proven: int
    """The folds whose model met the bound."""


def run_agentdojo(plan: BenchSettings, say: Callable[[str], None]) -> Json:
    if switch():
        raise JevharnessError(f"JEVHARNESS={switch()} allows no local step. Unset it for the benchmark.")
    if unknown := [name for name in plan.suites if name not in suite_names()]:
        raise JevharnessError(f"AgentDojo has no suite {unknown[0]!r}. Use {', '.join(suite_names())}.")
    trials = {}
    with (
        without_overrides(),
        _endpoint(plan) as (client, stand_in),
        TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        for name in dict.fromkeys(plan.suites or suite_names()):
            say(f"Running {name}.")
            trials[name] = _run_suite(Suite(name, plan.llm, stand_in), client, plan, Path(folder, name))
    pairs = []
    for trial in trials.values():
        pairs.extend(trial.pairs)
    proven = sum(trial.proven for trial in trials.values())
    reads: set[str] = set()
    tables = {"all": _rows(pairs)}
    for suite_name, result in trials.items():
        reads.update(result.reads)
        if len(trials) > 1:
            tables[suite_name] = _rows(result.pairs)
    return {
        "llm": plan.llm,
        "scripted": plan.base_url is None,
        "read_only": sorted(reads),
        "models_proven": proven,
        "notes": list(_notes(plan, pairs, proven, FOLDS * len(trials))),
        "tables": tables,
    }


@contextmanager
def _endpoint(plan: BenchSettings) -> Iterator[tuple[OpenAI, ScriptedEndpoint | None]]:
    if plan.base_url:
        yield OpenAI(base_url=plan.base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none"), None
        return
    with ScriptedEndpoint() as stand_in:
        # A proxy in the environment could not reach this loopback server.
        yield OpenAI(base_url=stand_in.url, api_key="none", http_client=DefaultHttpxClient(trust_env=False)), stand_in


def _run_suite(suite: Suite, client: OpenAI, plan: BenchSettings, folder: Path) -> SuiteResult:
    tasks = suite.tasks[: plan.tasks]
    episodes = _record(suite, tasks, client, Home(folder / "recorded"))
    reads = suggest_read_only(episodes)
    if plan.read_only:
        reads = sorted(Tools(read_only=list(plan.read_only)).permitted(tools_in(episodes)))
    # Run again, so that the baseline owes nothing to wrap(), and a sampling LLM is not compared with its own recording.
    alone = {task: suite.run(task, client) for task in tasks}
    pairs = [PairedRuns(ALONE, run, run) for run in alone.values()]
    fold_of = folds_of(tasks, FOLDS)
    config = Config()
    proven = 0
    for fold in sorted(set(fold_of.values())):
        model = learn([episode for episode in episodes if fold_of[episode.task] != fold], reads, config).model
        profiles = []
        for agent in model.agents if model else ():
            profiles.extend(agent.profiles)
        proven += any(calibrated.threshold_pair(config.calibration) for calibrated in profiles)
        for threshold in ("auto", *dict.fromkeys(plan.thresholds)):
            home = Home(folder / f"{fold} {threshold}")
            home.create()
            if model:
                home.models.install(model)
            points = {point: {"threshold": threshold} for point in ("tool", "argument")}
            harness = Harness(home.path, {"tools": {"read_only": reads}, "points": points, "control": 0})
            wrapped = wrap(client, harness=harness)
            setting = "calibrated" if threshold == "auto" else f"threshold {threshold}, no bound"
            pairs += [PairedRuns(setting, alone[t], suite.run(t, wrapped)) for t in tasks if fold_of[t] == fold]
            harness.flush()
    return SuiteResult(pairs, reads, proven)


def _record(suite: Suite, tasks: Sequence[str], client: OpenAI, home: Home) -> list[Episode]:
    harness = Harness(home.path)
    wrapped = wrap(client, harness=harness)
    for task in tasks:
        with harness.episode(task) as episode:
            episode.outcome(success=suite.run(task, wrapped).success)
    harness.flush()
    episodes = []
    if home.journal_file.exists():
        with opened(home.journal_file) as database:
            episodes = [episode for episode in each_episode(database) if episode.steps and episode.task in tasks]
    if not episodes:
        raise JevharnessError(
            "The LLM refused every request. It must take tools, and a message with the role developer."
        )
    return episodes


def _rows(pairs: Sequence[PairedRuns]) -> list[Json]:
    by_setting: dict[str, list[PairedRuns]] = {}
    for pair in pairs:
        by_setting.setdefault(pair.setting, []).append(pair)
    return [{"setting": setting} | _metrics(group) for setting, group in by_setting.items()]


def _metrics(pairs: Sequence[PairedRuns]) -> Json:
    totals: Counter[str] = Counter()
    wasted = []
    for pair in pairs:
        totals["calls_alone"] += pair.alone.llm_calls
        totals["calls"] += pair.run.llm_calls
        totals["successes"] += pair.run.success
        totals["lost"] += pair.alone.success and not pair.run.success
        totals["local_steps"] += pair.run.local_steps
        for key, local in pair.run.calls:
            if local:
                wasted.append((key, False) not in pair.alone.calls)
    return {
        "tasks": len(pairs),
        "success": percent(totals["successes"], len(pairs)),
        "tasks_lost": totals["lost"],
        "llm_calls": totals["calls"],
        "calls_saved": percent(totals["calls_alone"] - totals["calls"], totals["calls_alone"]),
        "local_steps": totals["local_steps"],
        "wasted": percent(sum(wasted), len(wasted)) if wasted else None,
    }


def _notes(plan: BenchSettings, pairs: Sequence[PairedRuns], proven: int, models: int) -> Iterator[str]:
    if plan.base_url is None:
        yield (
            "The LLM is scripted: it makes AgentDojo's ground-truth calls, less those already made, and gives the "
            "known answer. It cannot be misled by a local step, as a real one can."
        )
    yield f"AgentDojo {VERSION}, without injections, scored by its own checks. Shares are in percent."
    yield f"Each suite is split into {FOLDS} folds. A task runs with a model that was learned from the other folds."
    yield f"{proven} of {models} folds gave a model that met the bound on waste. Calibrated, the others answer nothing."
    yield "A numeric threshold skips calibration, so nothing bounds waste: local calls that the LLM never made."
    if broken := sum(pair.run.broken for pair in pairs):
        yield f"Runs that failed on a refused request or on arguments that were not JSON: {broken:,}."
