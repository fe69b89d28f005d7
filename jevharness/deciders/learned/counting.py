"""Counts where an agent's real arguments came from."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jevharness.conversation import Call, Conversation, Episode, canonical
from jevharness.deciders.learned.anchors import anchors_of, holds_prompt_text, is_date
from jevharness.deciders.learned.lexicon import SlotName, enum_of, phrases
from jevharness.deciders.learned.reading import SYSTEM, USER, Reading, passages, pattern, read
from jevharness.deciders.learned.spellings import (
    LIST_MARK,
    SEPARATORS,
    essence,
    fields,
    number_in,
    spell,
    spellings,
)
from jevharness.deciders.learned.terms import instruction_terms, name_words, words
from jevharness.text.words import stands_in

MAX_TEMPLATE = 200
TEMPLATE = "template "

_FILLER = re.compile(r"\d{4}-\d\d-\d\d|\w+(?:[-@.]\w+)*")

Cued = tuple[str, str]
"""A source or a phrase, and a cue beside it. The empty cue counts every mention."""


@dataclass
class Counts:
    """What some tasks showed. Keys start with the tool and parameter where they depend on them."""

    seen: Counter[Cued] = field(default_factory=Counter)
    hits: Counter[tuple[str, str, str, str, str]] = field(default_factory=Counter)
    """By source, spelling and cue."""
    arguments: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """By kind and shape."""
    signatures: Counter[tuple[str, tuple[str, ...]]] = field(default_factory=Counter)

    # The rest count tasks.
    tasks: Counter[Cued] = field(default_factory=Counter)
    unprompted: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """The agent passed a value that nothing in the conversation held."""
    anchored: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """The agent passed a value that the prompt held, by each place there."""
    spellings: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    prompts: dict[str, str] = field(default_factory=dict)
    """For each template, the prompt of an episode that used it."""
    enums: set[SlotName] = field(default_factory=set)
    signature_tasks: Counter[tuple[str, tuple[str, ...]]] = field(default_factory=Counter)
    sentences: Counter[int] = field(default_factory=Counter)
    """Of the prompt and of notes."""
    phrases: Counter[Cued] = field(default_factory=Counter)
    renamed: Counter[tuple[str, str, str, str, str]] = field(default_factory=Counter)
    """By such a value, and each phrase that came before it."""
    words: Counter[tuple[str, str, bool]] = field(default_factory=Counter)
    """A word was in a name in a tool's result, and the user said it or not. Under USER, the user said it."""

    def __iadd__(self, other: Counts) -> Counts:
        for name, counter in vars(other).items():
            getattr(self, name).update(counter)
        return self


def count_task(episodes: Sequence[Episode], tools: Collection[str]) -> Counts:
    counts = Counts()
    for episode in episodes:
        _Tracer(episode.conversation, counts).run(tools)
    counts.tasks = Counter(counts.seen.keys())
    counts.signature_tasks = Counter(counts.signatures.keys())
    counts.spellings = Counter({(tool, parameter, spelling) for tool, parameter, _, spelling, _ in counts.hits})
    for name in ("unprompted", "anchored", "sentences", "phrases", "renamed", "words"):
        setattr(counts, name, Counter(getattr(counts, name).keys()))
    return counts


