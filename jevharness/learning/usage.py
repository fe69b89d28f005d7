"""Learns which tools conversations go on to need, for searches."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jevharness.config import Retrieval
from jevharness.conversation import Conversation, Episode, Toolset, is_local_id
from jevharness.learning.suggestions import tools_in
from jevharness.pipeline.narrowing.shortlist import USUAL_LIST, cap_of, opening
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.usage import Usage
from jevharness.text.privacy import MIN_TASKS


def narrowable(episodes: Sequence[Episode], settings: Retrieval) -> list[Episode]:
    most = cap_of(settings.max_tools) or USUAL_LIST
    found = []
    for episode in episodes:
        tools = episode.conversation.tools
        if len(tools) > most and not tools.inferred:
            found.append(episode)
    return found


def learn_usage(episodes: Sequence[Episode], settings: Retrieval, cache: Path | None) -> Usage | None:
    # One example for each task, so that a count of examples is a count of tasks.
    examples: dict[str, tuple[Conversation, set[str]]] = {}
    for episode in episodes:
        if used := _tools_used(episode.conversation):
            _, names = examples.setdefault(episode.task, (opening(episode.conversation), set()))
            names |= used
    if len(examples) < MIN_TASKS:
        return None
    index = ToolIndex(Toolset(tools_in(episodes).values()), embeddings=settings.embeddings, cache=cache)
    index.learn([(query, sorted(names)) for query, names in examples.values()])
    return index.usage and index.usage.without_rare(MIN_TASKS)


def _tools_used(conversation: Conversation) -> set[str]:
    return {call.name for call in conversation.calls if not is_local_id(call.id)} & conversation.tools.keys()
