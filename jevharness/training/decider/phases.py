"""The phases of a decider's training run, and going on from a checkpoint."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator, InitProcessGroupKwargs

from jevharness.config import Points
from jevharness.conversation import Json
from jevharness.deciders.transformer.engine import TRAINING_RECORD, trained_on
from jevharness.errors import JevharnessError
from jevharness.model.stored import task_mark
from jevharness.runtime.pretrained import choose_device, enough_memory, locate
from jevharness.storage.files import write_atomically
from jevharness.training.decider.dataset import DeciderDataset
from jevharness.training.decider.grpo import evaluate_in_gym, grpo_step
from jevharness.training.decider.recipe import Recipe, Resources
from jevharness.training.decider.student import Student
from jevharness.training.decider.supervised import evaluate, steps_of, supervised_step
from jevharness.training.run import Report, TrainingRun, check_unused, start_run

CHECKPOINT = "checkpoint.safetensors"
BEFORE_GRPO = "sft"
REPORT_SECONDS = 10
_CURE = "Run it again with --resume and a lower --micro-batch or --max-tokens, or with --recompute."


def train_decider(
    recipe: Recipe,
    resources: Resources,
    points: Points,
    out: Path,
    resume: bool,
    prepare: Callable[[], DeciderDataset],
    report: Report,
) -> Json | None:
    """None in all processes but the main one."""
    device = choose_device(resources.device)
    with _processes(device.type == "cpu") as accelerator:
        if not accelerator.is_main_process:
            report = _ignore
        if accelerator.use_distributed:
            device = accelerator.device
        if resume and (out / TRAINING_RECORD).exists():
            raise JevharnessError(f"The run in {out} has finished. To train its result further, give it as --base.")
        if accelerator.is_main_process and not resume:
            _start(out, recipe, prepare, report)
        accelerator.wait_for_everyone()
        run = TrainingRun(out, asdict(recipe), DeciderDataset.parse)
        tasks = {task_mark(example.task) for example in run.data.training}
        about = {"recipe": asdict(recipe), "processes": accelerator.num_processes, **_sizes(run.data)}
        about["trained_on"] = sorted(tasks | trained_on(locate(recipe.base)))
        about["max_tokens"] = resources.max_tokens
        student = Student(recipe, resources, accelerator, device)
        phases = _Phases(student, out, about, resources.checkpoint_every, accelerator.is_main_process, report)
        with enough_memory(_CURE):
            phases.train(recipe, run.data, points)
        if not accelerator.is_main_process:
            return None
        record = phases.publish(out)
        run.delete_state()
        (out / CHECKPOINT).unlink(missing_ok=True)
        return record


def _ignore(line: str) -> None:
    pass


@contextmanager
def _processes(cpu: bool) -> Iterator[Any]:
    # The others wait while the main process asks the teacher.
    accelerator = Accelerator(
        cpu=cpu, kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=timedelta(days=1))]
    )
    if accelerator.distributed_type.name in ("FSDP", "DEEPSPEED", "MEGATRON_LM"):
        raise JevharnessError("Each process holds the whole model. Launch without FSDP, DeepSpeed or Megatron.")
    yield accelerator
    accelerator.wait_for_everyone()
    accelerator.end_training()


def _start(out: Path, recipe: Recipe, prepare: Callable[[], DeciderDataset], report: Report) -> None:
    check_unused(out)
    report(f"Base model: {recipe.base}")
    dataset = prepare()
    locate(recipe.base)
    start_run(out, asdict(recipe), dataset.dump())


def _sizes(dataset: DeciderDataset) -> Json:
    return {
        "questions": len(dataset.training),
        "tasks": len({example.task for example in dataset.training}),
        "after_mistakes": sum(example.after_mistake for example in dataset.training),
        "with_teacher": sum(example.teacher is not None for example in dataset.training),
        "held_out_questions": len(dataset.held_out),
    }


class _Phases:
    """Each part is skipped if `progress` holds its result, and `progress` is stored with the weights."""

    def __init__(self, student: Student, out: Path, about: Json, every: int, main: bool, report: Report) -> None:
        self._student = student
        self._out = out
        self._about = about
        self._every = every
        self._main = main
        self._report = report
        self.progress: Json = {"held_out": {}, "gym": {}, "steps": {"sft": [], "grpo": []}}
        if (path := out / CHECKPOINT).exists():
            self.progress = student.load_checkpoint(path)
            report(f"Resuming after step {sum(map(len, self.progress['steps'].values())):,}.")

    def train(self, recipe: Recipe, dataset: DeciderDataset, points: Points) -> None:
        student = self._student
        evaluation = partial(evaluate, student, dataset.held_out)
        trial = partial(evaluate_in_gym, student, recipe, points)
        self._measure("held_out", "before", evaluation)
        if recipe.epochs:
            steps = steps_of(recipe, dataset.training)
            self._steps("sft", steps, partial(supervised_step, student, recipe, dataset.training))
            self._measure("held_out", "after_sft", evaluation)
        if recipe.grpo_steps:
            self._measure("gym", "before_grpo", trial)
            if not self.progress["steps"]["grpo"]:
                student.keep_as_reference()
                # GRPO can make a model worse.
                if recipe.epochs and self._main:
                    self.publish(self._out / BEFORE_GRPO)
            self._steps("grpo", recipe.grpo_steps, partial(grpo_step, student, recipe, points))
            self._measure("gym", "after_grpo", trial)
            self._measure("held_out", "after_grpo", evaluation)

    def publish(self, folder: Path) -> Json:
        # Left to itself, PEFT asks the hub whether the vocabulary has changed.
        self._student.model.save_pretrained(folder, save_embedding_layers=False)
        record = self._about | self.progress
        write_atomically(folder / TRAINING_RECORD, json.dumps(record, indent=2).encode())
        return record

    def _measure(self, kind: str, when: str, measure: Callable[[], Json]) -> None:
        if when not in self.progress[kind]:
            subject = "held-out questions" if kind == "held_out" else "gym episodes"
            self._report(f"Measuring {subject}, {when.replace('_', ' ')}.")
            self.progress[kind][when] = measure()
            self._save()

    def _steps(self, phase: str, steps: int, take: Callable[[int], Json]) -> None:
        done = self.progress["steps"][phase]
        first = len(done)
        started = time.monotonic()
        reported = float("-inf")
        for step in range(first, steps):
            done.append(take(step))
            last = step + 1 == steps
            if last or (step + 1) % self._every == 0:
                self._save()
            now = time.monotonic()
            if last or now > reported + REPORT_SECONDS:
                reported = now
                seconds_a_step = (now - started) / (step + 1 - first)
                left = timedelta(seconds=round(seconds_a_step * (steps - step - 1)))
                name, value = next(iter(done[-1].items()))
                self._report(f"{phase.upper()} step {step + 1:,} of {steps:,}: {name} {value:.3f}, {left} left")

    def _save(self) -> None:
        if self._main:
            self._student.save_checkpoint(self._out / CHECKPOINT, self.progress)
