"""Splits text into words, and finds a whole value in it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
"""Scripts in which nothing marks where a value ends. Korean has spaces, but joins particles to its words."""
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
"""A letter or digit of any other script."""

_WORD = regex.compile(rf"(?V1)(?P<unspaced>[{UNSPACED}]+)|{LETTER}+")
_SPACED_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_HAS_UNSPACED = regex.compile(rf"[{UNSPACED}]").search
_PART = regex.compile(rf"(?V1)\p{{N}}+|[{LETTER}--\p{{N}}]+|[{UNSPACED}]")
_SCRIPT_CHANGE = regex.compile(rf"(?V1)(?<=[{UNSPACED}])(?={LETTER}|#)|(?<={LETTER})(?=[{UNSPACED}])")
_IS_UNSPACED = regex.compile(rf"[{UNSPACED}]").match
_IS_LETTER = regex.compile(rf"(?V1){LETTER}").match
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def normalised(text: str) -> str:
    """With full-width and other variant characters in their ordinary form, and every script's digits as 0 to 9."""
    if text.isascii():
        return text
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", text))


def folded(text: str) -> str:
    return normalised(text).casefold()


def is_unspaced(word: str) -> bool:
    return not word.isascii() and _IS_UNSPACED(word) is not None


def spaced(text: str) -> str:
    """Normalised, with a space wherever an unspaced script meets another, so that an id stands by itself."""
    return text if text.isascii() else _SCRIPT_CHANGE.sub(" ", normalised(text))


def split_words(text: str) -> list[str]:
    """In an unspaced script, each pair of characters counts as a word."""
    if text.isascii() or not _HAS_UNSPACED(text):
        return _SPACED_WORD.findall(text)
    words: list[str] = []
    for found in _WORD.finditer(text):
        word = found[0]
        if found.lastgroup and len(word) > 1:
            words += map("".join, pairwise(word))
        else:
            words.append(word)
    return words


def letters_of(value: str) -> str:
    """What every spelling of a value shares."""
    return _NOT_LETTERS.sub("", folded(value))


def stands_in(value: str, text: str) -> bool:
    """As whole words, in any case and with any punctuation between them."""
    letters = letters_of(value)
    if not letters:
        return False
    joined, breaks = _joined(text)
    start = joined.find(letters)
    while start >= 0:
        if start in breaks and start + len(letters) in breaks:
            return True
        start = joined.find(letters, start + 1)
    return False


@lru_cache(maxsize=1024)
def _joined(text: str) -> tuple[str, frozenset[int]]:
    """A text's letters, and the positions among them at which a value can start or end."""
    parts = _PART.findall(folded(text))
    return "".join(parts), frozenset(accumulate(map(len, parts), initial=0))


def find_whole(value: str, text: str) -> Iterator[int]:
    """Each position at which the value stands, other than inside a longer word."""
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        joined_before = start > 0 and _IS_LETTER(value[0]) and _IS_LETTER(text[start - 1])
        joined_after = _IS_LETTER(value[-1]) and _IS_LETTER(text[end : end + 1])
        if not joined_before and not joined_after:
            yield start
        start = text.find(value, start + 1)
