"""ToolScout's specialist: an embedding model tuned on one source's queries, or repaired with a few of another's."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from jevharness.conversation import Json, Toolset
from jevharness.errors import JevharnessError
from jevharness.retrieval.arrays import best
from jevharness.retrieval.cards import Card
from jevharness.retrieval.files import USAGE_FILE, read_usage
from jevharness.retrieval.index import DEPTH, ToolIndex
from jevharness.retrieval.terms import terms
from jevharness.retrieval.vectors import embed_catalogue
from jevharness.runtime.extras import require_extra
from jevharness.runtime.pretrained import enough_memory
from jevharness.training.retrieval.embedder import GRAPH, export, load_embedder, locate_embedder
from jevharness.training.retrieval.examples import Clauses, Data, Example
from jevharness.training.retrieval.settings import RetrieverSettings
from jevharness.training.retrieval.stages import StagedRun, processes
from jevharness.training.run import Report

EPOCHS = 2
MIN_STEPS = 20
HARD_NEGATIVES = 10
TOOLS_PER_EXAMPLE = 4
WARMUP_SHARE = 0.1


def train_retriever(
    data: Data,
    out: str | Path,
    settings: RetrieverSettings = RetrieverSettings(),  # noqa: B008
    *,
    resume: bool = False,
    report: Report = lambda _: None,
) -> Json:
    """Writes the model to `out`/model, and returns the figures. If `settings.base` is such a model, it is continued."""
    require_extra("train", "Training a retriever")
    base = locate_embedder(settings.base)
    run = StagedRun(Path(out), data, settings, resume, report)
    with enough_memory("Lower --batch-size and add --resume."):
        before = run.stage("before", partial(_evaluate, run, base, "before"))
        training = run.stage("training", partial(_train, run, base, settings))
        after = run.stage("after", partial(_evaluate, run, run.model, "after"))
    return {
        "model": str(run.model),
        "examples": {"training": len(run.data.training), "held_out": len(run.data.held_out)},
        "training": training,
        "held_out": {"before": before, "after": after},
    }


def triplets(examples: Sequence[Example], tools: Toolset, seed: int) -> list[dict[str, str]]:
    """The words that ask for a tool, its card, and the card of a tool that keywords would mistake for it."""
    clauses = Clauses(tools)
    draw = random.Random(seed)
    rows = []
    cards = {name: Card.of(tool).text for name, tool in tools.items()}
    names = list(cards)
    for example in examples:
        for name, text in clauses.of(example).items():
            near = [names[position] for position in best(clauses.keywords.scores(terms(text)), HARD_NEGATIVES)]
            wrong = [other for other in near if other not in example.names]
            if wrong := wrong or [other for other in names if other not in example.names]:
                rows.append({"query": text, "tool": cards[name], "rival": cards[draw.choice(wrong)]})
    return rows


def _train(run: StagedRun, base: Path, settings: RetrieverSettings) -> Json:
    from datasets import Dataset
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments
    from sentence_transformers.sentence_transformer import losses

    tools = run.data.tools()
    examples = run.data.training
    if not (rows := triplets(examples, tools, settings.seed)):
        raise JevharnessError("Every example needs every tool, so none shows what to tell apart. Give more tools.")
    model = load_embedder(base, processes().device)
    count = processes().num_processes
    examples_per_step = max(1, min(settings.examples_per_step, len(rows) // count))
    # A card that comes twice wastes a place. But a small catalogue cannot fill a step without, and several processes
    # drop any step that is not full.
    distinct = count == 1 and len(tools) >= TOOLS_PER_EXAMPLE * examples_per_step
    arguments = SentenceTransformerTrainingArguments(
        **run.arguments("training"),
        max_steps=settings.steps or max(MIN_STEPS, EPOCHS * len(rows) // (examples_per_step * count)),
        per_device_train_batch_size=examples_per_step,
        learning_rate=settings.learning_rate,
        warmup_steps=WARMUP_SHARE,
        batch_sampler="no_duplicates" if distinct else "batch_sampler",
    )
    if settings.batch_size < examples_per_step:
        loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=settings.batch_size)
    else:
        loss = losses.MultipleNegativesRankingLoss(model)
    found = run.train(SentenceTransformerTrainer(model, arguments, Dataset.from_list(rows), loss=loss), "loss")
    if processes().is_main_process:
        # A model card would quote the users' requests.
        model.save(str(run.model), create_model_card=False)
        export(load_embedder(run.model, "cpu"), run.model)
        usage = read_usage(base) if (base / USAGE_FILE).exists() else None
        index = ToolIndex(tools, embeddings=False, usage=usage)
        index.learn((example.conversation, example.names) for example in examples)
        (run.model / USAGE_FILE).write_text(index.usage.model_dump_json())
    return found


def _evaluate(run: StagedRun, model: Path, when: str) -> Json:
    """As it is served: by meaning alone, and with keywords in a `ToolIndex` that has learned no usage."""
    if not processes().is_main_process:
        return {}
    run.report(f"Scoring {len(run.data.held_out):,} held-out requests {when}")
    tools = run.data.tools()
    examples = run.data.held_out
    with TemporaryDirectory(dir=run.folder) as scratch:
        if not (model / GRAPH).exists():
            export(load_embedder(model, "cpu"), model := Path(scratch, "model"))
        dense = embed_catalogue(list(tools.values()), str(model), scratch, required=True)
        names = list(tools)
        assert dense
        cosines = dense.queries([example.text for example in examples]) @ dense.matrix.T
        nearest = []
        for row in cosines:
            nearest.append([names[position] for position in best(row + 2, DEPTH)])
        index = ToolIndex(tools, embeddings=model, cache=scratch)
        explained = [index.explain(example.conversation) for example in examples]
    hits: Counter[str] = Counter()
    for example, near, explanation in zip(examples, nearest, explained, strict=True):
        gold = set(example.names)
        hits["dense_top1"] += near[0] in gold
        hits[f"dense_complete@{DEPTH}"] += gold <= set(near)
        hits["complete@15"] += gold <= explanation.ranking.keys()
        hits["exact"] += gold == set(explanation.selected)
    return {name: round(100 * count / len(examples), 1) for name, count in hits.items()}
