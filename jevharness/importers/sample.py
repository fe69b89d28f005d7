"""The episodes that are kept: each once, and no more than fit in memory."""

from __future__ import annotations

import heapq
import sqlite3
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from jevharness.conversation import Episode, digest
from jevharness.importers.folding import toolset_key
from jevharness.importers.source import LogOrigin

MAX_EPISODES = 10_000
MAX_CHARACTERS = 200_000_000
# Python's own bookkeeping for a message, counted as characters.
_OVERHEAD = 100


class _Kept(NamedTuple):
    priority: int
    episode: Episode
    origin: LogOrigin
    size: int
    shared: tuple[str, str]


class EpisodeSample:
    """Tasks are ranked by a hash and the lowest go first, so the order of the logs does not change what is kept."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._run = scratch.execute
        self._run("CREATE TABLE seen (identity PRIMARY KEY) WITHOUT ROWID")
        self._run("CREATE TABLE copies (text, source, number, PRIMARY KEY (text, source)) WITHOUT ROWID")
        self._heap: list[_Kept] = []
        self._floor = -1
        self._size = 0
        self._shared: dict[str, tuple[Any, int]] = {}
        self._users: Counter[str] = Counter()
        self.duplicates = 0
        self.left_out = 0

    def add(self, episode: Episode, origin: LogOrigin) -> None:
        conversation = episode.conversation
        words = [conversation.system]
        for message in conversation.messages:
            # Exports differ in the text that they keep beside calls.
            if message.calls:
                for call in message.calls:
                    words += call
            else:
                words += (message.role, message.text)
        text = digest(*words)
        identity = digest(
            *(text, origin.source, episode.id, episode.task_id, str(episode.success)),
            *(conversation.llm, conversation.tools.digest, conversation.output, conversation.agent),
        )
        if not self._is_new(text, identity, origin.source if episode.id else f"{origin.source}, unnamed"):
            self.duplicates += 1
            return
        priority = int(digest(episode.task) + identity, 16)
        if priority < self._floor:
            self.left_out += 1
            return
        keys = f"prompt {digest(conversation.system)}", toolset_key(conversation.tools)
        system = self._share(keys[0], conversation.system, len(conversation.system))
        tools = self._share(keys[1], conversation.tools, conversation.tools.size) or conversation.tools
        episode = replace(episode, conversation=replace(conversation, system=system, tools=tools))
        size = sum(message.size + _OVERHEAD for message in conversation.messages)
        self._size += size
        heapq.heappush(self._heap, _Kept(priority, episode, origin, size, keys))
        while len(self._heap) > MAX_EPISODES or self._size > MAX_CHARACTERS:
            self._drop_lowest()

    def _is_new(self, text: str, identity: str, source: str) -> bool:
        """Ids tell equal episodes apart only within a format. Across formats, the one with most copies counts."""
        if not self._run("INSERT OR IGNORE INTO seen VALUES (?)", (identity,)).rowcount:
            return False
        copies = dict(self._run("SELECT source, number FROM copies WHERE text = ?", (text,)))
        number = copies.get(source, 0) + 1
        self._run("INSERT OR REPLACE INTO copies VALUES (?, ?, ?)", (text, source, number))
        return bool(number > max(copies.values(), default=0))

    def _share(self, key: str, value: Any, size: int) -> Any:
        if key not in self._shared:
            self._shared[key] = value, size
            self._size += size
        self._users[key] += 1
        return self._shared[key][0]

    def _drop_lowest(self) -> None:
        lowest = heapq.heappop(self._heap)
        self._floor = lowest.priority
        self._size -= lowest.size
        self.left_out += 1
        for key in lowest.shared:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._size -= self._shared.pop(key)[1]

    def take(self) -> list[tuple[Episode, LogOrigin]]:
        """In the order of the logs. Of an episode that was exported again after it went on, the longer."""
        longest: dict[tuple[str, str], Episode] = {}
        kept = []
        for _, episode, origin, *_ in sorted(self._heap, key=lambda kept: -len(kept.episode.conversation.messages)):
            later = longest.setdefault((origin.source, episode.id), episode)
            if episode.id and _goes_on(later, episode):
                self.duplicates += 1
            else:
                kept.append((episode, origin))
        return sorted(kept, key=lambda pair: (pair[1].order, pair[0].id, pair[0].start))


def _goes_on(later: Episode, earlier: Episode) -> bool:
    long = later.conversation
    short = earlier.conversation
    alike = (long.system, long.llm, later.start) == (short.system, short.llm, earlier.start)
    extends = len(long.messages) > len(short.messages) and long.messages[: len(short.messages)] == short.messages
    return alike and extends and long.tools.digest == short.tools.digest
