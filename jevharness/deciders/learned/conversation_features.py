"""A conversation as the decider sees it: what is on offer, what was said and what was done."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from jevharness.conversation import Call, Conversation
from jevharness.deciders.learned.lexicon import Lexicon, Offer, SlotName
from jevharness.deciders.learned.reading import USER, Passage, is_relayed, passages, read
from jevharness.deciders.learned.said import About, is_proper, said_in
from jevharness.deciders.learned.spellings import fields, spell
from jevharness.deciders.learned.terms import (
    MAX_PROSE,
    Terms,
    instruction_terms,
    name_words,
    stems,
    term,
    words,
    words_in_order,
)

WINDOW_MESSAGES = 80
WINDOW_CHARACTERS = 600_000
"""Values are taken from this much of a conversation's end, and its opening, which bounds the time of a decision."""

Offers = list[tuple[int, Offer]]
"""Of one value, each with its message."""


class Note(NamedTuple):
    """What is kept of a message between requests."""

    offers: list[Offer]
    words: frozenset[str]
    terms: frozenset[int]
    arguments: tuple[tuple[SlotName, str], ...]
    names: tuple[str, ...]
    name_terms: frozenset[int]
    codes: frozenset[str]
    """A result's values that are not words."""
    fields: tuple[tuple[str, int], ...]


class Result(NamedTuple):
    """How a call and its result bear on what the user said."""

    arguments: tuple[str, ...]
    arguments_said: int
    relevance: int
    """How many of its names the user has said: a search through records ends at such a one."""
    echoes: int
    """The same for its codes, other than the arguments."""
    about: About


