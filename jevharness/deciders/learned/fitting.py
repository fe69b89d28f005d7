"""Fits logistic models and randomised trees with scikit-learn, and keeps them as plain numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from jevharness.deciders.learned.forest import Floats, Forest, Rows
from jevharness.deciders.learned.linear import Bag, Linear, shares
from jevharness.deciders.learned.terms import BUCKETS
from jevharness.text.privacy import MIN_TASKS

Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]


class Plan(NamedTuple):
    C: float
    """The inverse of the logistic models' penalty."""
    trees: int
    depth: int
    columns: float
    """The share of them that a split chooses from."""
    max_leaf: float


MIN_LEAF = 1.4
LEAF_SHARE = 0.015
"""A leaf holds at least this many calls for each task in the logs: more tasks allow smoother confidences."""

LOOKUPS = Plan(C=30, trees=48, depth=12, columns=0.2, max_leaf=8)
EXACT = Plan(C=100, trees=24, depth=20, columns=0.6, max_leaf=2.5)
"""A write is proved only on hundreds of tasks that agree, so it can be fitted closely."""


class Sample(NamedTuple):
    """For each row, its task, its weight and its fold."""

    tasks: Numbers
    weights: Floats
    folds: Numbers

    def at(self, rows: Numbers | Flags) -> Sample:
        return Sample(self.tasks[rows], self.weights[rows], self.folds[rows])


class TermTable:
    """Bags as a sparse matrix, with a column for each term that several tasks share."""

    def __init__(self, bags: Sequence[Bag], sample: Sample) -> None:
        ends = np.cumsum([0, *(len(bag.terms) for bag in bags)])
        values = shares([size for bag in bags for size in bag.sizes])
        terms = np.concatenate([bag.terms for bag in bags])
        matrix = sparse.csr_matrix((values, terms, ends), shape=(len(bags), BUCKETS))
        matrix.sum_duplicates()
        by_task = sparse.csr_matrix((np.ones(len(bags)), (sample.tasks, np.arange(len(bags))))) @ matrix
        self.terms = np.flatnonzero(by_task.getnnz(axis=0) >= MIN_TASKS)
        self.matrix = matrix[:, self.terms]
        self.sample = sample

    def fit(self, labels: Flags, among: Flags, parts: int, C: float) -> tuple[list[Linear], Floats]:
        """A model without each fold and one with all, and each row's score by the model that did not see it."""
        models = []
        scores = np.zeros(len(labels))
        for fold in range(parts + 1):
            held = self.sample.folds == fold
            used = among & ~held
            bias = _log_odds(labels[used])
            slopes = np.zeros(len(self.terms))
            if len(self.terms) and 0 < labels[used].sum() < used.sum():
                fitted = LogisticRegression(C=C, solver="liblinear", tol=0.01 / C, random_state=0)
                fitted.fit(self.matrix[used], labels[used], self.sample.weights[used])
                bias = float(fitted.intercept_[0])
                slopes = fitted.coef_[0].round(2)
            scores[held] = bias + self.matrix[held] @ slopes
            kept = zip(self.terms[slopes != 0].tolist(), slopes[slopes != 0].tolist(), strict=True)
            models.append(Linear.model_construct(bias=bias, weights=dict(kept)))
        return models, scores


def _log_odds(labels: Flags) -> float:
    return math.log((labels.sum() + 0.5) / ((~labels).sum() + 0.5))


def fit_forest(rows: Rows, made: Flags, spoke: Flags, weights: Floats, plan: Plan, tasks: int) -> Forest:
    """Extremely randomised trees. On the few tasks that most users have, they err less than boosted ones."""
    leaf_size = min(max(MIN_LEAF, tasks * LEAF_SHARE), plan.max_leaf)
    fitted = ExtraTreesClassifier(
        n_estimators=plan.trees,
        criterion="entropy",
        max_depth=plan.depth,
        min_samples_leaf=max(1, round(leaf_size / float(np.median(weights)))),
        max_features=plan.columns,
        random_state=0,
    ).fit(rows, made.astype(int) + spoke, weights)
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = np.concatenate(
        [
            root + np.where(sides < 0, np.arange(tree.node_count), sides).T
            for root, tree in zip(roots, trees, strict=True)
            for sides in [np.array([tree.children_left, tree.children_right])]
        ]
    )
    leaves = np.zeros((len(children), 3))
    leaves[:, fitted.classes_] = np.concatenate([tree.value[:, 0] * (tree.feature < 0)[:, None] for tree in trees])
    return Forest.model_construct(
        depth=max(tree.max_depth for tree in trees),
        roots=roots.tolist(),
        features=np.concatenate([tree.feature for tree in trees]).clip(0).tolist(),
        thresholds=np.concatenate([tree.threshold for tree in trees]).round(4).tolist(),
        children=children.ravel().tolist(),
        at_once=leaves[:, 1].round(3).tolist(),
        after_speaking=leaves[:, 2].round(3).tolist(),
    )
