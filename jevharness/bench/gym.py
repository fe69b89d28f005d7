"""DecisionGym in closed loop: record on the base shop, learn, then run new tasks without and with jevharness."""

from __future__ import annotations

import json
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from jevharness.bench.llm import RealLLM
from jevharness.bench.loop import Ask, TaskRun, run_task
from jevharness.bench.paired import ALPHA, non_inferiority
from jevharness.bench.scores import score
from jevharness.bench.stand_in import ERROR_RATE, StandIn
from jevharness.bench.trial import measured, totals
from jevharness.config import Config
from jevharness.config.file import load_config
from jevharness.conversation import Episode, Json, Message
from jevharness.errors import JevharnessError
from jevharness.formats.chat import CHAT
from jevharness.gym.catalogue import ASK, TERMINATE, WRITES, catalogue
from jevharness.gym.tasks import VARIANTS, make_task
from jevharness.gym.world import World
from jevharness.harness import Harness
from jevharness.learning.assembly import assemble, current_model, learn_the_rest
from jevharness.learning.findings import overall, percent
from jevharness.learning.learn import learn
from jevharness.monitoring import drift
from jevharness.storage import Home

FINAL = (*WRITES, ASK, TERMINATE)
RELEARN_AT = (10, 20, 40, 80, 160, 320)


