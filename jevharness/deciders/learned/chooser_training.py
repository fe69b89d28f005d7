"""Fits a Chooser, and answers each example with one that never saw its task."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse
from threadpoolctl import threadpool_limits

from jevharness.conversation import folds_of
from jevharness.deciders.learned.chooser import Chooser, features
from jevharness.deciders.learned.forest import Floats
from jevharness.deciders.question import Question
from jevharness.text.privacy import MIN_TASKS

FOLDS = 4
PENALTY = 0.3


class _Choices:
    """Examples as one matrix with a row for each option."""

    def __init__(self, rows: sparse.csr_matrix, sizes: NDArray[np.int64], right: NDArray[np.bool_]) -> None:
        self.rows = rows
        self.sizes = sizes
        self.right = right
        self.starts = sizes.cumsum() - sizes
        # A question whose right answer was not among the options teaches nothing.
        self.answerable = np.repeat(np.logical_or.reduceat(right, self.starts), sizes)

    def only(self, kept: NDArray[np.bool_]) -> _Choices:
        rows = np.repeat(kept, self.sizes)
        return _Choices(self.rows[rows], self.sizes[kept], self.right[rows])

    def chances(self, scores: Floats) -> Floats:
        powers = np.exp(scores - np.repeat(np.maximum.reduceat(scores, self.starts), self.sizes))
        return np.asarray(powers / np.repeat(np.add.reduceat(powers, self.starts), self.sizes))

    def loss(self, chances: Floats) -> float:
        return float(-np.log(chances[self.right] + 1e-12).sum())

    def fit(self) -> Floats:
        def objective(weights: Floats) -> tuple[float, Floats]:
            chances = self.chances(self.rows @ weights)
            slope = self.rows.T @ (self.answerable * chances - self.right) + PENALTY * weights
            return self.loss(chances) + PENALTY * float(weights @ weights) / 2, slope

        start = np.zeros(self.rows.shape[1])
        return np.asarray(optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x)


def _shared_by_tasks(rows: sparse.csr_matrix, tasks: NDArray[np.str_]) -> sparse.csr_matrix:
    """Without the terms of fewer than MIN_TASKS tasks, whose weights would show what those tasks held."""
    owners = np.unique(tasks, return_inverse=True)[1]
    by_task = sparse.csr_matrix((np.ones(len(owners)), (owners, np.arange(len(owners))))) @ rows
    return rows @ sparse.diags((by_task.getnnz(axis=0) >= MIN_TASKS).astype(float))


def train_chooser(
    questions: Sequence[Question], labels: Sequence[str], tasks: Sequence[str]
) -> tuple[Chooser, list[dict[str, float]]]:
    """Needs at least FOLDS tasks."""
    options = [
        (buckets.astype(np.int32), values.astype(np.float32)) for q in questions for buckets, values in features(q)
    ]
    used, columns = np.unique(np.concatenate([buckets for buckets, _ in options]), return_inverse=True)
    ends = np.cumsum([0, *(len(buckets) for buckets, _ in options)])
    rows = sparse.csr_matrix((np.concatenate([values for _, values in options]), columns, ends), dtype=np.float64)
    rows = _shared_by_tasks(rows, np.repeat(tasks, [len(question.options) for question in questions]))
    right = [option == label for question, label in zip(questions, labels, strict=True) for option in question.options]
    choices = _Choices(rows, np.array([len(question.options) for question in questions]), np.array(right))
    fold_of = folds_of(tasks, FOLDS)
    folds = np.array([fold_of[task] for task in tasks])
    scores = np.zeros(len(right))
    with threadpool_limits(1):
        for fold in range(FOLDS):
            held = np.repeat(folds == fold, choices.sizes)
            scores[held] = rows[held] @ choices.only(folds != fold).fit()
        weights = choices.fit()
    # One factor, fitted on held-out scores, makes the confidences honest.
    sharpness = optimize.minimize_scalar(lambda by: choices.loss(choices.chances(by * scores)), bounds=(0.01, 3)).x
    held_out = np.split(choices.chances(sharpness * scores), choices.starts[1:])
    weights = (sharpness * weights).round(3)
    chooser = Chooser(buckets=used[weights != 0].tolist(), weights=weights[weights != 0].tolist())
    return chooser, [
        dict(zip(q.options, chances.tolist(), strict=True)) for q, chances in zip(questions, held_out, strict=True)
    ]
