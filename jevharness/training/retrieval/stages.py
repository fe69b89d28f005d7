"""A training run whose stages are each done by a Hugging Face trainer."""

from __future__ import annotations

import gc
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.training.retrieval.examples import Data
from jevharness.training.retrieval.settings import TrainingSettings
from jevharness.training.run import Report, TrainingRun, has_run, start_run

REPORTS = 20
"""Lines of progress for a stage."""


def processes() -> Any:
    import torch
    from accelerate import PartialState

    return PartialState(cpu=not torch.cuda.is_available())


class StagedRun(TrainingRun[Data]):
    """Under `accelerate launch`, every process runs each stage and the first one writes."""

    def __init__(self, folder: Path, data: Data, settings: TrainingSettings, resume: bool, report: Report) -> None:
        # TRL reports each trainer that is made, unless this is set before it is imported.
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        self.model = folder / "model"
        self._seed = settings.seed
        self._checkpoint_every = settings.checkpoint_every
        self._report = report
        fixed = {name: value for name, value in asdict(settings).items() if name not in settings.FREE}
        with processes().main_process_first():
            if processes().is_main_process and not (resume and has_run(folder)):
                start_run(folder, fixed, data.model_dump_json().encode())
            super().__init__(folder, fixed, Data.model_validate_json)
        if self.data != data:
            self.report("The examples have changed. The run goes on with those that it began with.")

    def report(self, line: str) -> None:
        if processes().is_main_process:
            self._report(line)

    def stage(self, name: str, work: Callable[[], Json]) -> Json:
        """What `work` found, now or before the run was interrupted."""
        if name not in self.stages:
            self.stages[name] = work()
            # A trainer's cycles would keep its model in memory beside the next stage's.
            gc.collect()
            processes().wait_for_everyone()
            if processes().is_main_process:
                self.save_stages()
                shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
        return self.stages[name]

    def arguments(self, name: str) -> Json:
        """For the trainer of one stage."""
        import torch

        on_gpu = torch.cuda.is_available()
        cpu = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        return {
            "output_dir": str(self.folder / "checkpoints" / name),
            "seed": self._seed,
            "use_cpu": not on_gpu,
            "bf16": torch.cuda.is_bf16_supported() if on_gpu else bool(cpu.get("avx512_bf16")),
            "dataloader_pin_memory": on_gpu,
            "save_steps": self._checkpoint_every,
            "save_total_limit": 2,
            "logging_steps": 1,
            "disable_tqdm": True,
            "report_to": "none",
        }

    def train(self, trainer: Any, figure: str) -> Json:
        """From the last whole checkpoint, if any. Returns `figure`, such as the loss, at every step."""
        from transformers import PrinterCallback, TrainerCallback

        name = Path(trainer.args.output_dir).name
        report = self.report

        class Progress(TrainerCallback):  # type: ignore[misc]
            def on_log(self, args: Any, state: Any, control: Any, logs: Json, **_: Any) -> None:
                if figure in logs and state.global_step % max(1, state.max_steps // REPORTS) == 0:
                    report(f"{name}: step {state.global_step} of {state.max_steps}, {figure} {logs[figure]:.3f}")

        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Progress())
        if checkpoint := _last_checkpoint(Path(trainer.args.output_dir)):
            report(f"{name}: resuming from {Path(checkpoint).name}")
        trainer.train(resume_from_checkpoint=checkpoint)
        if not trainer.state.global_step:
            raise JevharnessError("The examples do not fill one step. Give more, or use fewer processes.")
        return {figure: [round(entry[figure], 5) for entry in trainer.state.log_history if figure in entry]}


def _last_checkpoint(folder: Path) -> str | None:
    steps = {}
    # The trainer's state is the last file that it writes.
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        try:
            steps[json.loads(state.read_bytes())["global_step"]] = str(state.parent)
        except ValueError:
            continue
    return steps[max(steps)] if steps else None
