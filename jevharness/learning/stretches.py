"""A compacted session as its LLM saw it. Training reads each state whole, and must not see what was dropped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from jevharness.calibration.metering import compacted_at
from jevharness.conversation import Episode


def between_compactions(episodes: Iterable[Episode]) -> list[Episode]:
    """The parts of an episode keep its task."""
    return [part for episode in episodes for part in (_stretches(episode) if episode.compactions else [episode])]


def _stretches(episode: Episode) -> Iterator[Episode]:
    messages = episode.conversation.messages
    for start, end in pairwise([0, *sorted(compacted_at(episode)), len(messages)]):
        first = next((step for step in episode.steps if start <= step < end), None)
        if first is None:
            continue
        view = episode.views.get(first)
        held = view.of(messages[:first]) if view else messages[:first]
        conversation = episode.conversation.with_messages((*held, *messages[first:end]))
        yield replace(
            episode,
            conversation=conversation,
            task_id=episode.task,
            start=len(held),
            views={},
            billed=(),
            compactions=(),
        )