class Reader:
    """Reads each message once, though every request repeats the history."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._short = lru_cache(maxsize=8192)(self._note)
        self._long = lru_cache(maxsize=128)(self._note)

    def note(self, passage: Passage) -> Note:
        size = sum(len(arguments) for _, arguments in passage.calls) if passage.calls else len(passage.text)
        return self._short(passage) if size < 8000 else self._long(passage)

    def _note(self, passage: Passage) -> Note:
        reading = read(passage)
        said = words(passage.text) if passage.speaker in (USER, "assistant") else frozenset()
        relayed = words(passage.text) if passage.tool and is_relayed(passage.text) else ()
        terms = [*reading.facts, *(passage.speaker + word for word in (*said, *relayed) if word.isalpha())]
        names = tuple(sorted(name for name in reading.names if is_proper(name))[:60])
        values = (
            (mention.value for mentions in reading.mentions.values() for mention in mentions) if passage.tool else ()
        )
        return Note(
            offers=self.lexicon.offers(reading),
            words=said,
            terms=frozenset(map(term, terms)),
            arguments=tuple(((tool, name), value) for tool, text in passage.calls for name, value in _arguments(text)),
            names=names,
            name_terms=frozenset(term(word) for name in names for word in name_words(name)),
            codes=frozenset(islice((value for value in values if not value.isalpha() or value.isupper()), 100)),
            fields=tuple((key, term(fact)) for key, fact in reading.fields),
        )


def _arguments(text: str) -> list[tuple[str, str]]:
    return [(name, value) for name, given in fields(Call("", "", text).parsed) if (value := spell(given))]


@lru_cache(maxsize=4096)
def _short_values(text: str) -> tuple[str, ...]:
    return tuple(value for _, value in _arguments(text))


class ConversationFeatures:
    def __init__(self, conversation: Conversation, reader: Reader, reads: Collection[str]) -> None:
        self.instructions = instruction_terms(conversation) & reader.lexicon.optional
        if conversation.notes:
            conversation = conversation.with_messages(
                message for message in conversation.messages if message.role != "system"
            )
        self.tools = conversation.tools
        self.messages = messages = conversation.messages
        self.prompt = conversation.system
        self.done = {call.key for call in conversation.calls}
        self.counts = Counter(name for _, name, _ in conversation.calls)
        self.writes = sum(times for name, times in self.counts.items() if name not in reads)
        self.answers = conversation.answers
        self.user_turns = [index for index, message in enumerate(messages) if message.role == "user"]
        self.last_user = self.user_turns[-1] if self.user_turns else -1
        last_call = self.answers.get(conversation.last)
        self.last_event = last_call.name if last_call else USER
        self.failed = last_call is not None and messages[conversation.last].failed

        self.notes = {index: reader.note(passage) for index, passage in _window(conversation)}
        self.offers: defaultdict[SlotName, dict[str, Offers]] = defaultdict(dict)
        self.used: defaultdict[SlotName, set[str]] = defaultdict(set)
        self.passed: dict[str, int] = {}
        """How often each value has been an argument."""
        self.last_speech = self.last_write = -1
        for index, note in self.notes.items():
            for offer in note.offers:
                self.offers[offer.slot].setdefault(offer.value, []).append((index, offer))
            for slot, value in note.arguments:
                self.used[slot].add(value)
                self.passed[value] = self.passed.get(value, 0) + 1
                if slot[0] not in reads:
                    self.last_write = index
            if note.words and messages[index].role == "assistant":
                self.last_speech = index
        self.said = said_in(tuple(messages[index].text[:MAX_PROSE] for index in self.user_turns if index in self.notes))
        self.speech_words = self.notes[self.last_speech].words if self.last_speech >= 0 else frozenset()
        self.speech = messages[self.last_speech].text if self.last_speech >= 0 else ""
        self.request = messages[self.last_user].text[:MAX_PROSE] if self.user_turns else ""
        self._results: dict[int, Result] = {}

    def result(self, index: int) -> Result:
        """Of a tool's result within the window."""
        if (found := self._results.get(index)) is None:
            note = self.notes[index]
            said = self.said
            text = self.answers[index].arguments
            given = _short_values(text) if len(text) < 1000 else ()
            names = tuple(name for name in note.names if name_words(name) <= said.words)
            echoes = len((note.codes & said.codes).difference(given))
            found = Result(given, sum(map(said.holds, given)), len(names), echoes, said.about(given, names))
            self._results[index] = found
        return found

    @cached_property
    def results_of(self) -> dict[str, list[int]]:
        """By tool, within the window."""
        found: dict[str, list[int]] = {}
        for index, call in self.answers.items():
            if index in self.notes:
                found.setdefault(call.name, []).append(index)
        return found

    @cached_property
    def terms(self) -> Terms:
        """The input of the models that read which tool is wanted."""
        state = [f"last {self.last_event} {self.failed}", f"turn {min(len(self.user_turns), 6)}"]
        state += [f"called {name}" for name in self.counts]
        latest = {self.last_user, self.last_speech, len(self.messages) - 1} & self.notes.keys()
        recent = set(map(term, state)).union(*(self.notes[index].terms for index in latest))
        return [
            recent,
            self.said.terms,
            self.instructions,
            *_request_terms(self.request if self.last_event == USER else ""),
        ]


@lru_cache(maxsize=1024)
def _request_terms(text: str) -> Terms:
    """Of the message that is to be answered: its stems, its pairs of words, and how it opens and closes."""
    order = words_in_order(text)
    ends = [f"opens {order[:1]}", f"opens {order[:2]}", f"closes {text.rstrip()[-1:]}"] if order else []
    pairs = (f"{first} {second}" for first, second in pairwise(order))
    return [{term(f"stem {stem}") for stem in stems(text)}, set(map(term, pairs)), set(map(term, ends))]


def _window(conversation: Conversation) -> list[tuple[int, Passage]]:
    indexes = range(len(conversation.messages))
    found = list(passages(conversation, [*indexes[:2], *indexes[2:][-WINDOW_MESSAGES:]]))
    opening = found[:3]
    rest = found[3:]
    budget = WINDOW_CHARACTERS
    for start in range(len(rest) - 1, -1, -1):
        budget -= len(rest[start][1].text)
        if budget < 0:
            return opening + rest[start + 1 :]
    return opening + rest