@dataclass
class Gym:
    """Each finished episode is appended to a file in `folder`, so that a run can be resumed."""

    folder: Path
    llm: RealLLM | StandIn
    settings: Json
    """The user's own configuration, for other deciders and bounds."""
    seed: int
    strict: bool
    progress: Callable[[str], AbstractContextManager[Callable[[float], None]]]

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        error_rate = self.llm.error_rate if isinstance(self.llm, StandIn) else ERROR_RATE
        identity = json.dumps([self.llm.name, error_rate, self.settings, self.seed, self.strict], sort_keys=True)
        if (marker := self.folder / "settings.json").exists() and marker.read_text() != identity:
            raise JevharnessError(f"{self.folder} holds a run with other settings. Name another with --run.")
        marker.write_text(identity)
        self._ledger = self.folder / "spent"
        self.llm.spent = float(self._ledger.read_text() or 0) if self._ledger.exists() else 0

    def config(self, lookups: bool = True, writes: Sequence[str] = (), shifted: bool = False) -> Json:
        tools = {"read_only": catalogue(shifted).read_only if lookups else [], "local_writes": list(writes)}
        return self.settings | {"tools": tools, "journal": {}}

    def learn(self, tasks: int, config: Json) -> Home:
        home = Home(self.folder / f"learned-{tasks}-{load_config(config).hash}", config)
        if home.models.current() is None:
            episodes = self._episodes("base", tasks)
            settings = home.config()
            home.create()
            with self.progress("Learning") as advance:
                agents = learn(episodes, settings.tools.read_only, settings, advance).model
            rest = learn_the_rest(
                home, settings, episodes if settings.retrieval.max_tools or settings.shadow else (), None, []
            )
            if model := assemble(agents, rest, None, episodes):
                home.models.install(model)
        return home

    def compare(self, variant: str, purpose: str, tasks: int, learned: Home, config: Json) -> Json:
        """`purpose` seeds the tasks, so that no two purposes share one."""
        name = f"{variant}-{purpose}-{learned.path.name}-{load_config(config).hash}"
        if not (home := Home(self.folder / name, config)).path.exists():
            shutil.copytree(learned.path, home.path)
        alone = self._runs(variant, purpose, tasks)
        assisted = self._runs(variant, purpose, tasks, home)
        confidences = []
        labels: list[str] = []
        times = []
        episodes_lost = 0
        for run in assisted:
            start = len(labels)
            for confidence, label, milliseconds in run.local_steps:
                confidences.append(confidence)
                labels.append(label)
                times.append(milliseconds)
            episodes_lost += "fatal" in labels[start:]
        p_value = non_inferiority([run.success for run in alone], [run.success for run in assisted])
        before = totals(alone)
        after = totals(assisted)
        with home.open_journal() as database:
            alarms = drift.alarms(database, current_model(home)) if database else []
        return {
            "variant": variant,
            "tasks": tasks,
            "calls_saved": percent(before["llm_calls"] - after["llm_calls"], before["llm_calls"]),
            "tokens_saved": percent(before["tokens"] - after["tokens"], before["tokens"]),
            "success_delta": round(after["success"] - before["success"], 1),
            "non_inferior": p_value < ALPHA,
            "p_value": p_value,
            **score(confidences, [label == "progress" for label in labels], [True] * len(labels), times),
            "delegated": percent(len(labels), sum(run.turns for run in assisted)),
            "local_steps": dict(Counter(labels)),
            "episodes_lost": episodes_lost,
            "alarms": [f"{alarm['what']}: {alarm['signal']}" for alarm in alarms],
            "alone": before,
            "with_jevharness": after,
        }

    def episodes_to_win_back(self, variant: str, target: float) -> int | None:
        """How many of a variant's episodes `learn` needs before its held-out replay saves nine tenths of `target`."""
        config: Config = load_config(self.config(shifted=VARIANTS[variant].shifted))
        for count in RELEARN_AT:
            model = learn(self._episodes(variant, count), config.tools.read_only, config).model
            if overall(model, config)["calls_saved"] >= 0.9 * target:
                return count
        return None

    def _request(self, variant: str) -> Json:
        return {"model": self.llm.name, "tools": catalogue(VARIANTS[variant].shifted).tools}

    def _episodes(self, variant: str, tasks: int) -> list[Episode]:
        episodes = []
        for number, run in enumerate(self._runs(variant, "train", tasks)):
            conversation = CHAT.parse(self._request(variant) | {"messages": run.messages})
            episodes.append(Episode(conversation, task_id=str(number), success=run.success))
        return episodes

    def _runs(self, variant: str, purpose: str, tasks: int, home: Home | None = None) -> list[TaskRun]:
        name = f"{variant}-{purpose}"
        title = f"{variant} {purpose}"
        if home:
            name = home.path.name
            title += ", with jevharness"
        path = self.folder / f"{name}.jsonl"
        path.touch()
        lines = path.read_text().splitlines(keepends=True)
        # An interruption can leave half a line.
        lines = [line for line in lines if line.endswith("\n")]
        runs = [TaskRun(**json.loads(line)) for line in lines[:tasks]]
        with path.open("a") as file, self.progress(title) as advance:
            file.truncate(sum(map(len, lines)))
            try:
                for run in self._play(variant, purpose, range(len(runs), tasks), home):
                    runs.append(run)
                    print(json.dumps(asdict(run)), file=file, flush=True)
                    advance(1 / tasks)
            finally:
                self._ledger.write_text(str(self.llm.spent))
        return runs

    def _play(self, variant: str, purpose: str, numbers: range, home: Home | None) -> Iterator[TaskRun]:
        if home:
            assisted = _Assisted(Harness(home.path, home.config().model_dump()), self.llm)
        else:
            assisted = None
        for number in numbers:
            task = make_task(f"{self.seed} {purpose} {variant} {number}", VARIANTS[variant])
            play = partial(run_task, task=task, request=self._request(variant), strict=self.strict)
            if assisted:
                run = measured(self.llm, partial(play, assisted.ask, watch=assisted.watch))
                run.local_steps = assisted.steps
                assisted.steps = []
                # Real episodes take long enough for the journal to keep up, and with it drift and promotion.
                assisted.harness.flush()
            else:
                run = measured(self.llm, partial(play, self.llm))
            yield run


class _Assisted:
    """The LLM behind a harness, with each local step labelled against the world."""

    def __init__(self, harness: Harness, llm: Ask) -> None:
        self.harness = harness
        self._llm = llm
        self.steps: list[tuple[float, str, float]] = []
        self._local: tuple[float, float] | None = None

    def ask(self, request: Json) -> Json:
        started = time.perf_counter()
        verdict = self.harness.before_llm(request, "chat")
        if verdict.local:
            self._local = (verdict.confidence, 1000 * (time.perf_counter() - started))
        else:
            self._local = None
        reply: Json = {}
        while not verdict.local and (verdict.again or not reply):
            self.harness.after_llm(verdict, reply := self._llm(dict(verdict.request)))
        return verdict.reply or reply

    def watch(self, world: World, request: Json, message: Message) -> None:
        if self._local:
            self.steps.append((self._local[0], world.label(CHAT.parse(request), message), self._local[1]))
