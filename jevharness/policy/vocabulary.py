"""Whether what a user wrote is like what users wrote in the logs. A decider has no sense of words that it never saw."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pydantic import BaseModel

from jevharness.conversation import Conversation, Episode
from jevharness.deciders.learned.terms import MAX_PROSE
from jevharness.text.privacy import MIN_TASKS, hashed
from jevharness.text.words import normalised, split_words

QUANTILE = 0.98
SPARE_WORDS = 1
SPARE_SHARE = 0.25
"""Allowed beyond what the logs' own tasks bring."""

_VALUE = re.compile(r"""(?<!\w)['"‘“`][^'"‘’“”`\n]{2,80}['"’”`](?!\w)|[!-~]*[\d@_][!-~]*""")
_SENTENCE_END = re.compile(r"[.?!\n]")


class Vocabulary(BaseModel, frozen=True):
    known: frozenset[int]
    max_new: int
    max_share: float
    """Of the words of one message."""

    def covers(self, conversation: Conversation) -> bool:
        for words in _messages(conversation):
            new = len(words - self.known)
            if new > self.max_new or new > self.max_share * len(words):
                return False
        return True


def learn_vocabulary(episodes: Sequence[Episode]) -> Vocabulary:
    by_task: defaultdict[str, set[frozenset[int]]] = defaultdict(set)
    for episode in episodes:
        by_task[episode.task].update(_messages(episode.conversation))
    tasks = Counter(word for messages in by_task.values() for word in frozenset().union(*messages))
    counts = []
    shares = []
    for messages in by_task.values():
        # As if this task were the new one.
        new = {words: sum(tasks[word] <= MIN_TASKS for word in words) for words in messages}
        counts.append(max(new.values(), default=0))
        shares.append(max((count / len(words) for words, count in new.items()), default=0))
    return Vocabulary(
        known=frozenset(word for word, count in tasks.items() if count >= MIN_TASKS),
        max_new=int(_high(counts)) + SPARE_WORDS,
        max_share=_high(shares) + SPARE_SHARE,
    )


def _high(values: Sequence[float]) -> float:
    return sorted(values)[int(QUANTILE * (len(values) - 1))] if values else 0


def _messages(conversation: Conversation) -> Iterator[frozenset[int]]:
    for message in conversation.messages:
        if message.role == "user" and (words := _words(message.text[:MAX_PROSE])):
            yield words


@lru_cache(maxsize=4096)
def _words(text: str) -> frozenset[int]:
    """Without values: ids, quotations and names."""
    words = []
    for sentence in _SENTENCE_END.split(_VALUE.sub(" ", normalised(text))):
        first, *rest = split_words(sentence) or [""]
        words += [first, *(word for word in rest if not word.istitle())]
    return frozenset(hashed(word.casefold().removesuffix("s")) for word in words if word)
