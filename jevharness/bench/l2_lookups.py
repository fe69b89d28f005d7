"""Whole lookups in recorded states, from a model that was trained and calibrated on other tasks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from time import perf_counter

from jevharness.bench.levels import ItemResult, asking, metrics
from jevharness.config import Config
from jevharness.conversation import Episode, Json, digest, folds_of
from jevharness.deciders.chain import Tuning
from jevharness.deciders.registry import Named, make_deciders
from jevharness.learning.learn import learn
from jevharness.model.stored import Model
from jevharness.points.proposing import proposer
from jevharness.policy.rules import Policy, Thresholds, obstacle, rule

FOLDS = 5
"""More than for questions, because proving a model takes most of the tasks that small logs hold."""


def method(config: Config) -> str:
    return (
        f"Lookups are whole calls, as wrap() would make them after `learn` on the other {FOLDS - 1} of {FOLDS} folds. "
        "One is right if the agent made it before its next write. Accuracy and calibration error are over the states "
        f"with a proposal; the rest is over all states. Thresholds allow {config.calibration.max_waste:.0%} waste."
    )


def score_lookups(
    episodes: Sequence[Episode], reads: Collection[str], config: Config, limit: int, advance: Callable[[float], None]
) -> list[Json]:
    """A table of one row, or of none if no tool is read-only."""
    if not reads:
        return []
    deciders = {name: decider.patient() for name, decider in make_deciders(config).items()}
    fold_of = folds_of((episode.task for episode in episodes), FOLDS)
    ordered = sorted(episodes, key=lambda episode: digest("sample", episode.task))
    states = []
    for episode in ordered:
        for step in episode.steps:
            states.append((episode, step))
    del states[limit:]
    results: list[tuple[bool, ItemResult]] = []
    for fold in sorted({fold_of[episode.task] for episode, _ in states}):
        model = learn([episode for episode in episodes if fold_of[episode.task] != fold], reads, config).model
        with asking(config.points.tool.decider):
            held = (state for state in states if fold_of[state[0].task] == fold)
            results += [_look_up(episode, step, model, reads, config, deciders) for episode, step in held]
        advance(1 / FOLDS)
    proposed = [result for has_proposal, result in results if has_proposal]
    quality = {key: metrics(proposed)[key] for key in ("accuracy", "calibration_error")}
    sizes = {"point": "whole call", "states": len(results), "proposals": len(proposed)}
    return [sizes | metrics([result for _, result in results]) | quality]


def _look_up(
    episode: Episode, step: int, model: Model | None, reads: Collection[str], config: Config, named: Mapping[str, Named]
) -> tuple[bool, ItemResult]:
    """Whether any call was proposed that passes the checks, and how the first of them fared."""
    whole = episode.conversation
    state = whole.before(step)
    policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps)
    start = perf_counter()
    if match := model.match(state, config.calibration) if model else None:
        threshold_pair = match.calibrated.threshold_pair(config.calibration)
        policy = replace(policy, thresholds=Thresholds(threshold_pair), habits=match.calibrated.habits)
    if match:
        learned = match.agent.decider
        tuning = match.calibrated.evidence.tuning
    else:
        learned = None
        tuning = Tuning()
    decider = proposer(config.points, named, reads, learned, tuning, policy.thresholds.doubt)
    proposals = () if obstacle(state, policy) else decider.propose(state)
    accepted = rule(state, proposals, policy).accepted
    milliseconds = 1000 * (perf_counter() - start)
    best = accepted or rule(state, proposals, replace(policy, thresholds=Thresholds(tool=0, argument=0))).accepted
    if not best:
        return False, ItemResult(0, False, False, milliseconds)
    ahead = takewhile(lambda message: all(call.name in reads for call in message.calls), whole.messages[step:])
    right = any(call.key == best[0].key for message in ahead for call in message.calls)
    return True, ItemResult(best[0].confidence, right, bool(accepted), milliseconds)
