"""Learns which tools conversations go on to need, and replays held-out episodes with a narrowed list."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jevharness.calibration.replay import Meter
from jevharness.config import Retrieval
from jevharness.conversation import Conversation, Episode, Json, Message, Toolset, digest, is_local_id
from jevharness.learning.findings import percent
from jevharness.learning.suggestions import tools_in
from jevharness.pipeline.narrowing.pair import FOUND_AT_ONCE, SearchPair
from jevharness.pipeline.narrowing.shortlist import choose, opening
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.usage import Usage

USUAL_LIST = 20
"""Catalogues up to this size are left alone, unless `max_tools` is smaller."""
FOLDS = 3
MAX_REPLAYED = 1000
MIN_TASKS = 3
"""A model is deployed and shared, so it holds nothing that fewer tasks than this have in common."""


def narrowable(episodes: Sequence[Episode], settings: Retrieval) -> list[Episode]:
    most = settings.max_tools or USUAL_LIST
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


def audit_narrowing(episodes: Sequence[Episode], settings: Retrieval, cache: Path | None) -> Json:
    """A tool that was not listed is taken to cost one hidden call, whose search finds it."""
    episodes = sorted(episodes, key=lambda episode: digest(episode.task))[:MAX_REPLAYED]
    tasks = dict.fromkeys(episode.task for episode in episodes)
    fold_of = {task: number % FOLDS for number, task in enumerate(tasks)}
    learned = _Totals(settings, cache)
    unlearned = _Totals(settings, cache)
    unlearned.add(episodes, None)
    for fold in range(FOLDS):
        usage = learn_usage([episode for episode in episodes if fold_of[episode.task] != fold], settings, cache)
        learned.add([episode for episode in episodes if fold_of[episode.task] == fold], usage)
    return {
        "tools": max(len(episode.conversation.tools) for episode in episodes),
        "max_tools": settings.max_tools or USUAL_LIST,
        "miss_rate": percent(learned.missed, learned.needed),
        "miss_rate_without_learning": percent(unlearned.missed, unlearned.needed),
        "hidden_calls": percent(learned.hidden_calls, learned.steps),
        "tokens_saved": round(learned.saved[0]),
        "cost_saved": percent(learned.saved[0], learned.costs[0]),
        "tokens_saved_with_cache": round(learned.saved[1]),
        "cost_saved_with_cache": percent(learned.saved[1], learned.costs[1]),
    }


class _Totals:
    def __init__(self, settings: Retrieval, cache: Path | None) -> None:
        self._settings = settings
        self._cache = cache
        self.steps = self.hidden_calls = self.needed = self.missed = 0
        self.costs = [0.0, 0.0]
        self.saved = [0.0, 0.0]
        """Without a prompt cache, and with one."""

    def add(self, episodes: Sequence[Episode], usage: Usage | None) -> None:
        indexes: dict[str, ToolIndex] = {}
        for episode in episodes:
            tools = episode.conversation.tools
            if tools.digest not in indexes:
                indexes[tools.digest] = ToolIndex(
                    tools, embeddings=self._settings.embeddings, cache=self._cache, usage=usage
                )
                # Unlike a request, this can wait for the whole index.
                indexes[tools.digest].search(next(iter(tools)))
            start = opening(episode.conversation)
            most = self._settings.max_tools or USUAL_LIST
            self._play(episode, choose(start, most, self._settings.pinned, indexes[tools.digest].shortlist))

    def _play(self, episode: Episode, listed: list[str]) -> None:
        conversation = episode.conversation
        tools = episode.conversation.tools
        sent = Toolset([*(tools[name] for name in listed), *SearchPair(tools).definitions()])
        alone = Meter(len(conversation.system) + tools.size)
        narrowed = Meter(len(conversation.system) + sent.size)
        known = set(listed)
        steps = set(episode.steps)
        search = Message("assistant", " " * 100)
        for index, message in enumerate(conversation.messages):
            if index in steps:
                if missing := {call.name for call in message.calls if call.name in tools} - known:
                    narrowed.call(search)
                    narrowed.prompt += search.size + FOUND_AT_ONCE * tools.size // len(tools)
                    self.hidden_calls += 1
                    known |= missing
                alone.call(message)
                narrowed.call(message)
            alone.prompt += message.size
            narrowed.prompt += message.size
        self.steps += len(steps)
        self.needed += len({call.name for call in conversation.calls if call.name in tools})
        self.missed += len(known) - len(listed)
        for kind, (whole, short) in enumerate(((alone.cost, narrowed.cost), (alone.cached_cost, narrowed.cached_cost))):
            self.costs[kind] += whole
            self.saved[kind] += whole - short
