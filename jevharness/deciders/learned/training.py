"""Fits the learned decider, and beside it one decider for each fold that never saw that fold's labels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from jevharness.conversation import CallKey, Episode, digest
from jevharness.deciders.learned.candidates import directions, find_candidates
from jevharness.deciders.learned.decider import LearnedDecider, ToolModel
from jevharness.deciders.learned.forest import Floats, Forest
from jevharness.deciders.learned.lexicon import Counts, Lexicon, build_lexicon, count_task
from jevharness.deciders.learned.scene import BUCKETS, CROSSED, Reader, Scene

MIN_TASKS = 5
DEPTH = 5
Flags = NDArray[np.bool_]


class Trained(NamedTuple):
    decider: LearnedDecider
    held_out: dict[str, LearnedDecider]
    """For each task, the decider that was trained without it."""


class _Examples:
    """States of the logged episodes, and the candidate calls in them."""

    def __init__(self, tools: list[str], reads: Collection[str], exact: bool) -> None:
        self.tools, self.reads, self.exact = tools, reads, exact
        self.folds: list[int] = []
        self.terms: list[list[int]] = []
        self.wanted: list[set[str]] = []
        self.heads: list[str] = []
        self.rows: list[NDArray[np.float32]] = []
        self.labels: list[tuple[int, bool, bool]] = []
        """State, whether the call was made, and whether the agent spoke first."""
        self.weights: list[float] = []

    def add(self, episode: Episode, fold: int, weight: float, reader: Reader) -> None:
        whole = episode.conversation
        for step, ahead in sorted(_calls_ahead(episode, self.reads).items()):
            if self.exact:
                ahead = dict.fromkeys((call.key for call in whole.messages[step].calls), False)
            scene = Scene(whole.with_messages(whole.messages[:step]), reader, self.reads)
            candidates = find_candidates(scene, reader.lexicon, self.tools)
            if not candidates:
                continue
            self.rows.append(np.array([candidate.row for candidate in candidates], dtype=np.float32))
            self.weights.append(weight)
            for key, *_ in candidates:
                self.labels.append((len(self.folds), key in ahead, ahead.get(key, False)))
            names = {name for name, _ in ahead.keys() - scene.done}
            self.heads += [candidate.head for candidate in candidates]
            self.wanted.append(names | {candidate.head for candidate in candidates if candidate.key in ahead})
            self.terms.append(scene.terms(self.exact))
            self.folds.append(fold)


def _calls_ahead(episode: Episode, reads: Collection[str]) -> dict[int, dict[CallKey, bool]]:
    """At each step, the calls that the agent makes before its next write, and whether it speaks before each."""
    ahead: dict[CallKey, bool] = {}
    by_step = {}
    for step in reversed(episode.steps):
        calls = episode.conversation.messages[step].calls
        if not calls:
            ahead = dict.fromkeys(ahead, True)
        elif all(call.name in reads for call in calls):
            ahead = ahead | dict.fromkeys((call.key for call in calls), False)
        else:
            ahead = {}
        by_step[step] = ahead
    return by_step


def train(
    episodes: Sequence[Episode], reads: Collection[str], advance: Callable[[float], None], exact: Collection[str] = ()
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
    # With few tasks, leaving out a fifth of them would make each held-out decider much worse than the final one.
    parts = min(10, len(by_task)) if len(by_task) < 60 else 5
    fold_of = {task: i % parts for i, task in enumerate(sorted(by_task, key=digest))}
    counts = [Counts() for _ in range(parts)]
    for task, members in by_task.items():
        counts[fold_of[task]] += count_task(members, tools)
        advance(0.2 / len(by_task))

    # Each fold is described by the others' lexicon, as a new conversation will be by the whole one.
    readers = [Reader(_lexicon(counts, without=fold)) for fold in range(parts)]
    examples = _Examples(tools, reads, bool(exact))
    for episode in episodes:
        # Repeats of one task say little more than one episode does, and trees would learn them by heart.
        fold, weight = fold_of[episode.task], 1 / len(by_task[episode.task])
        examples.add(episode, fold, weight, readers[fold])
        advance(0.4 / len(episodes))
    if not examples.labels:
        return None
    # Threads slow these small fits down, and badly so on a busy machine.
    with threadpool_limits(1):
        *folds, whole = _fit(examples, [*(reader.lexicon for reader in readers), _lexicon(counts)], advance)
    for decider, reader in zip(folds, readers, strict=True):
        decider.reader = reader
    return Trained(whole, {task: folds[fold] for task, fold in fold_of.items()})


def idle_decider(reads: Collection[str]) -> LearnedDecider:
    """One that proposes nothing."""
    lexicon, wanted, never = Lexicon(slots={}, signatures={}), ToolModel(biases=[], weights=[]), Forest(bias=-99)
    return LearnedDecider(
        tools=[], heads=[], reads=sorted(reads), lexicon=lexicon, wanted=wanted, made=never, asked_first=never
    )


def _lexicon(counts: list[Counts], without: int | None = None) -> Lexicon:
    total = Counts()
    for fold, each in enumerate(counts):
        if fold != without:
            total += each
    return build_lexicon(total)


def _fit(examples: _Examples, lexicons: list[Lexicon], advance: Callable[[float], None]) -> list[LearnedDecider]:
    """One decider without each fold, then one with all."""
    heads = [*examples.tools, *sorted(set(examples.heads) - set(examples.tools))]
    wanted = np.array([[head in each for head in heads] for each in examples.wanted])
    folds, terms = np.array(examples.folds), _term_matrix(examples.terms, BUCKETS + CROSSED * examples.exact)
    weights = np.array(examples.weights)
    parts = [folds != fold for fold in range(len(lexicons))]
    tool_models = [_fit_tools(terms[part], wanted[part], weights[part], 100 if examples.exact else 2) for part in parts]
    chances = np.array(
        [tool_models[fold].probabilities(each) for fold, each in zip(folds, examples.terms, strict=True)]
    )
    states, made, spoke = np.array(examples.labels).T
    rows = np.column_stack([np.concatenate(examples.rows), chances[states, [*map(heads.index, examples.heads)]]])
    weights = weights[states]
    deciders = []
    for fold, (lexicon, tool_model) in enumerate(zip(lexicons, tool_models, strict=True)):
        used = folds[states] != fold
        positive = used & (made == 1)
        decider = LearnedDecider(
            tools=examples.tools,
            heads=heads,
            exact=examples.exact,
            reads=sorted(examples.reads),
            lexicon=lexicon,
            wanted=tool_model,
            made=_fit_forest(
                rows[used],
                made[used] == 1,
                weights[used],
                150 if examples.exact else 50,
                [*directions(rows.shape[1] - 1), 1],
            ),
            asked_first=_fit_forest(rows[positive], spoke[positive] == 1, weights[positive], 30),
        )
        deciders.append(decider)
        advance(0.4 / len(lexicons))
    return deciders


def _term_matrix(terms: list[list[int]], width: int) -> sparse.csr_matrix:
    lengths = np.array([len(each) for each in terms])
    values = np.repeat(lengths**-0.5, lengths)
    return sparse.csr_matrix((values, np.concatenate(terms), np.r_[0, lengths.cumsum()]), shape=(len(terms), width))


def _log_odds(labels: Flags) -> float:
    return math.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5))


def _fit_tools(terms: sparse.csr_matrix, wanted: Flags, weights: Floats, freedom: float) -> ToolModel:
    biases, rows = [], []
    for labels in wanted.T:
        if labels.all() or not labels.any():
            biases.append(_log_odds(labels))
            rows.append([0.0] * terms.shape[1])
            continue
        fitted = LogisticRegression(C=freedom, solver="liblinear", random_state=0).fit(terms, labels, weights)
        biases.append(float(fitted.intercept_[0]))
        rows.append(fitted.coef_[0].round(3).tolist())
    return ToolModel(biases=biases, weights=rows)


def _fit_forest(rows: Floats, labels: Flags, weights: Floats, trees: int, signs: list[int] | None = None) -> Forest:
    if labels.all() or not labels.any():
        return Forest(bias=_log_odds(labels))
    fitted = HistGradientBoostingClassifier(
        max_iter=trees,
        learning_rate=0.12,
        max_depth=DEPTH,
        monotonic_cst=signs,
        max_leaf_nodes=14,
        min_samples_leaf=round(6 / weights.mean()),
        l2_regularization=2,
        max_features=0.25,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    ).fit(rows, labels, sample_weight=weights)
    forest = Forest(bias=float(fitted._baseline_prediction.item()), depth=DEPTH)
    for (predictor,) in fitted._predictors:
        nodes, root = predictor.nodes, len(forest.values)
        sides = [np.where(nodes["is_leaf"], np.arange(len(nodes)), nodes[side]) for side in ("left", "right")]
        forest.roots.append(root)
        forest.children += (root + np.column_stack(sides)).ravel().tolist()
        forest.features += nodes["feature_idx"].tolist()
        forest.thresholds += nodes["num_threshold"].tolist()
        forest.values += nodes["value"].tolist()
    # scikit-learn has no public view of these trees, so check that they were read rightly.
    if not np.allclose(forest.probabilities(rows[:50]), fitted.predict_proba(rows[:50])[:, 1]):
        raise RuntimeError("this version of scikit-learn stores its trees in a way that jevharness cannot read")
    return forest
