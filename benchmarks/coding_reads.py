"""How well does the default decider tell, on tasks that it never saw, that a coding agent's next command only reads?

    python benchmarks/coding_reads.py ../shared/traces/coding

The labels come from the rule in `only_reads`. The decider sees the conversation before the step, and none of the step.
"""

from __future__ import annotations

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from jevharness import Decision, Harness
from jevharness.learning.shell import only_reads

POINT = "only_reads"
SETTINGS = {"points": {POINT: {"mode": "cascade", "question": "Will the agent's next command only read?"}}}
FOLDS = 3


class Step(NamedTuple):
    task: str
    before: list[dict[str, Any]]
    reads: bool
    last_read: bool


def steps_in(path: Path) -> Iterator[Step]:
    with gzip.open(path, "rt") as lines:
        for episode in map(json.loads, lines):
            last_read = True
            for at, message in enumerate(episode["messages"]):
                if calls := message.get("tool_calls"):
                    reads = all(only_reads(json.loads(call["function"]["arguments"])["command"]) for call in calls)
                    yield Step(episode["task_id"], episode["messages"][:at], reads, last_read)
                    last_read = reads


def fold_of(step: Step) -> int:
    return int(sha256(step.task.encode()).hexdigest(), 16) % FOLDS


def answers(taught: list[Step], held_out: list[Step]) -> list[Decision]:
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "jevharness.yaml").write_text(json.dumps(SETTINGS))
        harness = Harness(home)
        for number, step in enumerate(taught):
            with harness.episode(step.task):
                harness.label(harness.decide(POINT, step.before), step.reads)
            # The journal drops records that come faster than it can write them.
            if number % 200 == 0:
                harness.flush()
        harness.flush()
        learned = subprocess.check_output([sys.executable, "-m", "jevharness", "learn", "--home", home, "--json"])
        assert json.loads(learned)["points"][POINT]["examples"] == len(taught)
        harness = Harness(home)
        decisions = [harness.decide(POINT, step.before) for step in held_out]
        harness.flush()
        return decisions


def measure(steps: list[Step]) -> dict[str, Any]:
    tested: list[Step] = []
    decisions: list[Decision] = []
    majority: list[bool] = []
    for fold in range(FOLDS):
        taught, held_out = ([step for step in steps if (fold_of(step) == fold) == out] for out in (False, True))
        tested += held_out
        decisions += answers(taught, held_out)
        majority += [2 * sum(step.reads for step in taught) > len(taught)] * len(held_out)
    reads, tasks = np.array([step.reads for step in tested]), np.array([step.task for step in tested])
    chances = np.array([decision.probabilities["yes"] for decision in decisions])
    right, guessed = (chances > 0.5) == reads, np.array(majority) == reads
    decided = np.array([decision.decided for decision in decisions])
    return {
        "tasks": len(set(tasks)),
        "steps": len(tested),
        "only read": reads.mean(),
        "majority": guessed.mean(),
        "same as the last command": np.mean([step.reads == step.last_read for step in tested]),
        "decider": right.mean(),
        "gain over majority, 95% interval": _interval(right.astype(int) - guessed, tasks),
        "AUC": roc_auc_score(reads, chances),
        "decided in cascade": decided.mean(),
        "decided to be reads": np.mean([decision.answer is True for decision in decisions]),
        "right when decided": right[decided].mean() if decided.any() else None,
    }


def _interval(gains: Any, tasks: Any) -> list[float]:
    """A bootstrap over tasks, since the steps of one task are not independent."""
    totals = np.array([(gains[tasks == task].sum(), (tasks == task).sum()) for task in sorted(set(tasks))])
    drawn = totals[np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))].sum(axis=1)
    return [round(float(end), 3) for end in np.percentile(drawn[:, 0] / drawn[:, 1], [2.5, 97.5])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds one .jsonl.gz of episodes for each LLM")
    paths = sorted(parser.parse_args().folder.glob("*.jsonl.gz"))
    if not paths:
        parser.error("the folder holds no .jsonl.gz")
    for path in paths:
        print(path.name)
        for name, value in measure(list(steps_in(path))).items():
            print(f"  {name}: {f'{value:.3f}' if isinstance(value, float) else value}", flush=True)


if __name__ == "__main__":
    main()
