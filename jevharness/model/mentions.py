"""Finds the tools that new text speaks of. It may be a rule about them, which no model has seen obeyed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from jevharness.conversation import Conversation
from jevharness.text.sentences import Words, sentences_of, words_of

QUANTILE = 0.95


class NewText(NamedTuple):
    """Sentences that no fixed or optional part of the prompt accounts for."""

    data: frozenset[Words]
    notes: frozenset[Words]

    @classmethod
    def of(cls, conversation: Conversation, data: Iterable[Words]) -> NewText:
        notes = (sentence.words for note in conversation.notes for sentence in sentences_of(note.text))
        return cls(frozenset(data), frozenset(notes))


class Mentions(NamedTuple):
    """Of one tool, in sentences."""

    by_name: int = 0
    by_subject: int = 0
    """The words of its name after the verb, such as "user's details" for get_user_details."""

    def exceed(self, usual: Mentions) -> bool:
        return self.by_name > usual.by_name or self.by_subject > usual.by_subject


@lru_cache(maxsize=1024)
def _spellings(tool: str) -> tuple[tuple[str, ...], frozenset[str]]:
    words = words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool))
    names = {" ".join(words), " ".join(words_of(tool))}
    return tuple(f" {name} " for name in names), frozenset(word.removesuffix("s") for word in words[1:])


def count_mentions(text: NewText, tools: Collection[str]) -> dict[str, Mentions]:
    by_name: Counter[str] = Counter()
    by_subject: Counter[str] = Counter()
    for words in text.data | text.notes:
        sentence = f" {' '.join(words)} "
        named = [tool for tool in tools if any(name in sentence for name in _spellings(tool)[0])]
        by_name.update(named)
        if named:
            continue
        # One noun, such as "customer", stands in many a harmless reminder.
        fewest = 1 if words in text.data else 2
        stems = {word.removesuffix("s") for word in words}
        subjects = {tool: _spellings(tool)[1] for tool in tools}
        by_subject.update(tool for tool, subject in subjects.items() if len(subject) >= fewest and subject <= stems)
    return {tool: Mentions(by_name[tool], by_subject[tool]) for tool in tools}


def usual_mentions(logged: Sequence[NewText], tools: Collection[str]) -> dict[str, Mentions]:
    """A sentence with a customer's name in it is new each time, and may name a tool each time."""
    counts = [count_mentions(text, tools) for text in logged]
    usual = {}
    for tool in tools:
        by_name = sorted(count[tool].by_name for count in counts)
        by_subject = sorted(count[tool].by_subject for count in counts)
        usual[tool] = Mentions(by_name[len(counts) // 2], by_subject[int(QUANTILE * (len(counts) - 1))])
    return {tool: mentions for tool, mentions in usual.items() if any(mentions)}
