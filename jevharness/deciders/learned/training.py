"""Fits the learned decider, and beside it one decider for each fold that never saw that fold's labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from jevharness.conversation import Episode, digest
from jevharness.deciders.learned.conversation_features import Reader
from jevharness.deciders.learned.counting import Counts, count_task
from jevharness.deciders.learned.decider import MIN_LOG_ODDS, LearnedDecider, TextModels
from jevharness.deciders.learned.examples import StateExample, examples_in
from jevharness.deciders.learned.features import NAMES, TEXT_SCORES, tool_columns, whole_rows
from jevharness.deciders.learned.fitting import EXACT, LOOKUPS, Flags, Numbers, Plan, Sample, TermTable, fit_forest
from jevharness.deciders.learned.forest import Floats, Forest, Rows
from jevharness.deciders.learned.lexicon import Lexicon
from jevharness.deciders.learned.lexicon_training import build_lexicon
from jevharness.deciders.learned.phrase_training import train_phrase_rankers

MIN_TASKS = 5
MIN_HEAD_TASKS = 3


class Trained(NamedTuple):
    decider: LearnedDecider
    held_out: dict[str, LearnedDecider]
    """For each task, the decider that was trained without it."""

    def decider_for(self, episode: Episode) -> LearnedDecider:
        """One that never saw its task."""
        return self.held_out.get(episode.task, self.decider)


def train(
    episodes: Sequence[Episode],
    reads: Collection[str],
    advance: Callable[[float], None],
    exact: Collection[str] = (),
    folds: int | None = None,
) -> Trained | None:
    """None if the episodes hold no lookup whose arguments can be found. `advance` gets each share of the work done.

    With `exact`, those tools are learned instead of the reads, and a call counts only if it is the very next one.
    """
    tools = sorted(
        {call.name for episode in episodes for call in episode.conversation.calls if call.name in (exact or reads)}
    )
    by_task = defaultdict(list)
    for episode in episodes:
        by_task[episode.task].append(episode)
    if not tools or len(by_task) < MIN_TASKS:
        return None
    parts = folds or _fold_count(len(by_task), len(episodes))
    tasks = sorted(by_task, key=digest)
    counts = [Counts() for _ in range(parts)]
    for number, task in enumerate(tasks):
        counts[number % parts] += count_task(by_task[task], tools)
        advance(0.2 / len(tasks))

    # Each fold is described by the others' lexicon, as a new conversation will be by the whole one.
    with threadpool_limits(1):
        rankers = train_phrase_rankers([by_task[task] for task in tasks], tools, parts)
    readers = [Reader(build_lexicon(counts[:fold] + counts[fold + 1 :], rankers[fold])) for fold in range(parts + 1)]
    examples: list[StateExample] = []
    owners: list[int] = []
    for number, task in enumerate(tasks):
        for episode in by_task[task]:
            examples += examples_in(episode, readers[number % parts], reads, bool(exact))
        owners += [number] * (len(examples) - len(owners))
        advance(0.4 / len(tasks))
    if not examples:
        return None
    # Repeats of one task say little more than one episode does, and trees would learn them by heart.
    weights = np.array([1 / len(by_task[tasks[number]]) for number in owners])
    sample = Sample(np.array(owners), weights, np.array(owners) % parts)
    deciders = []
    # Threads slow these small fits down, and badly so on a busy machine.
    with threadpool_limits(1):
        fitted = _fit(examples, sample, parts, EXACT if exact else LOOKUPS, tools)
        for reader, (text_models, forest) in zip(readers, fitted, strict=True):
            deciders.append(
                LearnedDecider(
                    tools=tools,
                    reads=sorted(reads),
                    exact=bool(exact),
                    lexicon=reader.lexicon,
                    text_models=text_models,
                    columns=[*NAMES, *tool_columns(tools)],
                    forest=forest,
                )
            )
            deciders[-1].reader = reader
            advance(0.4 / len(readers))
    return Trained(deciders[-1], {task: deciders[number % parts] for number, task in enumerate(tasks)})


def _fold_count(tasks: int, episodes: int) -> int:
    """With few tasks, leaving out a fifth of them would make each held-out decider much worse than the final one."""
    if tasks < 60 or episodes < 100:
        return min(10, tasks)
    return 5 if tasks < 100 else 4


def idle_decider(reads: Collection[str]) -> LearnedDecider:
    """One that proposes nothing."""
    return LearnedDecider(tools=[], reads=sorted(reads), lexicon=Lexicon(), text_models=TextModels(), forest=Forest())


def _fit(
    examples: list[StateExample], sample: Sample, parts: int, plan: Plan, tools: list[str]
) -> Iterator[tuple[TextModels, Forest]]:
    """Without each fold, then with all."""
    states = np.repeat(np.arange(len(examples)), [len(example.made) for example in examples])
    made = np.concatenate([example.made for example in examples])
    spoke = np.concatenate([example.spoke for example in examples])
    text_models, scores = _fit_text_models(examples, sample, states, made, parts, plan.C)
    rows = _whole_rows(examples, scores, tools)
    _, weights, folds = sample.at(states)
    for fold, models in enumerate(text_models):
        used = (scores[:, 0] > MIN_LOG_ODDS) & (folds != fold)
        yield (
            models,
            fit_forest(rows[used], made[used], spoke[used], weights[used], plan, len(set(sample.tasks)))
            if used.any()
            else Forest(),
        )


def _whole_rows(examples: list[StateExample], scores: Floats, tools: list[str]) -> Rows:
    numbers = {tool: number for number, tool in enumerate(tools)}
    ends = np.cumsum([len(example.made) for example in examples])
    rows = [
        whole_rows(
            example.rows,
            own,
            [*map(numbers.__getitem__, example.tools)],
            numbers.get(example.last_event, -1),
            len(tools),
        )
        for example, own in zip(examples, np.split(scores, ends[:-1]), strict=True)
    ]
    return np.concatenate(rows)


def _fit_text_models(
    examples: list[StateExample], sample: Sample, states: Numbers, made: Flags, parts: int, C: float
) -> tuple[list[TextModels], Floats]:
    """Also each candidate's scores, by the models that did not see its task."""
    tools = np.array([tool for example in examples for tool in example.tools], dtype=object)
    heads = np.array([head for example in examples for head in example.heads], dtype=object)
    abouts = [bag for example in examples for bag in example.abouts]
    text_models = [TextModels() for _ in range(parts + 1)]
    scores = np.zeros((len(made), len(TEXT_SCORES)))
    table = TermTable([example.state for example in examples], sample)

    def fit(kind: str, name: str, table: TermTable, labels: Flags, among: Flags) -> Floats:
        models, held_out = table.fit(labels, among, parts, C)
        for fold_models, model in zip(text_models, models, strict=True):
            getattr(fold_models, kind)[name] = model
        return held_out

    def offering(candidates: Flags) -> Flags:
        return np.bincount(states[candidates], minlength=len(examples)) > 0

    for tool in sorted(set(tools)):
        own = tools == tool
        labels = np.array([tool in example.wanted for example in examples])
        scores[own, 0] = scores[own, 3] = fit("wanted", tool, table, labels, offering(own))[states[own]]
    for head in sorted(set(heads) - set(tools)):
        own = heads == head
        labels = np.array([head in example.wanted for example in examples])
        if len(set(sample.tasks[labels])) >= MIN_HEAD_TASKS:
            scores[own, 0] = fit("wanted", head, table, labels, offering(own))[states[own]]
    for tool in sorted(set(tools)):
        labels = np.array([tool in example.soon for example in examples])
        own = tools == tool
        scores[own, 1] = fit("soon", tool, table, labels, offering(own))[states[own]]
        about = TermTable([abouts[row] for row in np.flatnonzero(own)], sample.at(states[own]))
        scores[own, 2] = fit("about", tool, about, made[own], np.ones(own.sum(), dtype=bool))
    return text_models, scores
