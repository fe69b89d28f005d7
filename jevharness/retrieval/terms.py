"""Text in any script as search terms."""

from __future__ import annotations

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import Stemmer

STOP_WORDS = frozenset(
    """a about additionally after again all also am an and any are as at be because been before being both but by can
    could d did do does doing each finally for from furthermore had has have having he hello her here hers hey hi him
    his how i if in into is it its just kindly lastly let like ll m may me might moreover much must my myself need no
    nor not of ok okay on once or our ours please re s shall she should so some such sure t than thank thanks that the
    their them then there these they this those through to too us ve very want was we were what when where whether which
    while who whom why will with would yes you your yours""".split()
)

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no spaces, or none between a word and its endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff"
# `\w` leaves out the vowel signs of Indic scripts, which would cut their words to pieces.
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_ASCII_WORD = re.compile(r"[A-Za-z0-9]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LANGUAGES = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi", "TAMIL": "tamil"}
MAX_WORD = 40


class _Stemmers(threading.local):
    """A Snowball stemmer must not be shared between threads."""

    def __init__(self) -> None:
        self.of = lru_cache(maxsize=None)(Stemmer.Stemmer)


_stemmers = _Stemmers()


def spaced(identifier: str) -> str:
    """`getUser_id` as `get User id`."""
    return " ".join(re.split(r"[\s_.\-/]+", _HUMP.sub(" ", identifier))).strip()


def _split(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def words(text: str) -> list[str]:
    """As written, but for case."""
    split = _split(text.casefold())
    if text.isascii():
        return split
    found: list[str] = []
    for word in split:
        if _IS_UNSPACED(word):
            found += terms(word)
        else:
            found.append(word)
    return found


def terms(text: str) -> list[str]:
    """Stems without stop words, and pairs of characters where a script has no spaces."""
    return list(chain.from_iterable(_terms_by_word(text)))


def has_terms(text: str) -> bool:
    return any(_terms_by_word(text))


def _terms_by_word(text: str) -> Iterator[tuple[str, ...]]:
    split = _split(text)
    if max(map(len, split), default=0) <= MAX_WORD:
        return map(_terms_of, split)
    return map(_uncached_if_long, split)


def _uncached_if_long(word: str) -> tuple[str, ...]:
    if len(word) > MAX_WORD:
        return _terms_of.__wrapped__(word)
    return _terms_of(word)


@lru_cache(maxsize=100_000)
def _terms_of(word: str) -> tuple[str, ...]:
    if _IS_UNSPACED(word):
        pairs = (word[i : i + 2] for i in range(len(word) - 1))
        return (*pairs, *(char for char in word if "\u3400" <= char <= "\u9fff" or len(word) == 1))
    parts = _HUMP.split(word[:MAX_WORD])
    # `YouTube` must match both `youtube` and `you_tube`.
    if len(parts) > 1:
        parts = [*parts, word[:MAX_WORD]]
    lowered = map(str.casefold, parts)
    return tuple(_stem(part) for part in lowered if part not in STOP_WORDS)


def _script(word: str) -> str:
    if word.isascii():
        return "LATIN"
    return unicodedata.name(word[0], "").partition(" ")[0]


def scripts(text: str) -> set[str]:
    return {_script(term) for term in terms(text) if not term.isdigit()}


def _stem(word: str) -> str:
    script = _script(word)
    if script == "LATIN" and not word.isascii():
        word = "".join(char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char))
    return str(_stemmers.of(_LANGUAGES.get(script, "english")).stemWord(word))


WEAK_TERMS = frozenset(
    terms(
        """able allow api appreciate assist assistance available based best curious currently detail different endpoint
        fetch find first get give given good great help helpful include including information interested know last look
        make more most new next one other out plan possible provide really regarding related relevant request retrieve
        return show something specific tell thing tool try two up use various way well wondering"""
    )
)
"""Words of asking and describing. In a small catalogue they are rare enough to pass for a subject."""


def subjects(text: str) -> set[str]:
    """The terms that say what a text is about."""
    return set(terms(text)) - WEAK_TERMS
