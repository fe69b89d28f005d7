"""Words and facts as numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from jevharness.conversation import Conversation
from jevharness.text.privacy import hashed
from jevharness.text.sentences import sentences_of
from jevharness.text.words import normalised, split_words

MAX_PROSE = 20_000
BUCKETS = 2**20
LARGEST_PRIME = 1_048_573
"""Under the number of buckets."""

Terms = Sequence[Collection[int]]
"""In groups, such as one for each message."""

STEM = 5
"""Letters. Cutting a word there works about as well as a stemmer, in any language."""


def words_in_order(text: str) -> list[str]:
    """Lower-case words with a plural's ending cut."""
    return [word.removesuffix("s") or word for word in split_words(normalised(text[:MAX_PROSE]).lower())]


def words(text: str) -> frozenset[str]:
    return frozenset(words_in_order(text))


@lru_cache(maxsize=4096)
def stems(text: str) -> frozenset[str]:
    return frozenset(word[:STEM] for word in words_in_order(text))


name_words = lru_cache(maxsize=16384)(words)


def term(text: str) -> int:
    """Words are hashed, so that the model holds none of the logs' text."""
    return hashed(text) % BUCKETS


def crossed(first: Iterable[int], second: Collection[int]) -> set[int]:
    """A term for each pair."""
    return {(a * 7919 + b * 104_729 + a * b) % LARGEST_PRIME for a in first for b in second}


def instruction_terms(conversation: Conversation) -> frozenset[int]:
    """One for each sentence of the prompt and of the notes, and one that they all share."""
    return _sentence_terms(conversation.system).union(*(_sentence_terms(note.text) for note in conversation.notes))


@lru_cache(maxsize=256)
def _sentence_terms(text: str) -> frozenset[int]:
    return frozenset([0, *(term(" ".join(sentence.words)) for sentence in sentences_of(text))])
