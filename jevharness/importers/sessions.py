"""A coding agent's session, logged a message at a time as a tree, cut into episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jevharness.conversation import Conversation, Episode, Message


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


@dataclass
class _Branch:
    messages: list[Message] = field(default_factory=list)
    start: int = 0
    llms: Counter[str] = field(default_factory=Counter)
    replies: dict[str, int] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        if entry.reply in self.replies:
            # A call's result can be logged before the next call of the same reply.
            index = self.replies[entry.reply]
            for piece in entry.messages:
                whole = self.messages[index]
                if piece.text in whole.text:
                    text = whole.text
                else:
                    text = "\n".join(filter(None, (whole.text, piece.text)))
                self.messages[index] = Message("assistant", text, tuple(dict.fromkeys(whole.calls + piece.calls)))
        elif entry.messages:
            if entry.reply:
                self.replies[entry.reply] = len(self.messages)
            self.messages += entry.messages
            self.llms.update(filter(None, [entry.llm]))


def episodes_of(session: str, entries: list[Entry]) -> Iterator[Episode]:
    """An episode for each branch. The steps that a branch shares with an earlier one are not its own."""
    branches = [_Branch()]
    linked = any(entry.parent for entry in entries)
    places: dict[str, tuple[_Branch, int]] = {}
    branch = branches[0]
    for entry in entries:
        if entry.id in places:
            continue
        branch, length = places.get(entry.parent or "", (branch, len(branch.messages)))
        if entry.compacted or (linked and entry.parent == ""):
            branches.append(branch := _Branch())
        elif _goes_back(entry, branch.messages[length:]):
            branches.append(branch := _Branch(branch.messages[:length], length))
        branch.add(entry)
        # Bookkeeping stays where its parent is, so that a prompt under it can still be seen to go back.
        places[entry.id] = branch, len(branch.messages) if entry.messages else min(length, len(branch.messages))
    for number, branch in enumerate(branch for branch in branches if branch.llms):
        conversation = Conversation(tuple(branch.messages), llm=branch.llms.most_common(1)[0][0])
        yield Episode(conversation, f"{session}#{number}" if number else session, session, start=branch.start)


def _goes_back(entry: Entry, after_parent: list[Message]) -> bool:
    """Parallel calls and their results also hang side by side in the tree, but only the user rewinds."""
    speaks = bool(entry.messages) and entry.messages[0].role == "user"
    return speaks and any(message.role == "assistant" for message in after_parent)
