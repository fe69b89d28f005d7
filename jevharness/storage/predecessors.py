"""Finds the episode that a request goes on from."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import orjson

from jevharness.conversation import Json, View, digest
from jevharness.following import RANDOM_CALLS, Dialogue, Overlap, Trail, best_fits
from jevharness.storage.database import Database, marks

MAX_CANDIDATES = 200
MAX_SKIPPED = 32

_COLUMNS = """episodes.id, episodes.name, agent, head, episodes.dialogue, episodes.mark, said, trail, tools, toolset,
    instructions, caveats, episodes.control, live, start, updated"""

Fits = Iterator[tuple[Json, Overlap]]


class Predecessor(NamedTuple):
    row: Json
    """The episode's, with `head` where the request goes on from."""
    trail: Trail
    overlap: Overlap
    is_own: bool
    """If not, another agent took the conversation over, or was asked about it."""


def find_predecessors(database: Database, dialogue: Dialogue, name: str | None) -> list[Predecessor]:
    """More than one if it cannot be told which."""
    search = _Search(database, dialogue, name)
    for find in (search.extended, search.trimmed, search.rewound, search.skipped, search.compacted, search.named):
        fits = [fit for fit in find() if name is None or fit[0]["name"] in (None, name)]
        found = [
            Predecessor(row, _trail(row), overlap, search.is_own(row, overlap)) for row, overlap in best_fits(fits)
        ]
        if found:
            return _distinct([candidate for candidate in found if candidate.is_own] or found, name)
    return []


def reply_key(dialogue: Dialogue, length: int) -> str:
    """What the step that made this reply is known by: its random call ids, or else its whole history."""
    mark = dialogue.mark(length)
    return mark if mark[0] == RANDOM_CALLS else dialogue.digests[length]


def _distinct(found: list[Predecessor], name: str | None) -> list[Predecessor]:
    """Among episodes that are the same so far, any will do."""
    named = [candidate for candidate in found if candidate.row["name"] == name]
    latest_last = sorted(named or found, key=lambda candidate: candidate.row["updated"])
    distinct = list({candidate.row["head"]: candidate for candidate in latest_last}.values())
    return distinct[-1:] if name and named else distinct


def stored_trail(trail: Trail) -> str:
    return orjson.dumps(trail, default=list).decode()


def _trail(row: Json) -> Trail:
    trail = Trail(*orjson.loads(row["trail"]))
    return trail._replace(view=View(*trail.view)) if trail.view else trail


@dataclass(frozen=True)
class _Search:
    database: Database
    dialogue: Dialogue
    name: str | None

    def extended(self) -> Fits:
        """Nearly always, a request repeats the one before and its reply."""
        return self._repeating(self.dialogue.likely_lengths or [0])

    def trimmed(self) -> Fits:
        dialogue = self.dialogue
        if not dialogue.replied:
            return
        lengths = {dialogue.mark(n): n for n in sorted({*dialogue.likely_lengths, *dialogue.random_lengths})}
        for row in self._episodes("mark", lengths):
            if overlap := dialogue.overlap(_trail(row), lengths[row["mark"]]):
                yield row, overlap

    def rewound(self) -> Fits:
        """The episode's last exchanges were discarded: a reply was asked for again, or was a summary."""
        dialogue = self.dialogue
        random_lengths = dialogue.random_lengths
        if not dialogue.replied or not (random_lengths or self.name):
            return
        lengths = {reply_key(dialogue, length): length for length in (*random_lengths, dialogue.replied)}
        rows = self.database.named(
            f"""SELECT {_COLUMNS}, steps.mark AS reply_key, reply, view, steps.dialogue AS sent
                FROM steps JOIN episodes ON episodes.id = episode
                WHERE steps.mark IN ({marks(lengths)}) ORDER BY at DESC LIMIT {MAX_CANDIDATES}""",
            *lengths,
        )
        for row in rows:
            if not random_lengths and row["name"] != self.name:
                continue
            length = lengths[row["reply_key"]]
            trail = _trail(row)
            is_whole = row["sent"] == dialogue.digests[length] and row["view"] is None
            view = None if is_whole else View(dialogue.stamp(0) == trail.opening, length, length)
            # The trail's stamps are those of the exchanges that were discarded.
            rewound = stored_trail(trail._replace(stamps=(), sent=0, view=None))
            yield row | {"head": row["reply"], "trail": rewound}, Overlap(length, view=view)

    def skipped(self) -> Fits:
        """The last replies are not in the journal, as when another client made them."""
        messages = self.dialogue.messages
        lengths = (n for n in range(self.dialogue.replied - 1, 0, -1) if messages[n - 1].role == "assistant")
        return self._repeating([*islice(lengths, MAX_SKIPPED)])

    def compacted(self) -> Fits:
        """Nothing is left but what the user said, and a summary."""
        if self.dialogue.replied or not self.dialogue.is_resumed:
            return
        lengths = self.dialogue.openings()
        for row in self._episodes("said", lengths):
            yield row, self.dialogue.without_overlap(_trail(row), lengths[row["said"]])

    def named(self) -> Fits:
        dialogue = self.dialogue
        for row in self._episodes("name", {self.name: 0} if self.name and dialogue.messages else {}):
            trail = _trail(row)
            has_opening = dialogue.stamp(0) == trail.opening
            has_summary = dialogue.is_resumed or (not dialogue.replied and len(dialogue.messages) > row["start"])
            ended = self.database.one("SELECT 1 FROM outcomes WHERE name = ? AND at >= ?", self.name, row["updated"])
            # A task that is tried again under its name is another episode.
            if (has_opening or ended) and not has_summary:
                return
            yield row, dialogue.without_overlap(trail, int(has_opening))

    def is_own(self, row: Json, overlap: Overlap) -> bool:
        conversation = self.dialogue.conversation
        if row["agent"] != conversation.agent:
            return False
        same_tools = row["toolset"] == conversation.tools.digest
        same_prompt = row["instructions"] in (None, digest(conversation.system))
        stored = "[]" if same_tools else self.database.one("SELECT body FROM texts WHERE digest = ?", row["tools"])
        names = [name for name, *_ in json.loads(stored or "[]")]
        return self.dialogue.is_same_agent(overlap.length, names, same_tools, same_prompt)

    def _repeating(self, lengths: list[int]) -> Fits:
        by_digest = {self.dialogue.digests[length]: length for length in lengths}
        for row in self._episodes("dialogue", by_digest):
            yield row, self.dialogue.extending(_trail(row), by_digest[row["dialogue"]])

    def _episodes(self, column: str, keys: Mapping[str, int]) -> list[Json]:
        if not keys:
            return []
        query = f"SELECT {_COLUMNS} FROM episodes WHERE {column} IN ({marks(keys)}) ORDER BY updated DESC LIMIT ?"
        return self.database.named(query, *keys, MAX_CANDIDATES)
