"""Recognises an agent's system prompt without holding its text.

A prompt has *fixed* pieces, which every episode had, *optional* sentences, which recur, and *data*, which is tolerated
only where and as the logs had it. A piece is a sentence, or the words of one that stand round a name or a number.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

from jevharness.text.sentences import Sentence, Words, salted, sentences_of

START = 0
"""Stands for the piece before the first."""


class Piece(BaseModel, frozen=True):
    words: int
    times: int = 1


class Gap(BaseModel, frozen=True):
    """Room for data, after a fixed piece."""

    max_words: int
    max_sentences: int
    markers: frozenset[str]

    def holds(self, sentences: Sequence[Sentence]) -> bool:
        words = sum(len(sentence.words) for sentence in sentences)
        markers = {sentence.marker for sentence in sentences}
        return words <= self.max_words and len(sentences) <= self.max_sentences and markers <= self.markers


class Layout(NamedTuple):
    pieces: list[int]
    rest: dict[int, list[Sentence]]
    """What is not fixed, by the piece that it follows."""


class Comparison(NamedTuple):
    matches: bool
    overlap: float
    """The share of the fixed words that the prompt holds."""
    data: tuple[Words, ...]
    """Its sentences that the logs do not know."""


class Prompt(BaseModel):
    salt: str = ""
    fixed: dict[int, Piece] = {}
    order: list[int] | None = None
    """None if it varied in the logs."""
    optional: frozenset[int] = frozenset()
    gaps: dict[int, Gap] = {}
    outline: str = ""
    """Equal for two prompts with the same fixed words."""

    @cached_property
    def compare(self) -> Any:
        """Gives a prompt's Comparison. Each request of a conversation repeats its prompt."""
        return lru_cache(maxsize=256)(self._compare)

    def _compare(self, text: str) -> Comparison:
        layout = lay_out(sentences_of(text), self.fixed, self.optional, self.salt)
        found = Counter(layout.pieces)
        whole = all(found[key] >= piece.times for key, piece in self.fixed.items())
        in_order = self.order is None or list(found) == self.order
        tolerated = True
        data: list[Words] = []
        for piece, sentences in layout.rest.items():
            if unknown := [
                sentence for sentence in sentences if salted(sentence.words, self.salt) not in self.optional
            ]:
                tolerated = tolerated and piece in self.gaps and self.gaps[piece].holds(unknown)
                data += (sentence.words for sentence in unknown)
        total = sum(piece.words for piece in self.fixed.values())
        overlap = sum(self.fixed[key].words for key in found) / total if total else float(tolerated)
        return Comparison(whole and in_order and tolerated, overlap, tuple(data))


def lay_out(sentences: Sequence[Sentence], fixed: Mapping[int, Piece], optional: frozenset[int], salt: str) -> Layout:
    keys = [salted(sentence.words, salt) for sentence in sentences]
    found = Counter(keys)
    missing = {key: piece.words for key, piece in fixed.items() if found[key] < piece.times}
    layout = Layout([], defaultdict(list))
    block: list[Sentence] = []

    def add(part: int | Sentence) -> None:
        if isinstance(part, int):
            layout.pieces.append(part)
        else:
            layout.rest[layout.pieces[-1] if layout.pieces else START].append(part)

    for key, sentence in zip(keys, sentences, strict=True):
        if key not in fixed and key not in optional:
            block.append(sentence)
            continue
        for part in _find_pieces(block, missing, salt):
            add(part)
        block = []
        add(key if key in fixed else sentence)
    for part in _find_pieces(block, missing, salt):
        add(part)
    return layout


def _find_pieces(block: list[Sentence], missing: Mapping[int, int], salt: str) -> Iterator[int | Sentence]:
    """Pieces are sought across sentences, since punctuation and line breaks may have moved."""
    if not missing:
        yield from block
        return
    words = tuple(word for sentence in block for word in sentence.words)
    lengths = sorted(set(missing.values()), reverse=True)
    position = end = 0
    for sentence in block:
        end += len(sentence.words)
        start = position
        while position < end:
            keys = (salted.__wrapped__(words[position : position + length], salt) for length in lengths)
            key = next(filter(missing.__contains__, keys), None)
            if key is None:
                position += 1
                continue
            if start < position:
                yield Sentence(words[start:position], sentence.marker)
            yield key
            start = position = position + missing[key]
        if start < end:
            yield Sentence(words[start:end], sentence.marker)
