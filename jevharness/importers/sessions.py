"""A coding agent's session, logged a message at a time as a tree, cut into episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from jevharness.conversation import BilledCall, Compaction, Conversation, Episode, Message, Toolset, View
from jevharness.following import joined_tools


class Entry(NamedTuple):
    id: str
    parent: str | None
    """None if the log does not say; empty at the root of a conversation."""
    messages: tuple[Message, ...] = ()
    llm: str = ""
    reply: str = ""
    """The same in entries that each hold a piece of one reply."""
    compacted: bool = False
    """From here on the LLM sees a summary instead of what came before."""
    first_kept: str = ""
    """The entry from which a compaction left the history as it was."""
    billed: BilledCall | None = None
    """For a reply. Its step is not known yet."""
    system: str = ""
    tools: Toolset | None = None


class _Cut(NamedTuple):
    """A compaction, by positions in the history."""

    summary: int
    first_kept: int


@dataclass
class _Branch:
    messages: list[Message] = field(default_factory=list)
    start: int = 0
    cuts: list[_Cut] = field(default_factory=list)
    system: str = ""
    tools: Toolset = field(default_factory=Toolset)
    llms: Counter[str] = field(default_factory=Counter)
    replies: dict[str, int] = field(default_factory=dict)
    billed: dict[int, BilledCall] = field(default_factory=dict)
    positions: dict[str, int] = field(default_factory=dict)

    def rewound(self, length: int) -> _Branch:
        cuts = [cut for cut in self.cuts if cut.summary < length]
        positions = {name: position for name, position in self.positions.items() if position < length}
        return _Branch(self.messages[:length], length, cuts, self.system, self.tools, positions=positions)

    def add(self, entry: Entry) -> None:
        position = self.replies.get(entry.reply, len(self.messages))
        self.positions[entry.id] = position
        self.system = self.system or entry.system
        if entry.tools:
            self.tools = joined_tools(self.tools, entry.tools)
        if entry.compacted:
            self.cuts.append(_Cut(position, self.positions.get(entry.first_kept, position)))
        if entry.billed:
            self.billed[position] = entry.billed._replace(step=position)
        if entry.reply in self.replies:
            # A call's result can be logged before the next call of the same reply.
            for piece in entry.messages:
                self.messages[position] = _joined(self.messages[position], piece)
        elif entry.messages:
            if entry.reply:
                self.replies[entry.reply] = position
            self.messages += entry.messages
            self.llms.update(filter(None, [entry.llm]))

    @property
    def has_replies(self) -> bool:
        return bool(self.llms or self.replies)

    def episode(self, name: str, task: str) -> Episode:
        llm = max(self.llms, key=self.llms.__getitem__, default="")
        conversation = Conversation(tuple(self.messages), self.system, self.tools, llm)
        cuts = [cut for cut in self.cuts if cut.first_kept]
        return Episode(
            conversation,
            name,
            task,
            start=self.start,
            views=_views(self.messages, cuts),
            billed=tuple(self.billed.values()),
            compactions=tuple(_compaction(self.messages, cut) for cut in cuts),
        )


def episodes_of(session: str, entries: list[Entry], task: str = "") -> Iterator[Episode]:
    """An episode for each branch. The steps that a branch shares with an earlier one are not its own."""
    branches = [_Branch()]
    linked = any(entry.parent for entry in entries)
    places: dict[str, tuple[_Branch, int]] = {}
    branch = branches[0]
    for entry in entries:
        if entry.id in places:
            continue
        branch, length = places.get(entry.parent or "", (branch, len(branch.messages)))
        if linked and entry.parent == "":
            branches.append(branch := _Branch())
        elif _goes_back(entry, branch.messages[length:]):
            branches.append(branch := branch.rewound(length))
        branch.add(entry)
        # Bookkeeping stays where its parent is, so that a prompt under it can still be seen to go back.
        is_spoken = entry.compacted or any(message.role != "system" for message in entry.messages)
        places[entry.id] = branch, len(branch.messages) if is_spoken else min(length, len(branch.messages))
    for number, branch in enumerate(branch for branch in branches if branch.has_replies):
        yield branch.episode(f"{session}#{number}" if number else session, task or session)


def _goes_back(entry: Entry, after_parent: list[Message]) -> bool:
    """Parallel calls and their results also hang side by side in the tree, but only the user rewinds."""
    speaks = bool(entry.messages) and entry.messages[0].role == "user"
    return speaks and any(message.role == "assistant" for message in after_parent)


def _joined(whole: Message, piece: Message) -> Message:
    if piece.text in whole.text:
        text = whole.text
    else:
        text = "\n".join(filter(None, (whole.text, piece.text)))
    return Message("assistant", text, tuple(dict.fromkeys(whole.calls + piece.calls)))


def _views(messages: list[Message], cuts: list[_Cut]) -> dict[int, View]:
    """What the request of each step after a compaction held."""
    spoken = [0, *accumulate(int(message.role != "system") for message in messages)]
    results = [0, *accumulate(int(message.role == "tool") for message in messages)]
    kept_from = dict(cuts)
    first = 0
    views = {}
    for index, message in enumerate(messages):
        first = kept_from.get(index, first)
        if first and message.role == "assistant":
            views[index] = View(False, spoken[index] - spoken[first], results[index] - results[first])
    return views


def _compaction(messages: list[Message], cut: _Cut) -> Compaction:
    turn = sum(message.role == "user" for message in messages[: cut.summary])
    return Compaction(turn, sum(message.size for message in messages[cut.first_kept : cut.summary]))
