"""Learns the opted-in writes and the end of a task, and holds each to the stricter bound on its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.points import Trial, bounded_threshold, clusters
from jevharness.config import Calibration
from jevharness.conversation import Call, Episode, Message, canonical
from jevharness.deciders import FINISH, Proposal
from jevharness.deciders.learned.exact import MIN_CONFIDENCE, WriteCalibration, next_call, traits
from jevharness.deciders.learned.training import Trained, train
from jevharness.text.privacy import MIN_TASKS


def with_finish(episode: Episode) -> Episode:
    """The agent's last words, as a call: where many tasks end in the same ones, they are a constant of it."""
    messages = episode.conversation.messages
    if not episode.steps or episode.steps[-1] != len(messages) - 1 or messages[-1].calls:
        return episode
    finish = messages[-1]._replace(calls=(Call("finish", FINISH, canonical({"text": messages[-1].text})),))
    return replace(episode, conversation=episode.conversation.with_messages((*messages[:-1], finish)))


def train_exact(
    episodes: Sequence[Episode], tools: Collection[str], reads: Collection[str], advance: Callable[[float], None]
) -> Trained | None:
    usable = [with_finish(episode) for episode in episodes if episode.success is not False]
    return train(usable, reads, advance, exact=tools)


class _Attempt(NamedTuple):
    tool: str
    trial: Trial
    traits: set[int]


def calibrate_writes(
    logged: Sequence[Episode], served: Sequence[Episode], trained: Trained, wanted: Calibration
) -> dict[str, WriteCalibration]:
    """The bound must hold in the episodes as they were logged, and again as local lookups would have left them."""
    seen: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    attempts: tuple[list[_Attempt], list[_Attempt]] = [], []
    for versions in zip(logged, served, strict=True):
        if not (decider := trained.held_out.get(task := versions[0].task)):
            continue
        proposals: dict[tuple[Message, ...], Proposal | None] = {}
        for episode, found, rearranged in zip(map(with_finish, versions), attempts, (False, True), strict=True):
            whole = episode.conversation
            for step in episode.steps:
                state = whole.before(step)
                calls = whole.messages[step].calls
                for call in calls if episode.success is not False else ():
                    if call.name in decider.tools:
                        seen[call.name][task] |= traits(state)
                if state.messages not in proposals:
                    proposals[state.messages] = next_call(decider, state)
                if best := proposals[state.messages]:
                    calls = _past_lookups(episode, step, decider.reads) if rearranged else calls
                    hit = [call.key for call in calls] == [best.key] and episode.success is not False
                    found.append(_Attempt(best.name, Trial(task, best.confidence, hit), traits(state)))
    return {tool: _calibrate_write(tool, seen[tool], attempts, wanted) for tool in trained.decider.tools}


def _past_lookups(episode: Episode, step: int, reads: Collection[str]) -> tuple[Call, ...]:
    """With other results in hand, the agent might not have made the lookups that the recording still holds."""
    ahead = (episode.conversation.messages[later].calls for later in episode.steps if later >= step)
    return next((calls for calls in ahead if not calls or any(call.name not in reads for call in calls)), ())


def _calibrate_write(
    tool: str, seen: dict[str, set[int]], attempts: Sequence[list[_Attempt]], wanted: Calibration
) -> WriteCalibration:
    counts = Counter(trait for found in seen.values() for trait in found)

    def is_familiar(attempt: _Attempt) -> bool:
        # A task's own states must not make it look familiar.
        own = seen.get(attempt.trial.task, ())
        return all(counts[trait] - (trait in own) >= MIN_TASKS for trait in attempt.traits)

    trials = [
        [attempt.trial for attempt in found if attempt.tool == tool and is_familiar(attempt)] for found in attempts
    ]
    thresholds = [bounded_threshold(group, wanted.max_write_error, wanted.risk) for group in trials]
    threshold = max(MIN_CONFIDENCE, *filter(None, thresholds)) if all(thresholds) else None
    tested = [clusters(trial for trial in group if trial.score >= (threshold or 0)) for group in trials]
    return WriteCalibration(
        threshold=threshold,
        tasks=min(map(len, tested)),
        error_bound=max(waste_bound(group, wanted.risk) for group in tested),
        familiar={trait for trait, tasks in counts.items() if tasks >= MIN_TASKS},
    )
