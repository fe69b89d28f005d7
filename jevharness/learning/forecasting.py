"""Fits a forecast of the tools that will be needed, and gives what it would have said of tasks that it never saw."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from jevharness.conversation import folds_of
from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.forecast import Clues, Forecast, TermModel, chances_from
from jevharness.text.privacy import MIN_TASKS

FOLDS = 5
RIDGE = 1.0
MAX_TERMS = 1500
MAX_TOOLS = 200
MAX_NEGATIVES = 30_000

Key = TypeVar("Key", bound=Hashable)


class NeedExample(NamedTuple):
    task: str
    clues: Clues
    needed: Collection[str]


def fit_forecast(examples: Sequence[NeedExample], positions: Mapping[str, int]) -> tuple[Forecast, Floats]:
    """The second value has a row of chances for each example, from a regression that did not see its task."""
    fold_of = folds_of((example.task for example in examples), FOLDS)
    models = {
        fold: _fit_terms([example for example in examples if fold_of[example.task] != fold])
        for fold in set(fold_of.values())
    }
    features = np.array(
        [models[fold_of[example.task]].features(example.clues, positions) for example in examples], np.float32
    )
    labels = np.zeros(features.shape[:2], bool)
    for row, example in zip(labels, examples, strict=True):
        row[[positions[name] for name in example.needed if name in positions]] = True
    coefficients = _fit_coefficients(features.reshape(labels.size, -1), labels.ravel())
    return Forecast(terms=_fit_terms(examples), coefficients=coefficients), chances_from(features, coefficients)


def shared_by_tasks(shown: Iterable[tuple[str, Iterable[Key]]], most: int | None = None) -> dict[Key, int]:
    """The commonest keys with their numbers of tasks. A model is shared, so it holds nothing that few tasks showed."""
    tasks: defaultdict[Key, set[str]] = defaultdict(set)
    for task, keys in shown:
        for key in keys:
            tasks[key].add(task)
    counts = Counter({key: len(tasks[key]) for key in sorted(tasks, key=str)})
    return {key: count for key, count in counts.most_common(most) if count >= MIN_TASKS}


def _fit_terms(examples: Sequence[NeedExample]) -> TermModel:
    tools = list(shared_by_tasks(((example.task, example.needed) for example in examples), MAX_TOOLS))
    terms = shared_by_tasks(((example.task, example.clues.terms) for example in examples), MAX_TERMS)
    if not tools:
        return TermModel(tools=[], shares=[], idf={}, weights=[], intercepts=[])
    repeats = Counter(example.task for example in examples)
    idf = 1 + np.log(len(repeats) / np.array(list(terms.values())))
    columns = {term: column for column, term in enumerate(terms)}
    inputs = np.zeros((len(examples), len(terms)))
    for row, example in zip(inputs, examples, strict=True):
        row[[columns[term] for term in example.clues.terms if term in columns]] = 1
    inputs *= idf
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True).clip(1e-9)
    outputs = np.array([[name in example.needed for name in tools] for example in examples], float)
    shares = outputs.mean(axis=0)
    centre = inputs.mean(axis=0)
    inputs -= centre
    # Examples of one task are much alike, so each counts for less.
    penalty = np.diag([RIDGE * repeats[example.task] ** 0.5 for example in examples])
    weights = inputs.T @ np.linalg.solve(inputs @ inputs.T + penalty, outputs - shares)
    return TermModel(
        tools=tools,
        shares=shares.round(3).tolist(),
        idf=dict(zip(terms, idf.round(2).tolist(), strict=True)),
        weights=weights.round(3).tolist(),
        intercepts=(shares - centre @ weights).round(3).tolist(),
    )


def _fit_coefficients(features: Floats, labels: np.ndarray) -> list[float]:
    if labels.all() or not labels.any():
        return [*[0.0] * (features.shape[1] - 1), 10.0 if labels.any() else -10.0]
    share = min(1, MAX_NEGATIVES / len(labels))
    kept = labels | (np.random.default_rng(0).random(len(labels)) < share)
    weights = np.where(labels[kept], 1, 1 / share)
    fitted = LogisticRegression(solver="newton-cholesky").fit(features[kept, :-1].astype(float), labels[kept], weights)
    return [round(float(value), 4) for value in (*fitted.coef_[0], *fitted.intercept_)]
