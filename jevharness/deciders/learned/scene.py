"""A conversation as the decider sees it: what is on offer, what was said and what was done."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zlib import crc32

from jevharness.conversation import Call, Conversation
from jevharness.deciders.learned.lexicon import Lexicon, Offer
from jevharness.deciders.learned.reading import USER, Passage, name_words, passages, read, spell, words

WINDOW_MESSAGES = 80
WINDOW_CHARACTERS = 600_000
"""Values are taken from this much of a conversation's end, and its opening, which bounds the time of a decision."""
BUCKETS = 4096
CROSSED = 16_381


class Note(NamedTuple):
    """What is kept of a message between requests."""

    offers: list[Offer]
    words: frozenset[str]
    names: tuple[frozenset[str], ...]
    arguments: tuple[tuple[str, str, str], ...]
    """Tool, parameter and value."""
    terms: tuple[int, ...]


def term(text: str) -> int:
    """Words are hashed, so that the model holds none of the logs' text."""
    return crc32(text.encode(errors="replace")) % BUCKETS


class Reader:
    """Reads each message once, though every request repeats the history."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._short = lru_cache(maxsize=8192)(self._note)
        self._long = lru_cache(maxsize=128)(self._note)

    def note(self, passage: Passage) -> Note:
        size = len(passage.text) + sum(len(arguments) for _, arguments in passage.calls)
        return self._short(passage) if size < 8000 else self._long(passage)

    def _note(self, passage: Passage) -> Note:
        reading = read(passage)
        said = words(passage.text) if passage.speaker in (USER, "assistant") else frozenset()
        arguments = tuple(
            (tool, parameter, value)
            for tool, text in passage.calls
            for parameter, argument in Call("", tool, text).parsed.items()
            if (value := spell(argument))
        )
        names = tuple(map(name_words, islice(sorted(name for name in reading.names if name[0].isupper()), 40)))
        # A short result in words is often the user's own answer, relayed by a tool.
        relayed = words(passage.text) if passage.tool and len(passage.text) < 200 and passage.text[:1].isalpha() else ()
        terms = [*reading.facts, *(passage.speaker + word for word in (*said, *relayed) if word.isalpha())]
        return Note(self.lexicon.offers(reading), said, names, arguments, tuple(sorted(set(map(term, terms)))))


class Scene:
    def __init__(self, conversation: Conversation, reader: Reader, reads: Collection[str]) -> None:
        self.messages = messages = conversation.messages
        self.done = {call.key for call in conversation.calls}
        self.counts = Counter(call.name for call in conversation.calls)
        self.writes = sum(times for name, times in self.counts.items() if name not in reads)
        self.answers = conversation.answers
        self.user_turns = [index for index, message in enumerate(messages) if message.role == "user"]
        self.last_user = self.user_turns[-1] if self.user_turns else -1
        last_call = self.answers.get(len(messages) - 1)
        self.last_event = last_call.name if last_call else USER
        self.failed = last_call is not None and messages[-1].failed

        self.notes = {index: reader.note(passage) for index, passage in _window(conversation)}
        self.offers: defaultdict[tuple[str, str], dict[str, list[tuple[int, Offer]]]] = defaultdict(dict)
        self.passed: defaultdict[str, list[tuple[int, str, str]]] = defaultdict(list)
        self.last_speech = self.last_write = -1
        for index, note in self.notes.items():
            for offer in note.offers:
                self.offers[offer.slot].setdefault(offer.value, []).append((index, offer))
            for tool, parameter, value in note.arguments:
                self.passed[value].append((index, tool, parameter))
                if tool not in reads:
                    self.last_write = index
            if note.words and messages[index].role == "assistant":
                self.last_speech = index
        turns = [index for index in self.user_turns if index in self.notes]
        self.user_words = frozenset[str]().union(*(self.notes[index].words for index in turns))
        self.user_text = "\n".join(messages[index].text[:20_000] for index in turns).lower()
        self.last_user_words = self._words(self.last_user)
        self.speech_words = self._words(self.last_speech)
        self.speech = messages[self.last_speech].text if self.last_speech >= 0 else ""
        self._relevance: dict[int, float] = {}

    def _words(self, index: int) -> frozenset[str]:
        return self.notes[index].words if index in self.notes else frozenset()

    def relevance(self, index: int) -> float:
        """How many of the names in a result the user has said: a search through records ends at such a one."""
        if index not in self._relevance:
            names = self.notes[index].names if index in self.notes else ()
            self._relevance[index] = sum(name <= self.user_words for name in names)
        return self._relevance[index]

    def terms(self, crossed: bool) -> list[int]:
        """The input of the model that reads which tool is wanted. `crossed` needs far more data, and says more."""
        state = [f"last {self.last_event} {self.failed}", f"turn {min(len(self.user_turns), 6)}"]
        state += [f"called {name}" for name in self.counts]
        found = set(map(term, state))
        for index in (self.last_user, self.last_speech, len(self.messages) - 1):
            if index in self.notes:
                found.update(self.notes[index].terms)
        if crossed:
            # What the agent does with a result depends on what was asked for.
            latest = (
                [term(state[0]), *self.notes[len(self.messages) - 1].terms[:12]]
                if len(self.messages) - 1 in self.notes
                else []
            )
            asked = self.notes[self.last_user].terms[:60] if self.last_user in self.notes else ()
            found.update(
                BUCKETS + (fact * 7919 + word * 104_729 + fact * word) % CROSSED for fact in latest for word in asked
            )
        return sorted(found)


def _window(conversation: Conversation) -> list[tuple[int, Passage]]:
    everything = list(passages(conversation))
    opening, rest = everything[:3], everything[3:][-WINDOW_MESSAGES:]
    budget = WINDOW_CHARACTERS
    for start in range(len(rest) - 1, -1, -1):
        budget -= len(rest[start][1].text)
        if budget < 0:
            return opening + rest[start + 1 :]
    return opening + rest