class _Tracer:
    """Traces one episode's arguments back to the mentions before them."""

    def __init__(self, conversation: Conversation, counts: Counts) -> None:
        self.conversation = conversation
        self.counts = counts
        self.origins: defaultdict[str, set[Cued]] = defaultdict(set)
        self.spoken: defaultdict[str, set[str]] = defaultdict(set)
        """The user's values, by their essence."""
        self.phrases: set[Cued] = set()
        self.hits: set[tuple[tuple[str, str, str, str, str], str]] = set()

    def run(self, tools: Collection[str]) -> None:
        said: set[str] = set()
        named: set[tuple[str, str]] = set()
        for index, passage in passages(self.conversation, range(len(self.conversation.messages))):
            for call in self.conversation.messages[index].calls if index >= 0 else ():
                if call.name in tools:
                    self._trace(call, index)
            self._keep(reading := read(passage), passage.speaker == USER)
            if passage.speaker == USER:
                said |= words(passage.text)
            elif passage.tool in tools:
                proper = (name for name in reading.names if name[0].isupper())
                named.update((passage.tool, word) for name in proper for word in name_words(name))
        counts = self.counts
        counts.seen.update(cued for found in self.origins.values() for cued in found)
        counts.hits.update(hit for hit, _ in self.hits)
        counts.phrases.update(self.phrases)
        counts.sentences.update(instruction_terms(self.conversation))
        counts.words.update(
            [*((USER, word, True) for word in said), *((*name_word, name_word[1] in said) for name_word in named)]
        )

    def _keep(self, reading: Reading, from_user: bool) -> None:
        for source, mentions in reading.mentions.items():
            plain = (source, "")
            for value, _, cues, _ in mentions:
                self.origins[value].add(plain)
                if cues:
                    self.origins[value].update((source, cue) for cue in cues)
                if from_user:
                    self.spoken[essence(value)].add(value)
                    self.spoken[number_in(value)].add(value)
        self.phrases.update((phrase.value, cue) for phrase in phrases(reading) for cue in ("", *phrase.cues))

    def _trace(self, call: Call, step: int) -> None:
        counts = self.counts
        given = dict(fields(call.parsed))
        counts.signatures[call.name, tuple(sorted(given))] += 1
        for parameter, argument in given.items():
            slot = (call.name, parameter)
            value = spell(argument) or ""
            found = [
                (source, spelling, cue)
                for mention in {value, value[1:], *self.spoken.get(essence(value), ())} & self.origins.keys()
                for spelling in spellings(mention, value)
                for source, cue in self.origins[mention]
            ]
            is_unfound = all(source.endswith(")") for source, _, _ in found)
            if isinstance(argument, str):
                found += self._as_joined_list(value)
                found += self._as_template(value) if is_unfound else ()
            self.hits.update(((*slot, *source), value) for source in found)
            item = argument[0] if isinstance(argument, list) and argument else argument
            counts.arguments.update([(*slot, "kind", type(item).__name__), (*slot, "shape", pattern(value))])
            if self._is_documented(slot, argument):
                counts.unprompted[*slot, canonical([argument])] += 1
            elif is_unfound or all(source.startswith(SYSTEM) or source.endswith(")") for source, _, _ in found):
                self._count_constant(slot, argument, step)

    def _is_documented(self, slot: SlotName, argument: Any) -> bool:
        """As an enum's member, or as a word of the tool's own description."""
        tools = self.conversation.tools
        if argument in enum_of(tools, slot):
            self.counts.enums.add(slot)
            return True
        is_word = isinstance(argument, str) and argument.replace("_", "").isalpha()
        return (
            is_word
            and slot[0] in tools
            and stands_in(argument, tools[slot[0]].description + str(tools[slot[0]].parameters))
        )

    def _as_joined_list(self, value: str) -> Iterator[tuple[str, str, str]]:
        for separator in SEPARATORS:
            listed = "".join(LIST_MARK + item for item in value.split(separator))
            yield from ((source, f"join {separator}", cue) for source, cue in self.origins.get(listed, ()))

    def _as_template(self, value: str) -> Iterator[tuple[str, str, str]]:
        for filler in _FILLER.finditer(value) if len(value) <= MAX_TEMPLATE else ():
            spelling = TEMPLATE + canonical([value[: filler.start()], value[filler.end() :]])
            for source, cue in self.origins.get(filler[0], ()) if filler[0] != value else ():
                if not source.startswith(SYSTEM):
                    self.counts.prompts[spelling] = self.conversation.system
                    yield source, spelling, cue

    def _count_constant(self, slot: SlotName, argument: Any, step: int) -> None:
        """What the reader missed may still have stood somewhere, and then it belongs to this conversation alone."""
        prompt = self.conversation.system
        if type(argument) in (str, int, float):
            anchors = anchors_of(str(argument), not isinstance(argument, str), prompt)
            self.counts.anchored.update((*slot, canonical([argument]), anchor.key) for anchor in anchors)
            # A date that many tasks share is still only right on one day.
            if anchors or is_date(str(argument)) or holds_prompt_text(str(argument), prompt):
                return
        texts = [prompt, *(message.text for message in self.conversation.messages[:step])]
        if any(stands_in(value, text) for value in _scalars(argument) for text in texts):
            return
        self.counts.unprompted[*slot, canonical([argument])] += 1
        if isinstance(argument, str) and len(argument) <= 24:
            self.counts.renamed.update((*slot, argument, *cued) for cued in self.phrases)


def _scalars(argument: Any) -> Iterator[str]:
    if isinstance(argument, dict | list):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from _scalars(item)
    elif argument is not None and not isinstance(argument, bool):
        yield str(argument)
