"""Learns the opted-in writes and the end of a task, and holds each to the stricter bound on its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.points import Trial, bounded_threshold, clusters
from jevharness.config import Calibration
from jevharness.conversation import Call, Episode, canonical
from jevharness.deciders import FINISH
from jevharness.deciders.learned.exact import Licence, next_call, traits
from jevharness.deciders.learned.training import Trained, train

MIN_TASKS = 2
"""A trait is familiar once this many tasks have shown it."""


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


def license_tools(episodes: Sequence[Episode], trained: Trained, wanted: Calibration) -> dict[str, Licence]:
    seen: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    proposed = []
    for episode in map(with_finish, episodes):
        whole = episode.conversation
        for step in episode.steps if episode.task in trained.held_out else ():
            state, calls = whole.with_messages(whole.messages[:step]), whole.messages[step].calls
            best = next_call(trained.held_out[episode.task], state)
            made = [call for call in calls if call.name in trained.decider.tools and episode.success is not False]
            found = traits(state) if made or best else set()
            for call in made:
                seen[call.name][episode.task] |= found
            if best and found:
                proposed.append(
                    (best, episode.task, found, [call.key for call in made] == [best.key] and len(calls) == 1)
                )
    licences = {}
    for tool in trained.decider.tools:
        counts = Counter(trait for found in seen[tool].values() for trait in found)
        trials = [
            Trial(task, best.confidence, hit)
            for best, task, found, hit in proposed
            # A task's own states must not make it look familiar.
            if best.name == tool and all(counts[t] - (t in seen[tool].get(task, ())) >= MIN_TASKS for t in found)
        ]
        threshold = bounded_threshold(trials, wanted.max_write_error, wanted.risk)
        tested = clusters(trial for trial in trials if trial.score >= (threshold or 0))
        familiar = {trait for trait, tasks in counts.items() if tasks >= MIN_TASKS}
        bound = waste_bound(tested, wanted.risk)
        licences[tool] = Licence(threshold=threshold, tasks=len(tested), error_bound=bound, familiar=familiar)
    return licences
