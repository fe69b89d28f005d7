"""Plan, Retrieve, Select's recipe: curate, SFT, then GRPO for planning and for selecting in turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from jevharness.conversation import Json, Toolset
from jevharness.errors import JevharnessError
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.llm import DEPTH
from jevharness.retrieval.paper import PlainBM25, preset_of
from jevharness.runtime.extras import require_extra
from jevharness.runtime.pretrained import enough_memory, locate
from jevharness.storage.files import write_atomically
from jevharness.training.retrieval import selector_trainers as trainers
from jevharness.training.retrieval.curation import Curated, Curator
from jevharness.training.retrieval.examples import Data
from jevharness.training.retrieval.rewards import plan_reward, select_reward
from jevharness.training.retrieval.selector_evaluation import SelectorEvaluator
from jevharness.training.retrieval.settings import SelectorSettings
from jevharness.training.retrieval.stages import REPORTS, StagedRun, processes
from jevharness.training.retrieval.teacher import Teacher
from jevharness.training.run import Report


def train_selector(
    data: Data,
    out: str | Path,
    settings: SelectorSettings = SelectorSettings(),  # noqa: B008
    *,
    teacher: Teacher | None = None,
    resume: bool = False,
    report: Report = lambda _: None,
) -> Json:
    """Writes the model to `out`/model, and returns the figures."""
    require_extra("train", "Training a selector")
    locate(settings.base)
    if settings.preset:
        preset_of(settings.preset)
    trainers.check_division(settings)
    run = StagedRun(Path(out), data, settings, resume, report)
    index, depth = _index(run.data.tools(), settings)
    curated = _curated(run, index, depth, teacher)
    evaluator = SelectorEvaluator(index, depth, run.data.held_out, settings)
    held_out = {"without a model": run.stage("built-in", evaluator.without_model)}
    training = {}

    def evaluate(name: str, model: str | Path) -> None:
        run.report(f"Scoring {len(run.data.held_out):,} held-out requests {name}")
        held_out[name] = run.stage(name, partial(evaluator.of, str(model)))

    def learn(name: str, work: Callable[[], Json]) -> None:
        training[name] = run.stage(name, work)

    with enough_memory(
        "Lower --batch-size and add --resume, or begin again with a lower --examples-per-step or --depth."
    ):
        evaluate("before", settings.base)
        tuned = run.folder / "after-sft" if settings.grpo_steps else run.model
        demonstrations = [*curated.plans, *curated.selections]
        learn("sft", partial(trainers.sft, run, settings, demonstrations, tuned))
        evaluate("after SFT", tuned)
        if settings.grpo_steps:
            planning = run.folder / "after-plan"
            grpo = partial(trainers.grpo, run, settings)
            rewarded = partial(plan_reward, retriever=index, depth=depth)
            learn("plan", partial(grpo, "plan", curated.plans, rewarded, tuned, planning))
            learn("select", partial(grpo, "select", curated.selections, _selected, planning, run.model))
            evaluate("after GRPO", run.model)
    return {
        "model": str(run.model),
        "depth": depth,
        "examples": {"training": len(run.data.training), "held_out": len(run.data.held_out)},
        "curated": {"plans": len(curated.plans), "selections": len(curated.selections), "dropped": curated.dropped},
        "training": training,
        "held_out": held_out,
    }


def _selected(answer: str, gold: list[str]) -> float:
    return select_reward(answer, gold[0])


def _index(tools: Toolset, settings: SelectorSettings) -> tuple[ToolIndex, int]:
    if not settings.preset:
        return ToolIndex(tools, embeddings=settings.embeddings), settings.depth or DEPTH
    threshold, depth = preset_of(settings.preset)
    retriever = PlainBM25(list(tools.values()), threshold, depth)
    return ToolIndex(tools, embeddings=False, retriever=retriever), settings.depth or depth


def _curated(run: StagedRun, index: ToolIndex, depth: int, teacher: Teacher | None) -> Curated:
    path = run.folder / "curated.json"
    answers = run.folder / "teacher.jsonl"
    examples = run.data.training
    with processes().main_process_first():
        if not path.exists():
            if teacher:
                teacher.remember_in(answers)
            elif answers.exists():
                raise JevharnessError(f"{run.folder} was begun with a teacher. Give it again, or another --out.")
            curated = Curated()
            for done, part in enumerate(Curator(index, depth, teacher).curate(examples), 1):
                curated.add(part)
                if done % max(1, len(examples) // REPORTS) == 0 and teacher:
                    run.report(f"curating: {done:,} of {len(examples):,} requests")
            if not curated.plans or not curated.selections:
                dropped = "; ".join(f"{count} {what}" for what, count in curated.dropped.items())
                raise JevharnessError(
                    f"Nothing is left to learn from. Dropped: {dropped}. Check the labels and teacher."
                )
            write_atomically(path, curated.model_dump_json(indent=1).encode())
        return Curated.model_validate_json(path.read_bytes())
