"""Counts where an agent's real arguments came from, and makes a lexicon of the counts."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jevharness.conversation import Call, Conversation, Episode, canonical
from jevharness.deciders.learned.anchors import FIXED, anchors_of, holds_prompt_text, is_date
from jevharness.deciders.learned.lexicon import ALIAS, Lexicon, Slot, SlotName, enum_of, phrases
from jevharness.deciders.learned.phrases import PhraseRanker
from jevharness.deciders.learned.reading import SYSTEM, USER, Reading, passages, pattern, read
from jevharness.deciders.learned.spellings import (
    AS_IT_IS,
    LIST_MARK,
    SEPARATORS,
    essence,
    fields,
    number_in,
    spell,
    spellings,
)
from jevharness.deciders.learned.terms import instruction_terms, name_words, term, words
from jevharness.text.words import stands_in

MIN_TASKS = 3
"""A word from the logs enters the model only if this many tasks share it."""
MIN_CONSTANT_TASKS = 5
MAX_CONSTANTS = 12
MAX_SIGNATURES = 4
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
        self.conversation, self.counts = conversation, counts
        self.origins: defaultdict[str, set[Cued]] = defaultdict(set)
        self.spoken: defaultdict[str, set[str]] = defaultdict(set)
        """The user's values, by their essence."""
        self.phrases: set[Cued] = set()
        self.hits: set[tuple[tuple[str, str, str, str, str], str]] = set()

    def run(self, tools: Collection[str]) -> None:
        said: set[str] = set()
        named: set[tuple[str, str]] = set()
        for index, passage in passages(self.conversation):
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
        counts.words.update([*((USER, word, True) for word in said), *((*each, each[1] in said) for each in named)])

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
        self.phrases.update((each.value, cue) for each in phrases(reading) for cue in ("", *each.cues))

    def _trace(self, call: Call, step: int) -> None:
        counts, given = self.counts, dict(fields(call.parsed))
        counts.signatures[call.name, tuple(sorted(given))] += 1
        for parameter, argument in given.items():
            slot, value = (call.name, parameter), spell(argument) or ""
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
            self.hits.update(((*slot, *each), value) for each in found)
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


def build_lexicon(parts: Iterable[Counts], ranker: PhraseRanker) -> Lexicon:
    counts = Counts()
    for part in parts:
        counts += part
    aliases = _add_aliases(counts)
    used: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for (tool, signature), times in counts.signatures.items():
        if counts.signature_tasks[tool, signature] >= MIN_TASKS:
            used[tool][signature] = times
    signatures = {
        tool: [list(signature) for signature, _ in used[tool].most_common(MAX_SIGNATURES)] for tool in sorted(used)
    }
    hits, arguments, unprompted = _by_slot(counts.hits), _by_slot(counts.arguments), _by_slot(counts.unprompted)
    anchored = _by_slot(counts.anchored)
    cues = defaultdict(list)
    for source, cue in sorted(cued for cued, tasks in counts.tasks.items() if tasks >= MIN_TASKS and cued[1]):
        cues[source].append(cue)
    slots: dict[str, dict[str, Slot]] = {tool: {} for tool in signatures}
    for name in sorted({(tool, name) for tool, sets in signatures.items() for each in sets for name in each}):
        tool, parameter = name
        kinds = _shares(arguments[name], "kind")
        calls = sum(times for signature, times in used[tool].items() if parameter in signature)
        frames = _templates(name, hits[name], counts)
        usable = {
            key: times for key, times in hits[name].items() if key[1] in frames or not key[1].startswith(TEMPLATE)
        }
        spelled = _best_spellings(Counter(usable), 0.01 * calls)
        if " ".join(name) in ranker.models:
            spelled = {source: spelling for source, spelling in spelled.items() if not _is_words(source)}
        # A path can hold a key that is somebody's name.
        spelled = {source: spelling for source, spelling in spelled.items() if counts.tasks[source, ""] >= MIN_TASKS}
        sources = {
            source: min(0.99, (hits[name][source, spelling, ""] + 0.1) / (counts.seen[source, ""] + 1))
            for source, spelling in spelled.items()
        }
        slots[tool][parameter] = Slot(
            kind=max(kinds, key=kinds.__getitem__),
            sources=sources,
            spellings={source: way for source, way in spelled.items() if way != AS_IT_IS and way not in frames},
            templates={source: frames[way] for source, way in spelled.items() if way in frames},
            cues={
                source + cue: _cue_weight(rate, hits[name][source, spelled[source], cue], counts.seen[source, cue])
                for source, rate in sources.items()
                for cue in cues[source]
            },
            shapes=_shares(arguments[name], "shape"),
            constants=_constants(unprompted[name], anchored[name], calls),
        )
    return Lexicon(
        slots=slots,
        signatures=signatures,
        aliases=aliases,
        finds=dict(_finds(counts.words)),
        ranker=ranker,
        optional=_optional(counts),
    )


def _is_words(source: str) -> bool:
    """The ranker of phrases reads these better than counts do."""
    return source.startswith(f"{USER}|") and set(source.partition("|")[2].rstrip("0123456789")) <= set("Aa '-")


def _templates(slot: SlotName, hits: Counter[tuple[str, str, str]], counts: Counts) -> dict[str, tuple[str, str]]:
    frames = {}
    for spelling in {spelling for _, spelling, _ in hits if spelling.startswith(TEMPLATE)}:
        if counts.spellings[*slot, spelling] >= MIN_CONSTANT_TASKS:
            texts = json.loads(spelling.removeprefix(TEMPLATE))
            before, after = (_stored(text, counts.prompts[spelling]) for text in texts)
            if before and after:
                frames[spelling] = before, after
    return frames


def _stored(text: str, prompt: str) -> str | None:
    """Fixed text as a model may hold it."""
    if not holds_prompt_text(text, prompt):
        return canonical([text])
    return next((anchor.key for anchor in anchors_of(text, False, prompt) if anchor.kind == FIXED), None)


def _optional(counts: Counts) -> frozenset[int]:
    most = max(counts.sentences.values(), default=0)
    return frozenset(sentence for sentence, tasks in counts.sentences.items() if MIN_CONSTANT_TASKS <= tasks < most)


def _constants(unprompted: Counter[tuple[str]], anchored: Counter[tuple[str, str]], calls: int) -> dict[str, float]:
    values_at: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (value, anchor), tasks in anchored.items():
        values_at[anchor][value] = tasks
    found: Counter[str] = Counter()
    prompted: Counter[str] = Counter()
    # The fewest places that explain the values. Among equals, fixed words are surer than a slot.
    for anchor in sorted(values_at, key=lambda key: (-values_at[key].total(), key)):
        new = values_at[anchor] - prompted
        if new.total() >= MIN_CONSTANT_TASKS:
            found[anchor] = values_at[anchor].total()
            prompted += new
    for (value,), tasks in unprompted.items():
        # What mostly came from the prompt is no constant for the few tasks whose logs do not show that.
        if tasks > prompted[value]:
            found[value] = tasks
    return {
        key: min(0.99, tasks / calls)
        for key, tasks in found.most_common(MAX_CONSTANTS)
        if tasks >= MIN_CONSTANT_TASKS and tasks >= 0.01 * calls
    }


def _add_aliases(counts: Counts) -> dict[int, str]:
    """Finds the phrases that mostly go with one constant, and counts them as a source of it."""
    together: Counter[tuple[str, str]] = Counter()
    passed: Counter[str] = Counter()
    for (_, _, value, phrase, cue), tasks in counts.renamed.items():
        if not cue:
            together[phrase, value] += tasks
    for (_, _, value), tasks in counts.unprompted.items():
        if tasks >= MIN_CONSTANT_TASKS:
            passed[value] += tasks
    aliases: dict[str, str] = {}
    for (phrase, value), tasks in together.most_common():
        if tasks < MIN_CONSTANT_TASKS:
            break
        if (uses := passed[canonical([value])]) and 2 * tasks >= 0.6 * (uses + counts.phrases[phrase, ""]):
            aliases.setdefault(phrase, value)
    for (tool, parameter, value, phrase, cue), tasks in counts.renamed.items() if aliases else ():
        if aliases.get(phrase) == value:
            counts.hits[tool, parameter, ALIAS, AS_IT_IS, cue] += tasks
    for (phrase, cue), tasks in counts.phrases.items() if aliases else ():
        if phrase in aliases:
            counts.seen[ALIAS, cue] += tasks
            counts.tasks[ALIAS, cue] = max(counts.tasks[ALIAS, cue], tasks)
    return {term(phrase): value for phrase, value in aliases.items()}


def _finds(counts: Counter[tuple[str, str, bool]]) -> Iterator[tuple[str, frozenset[int]]]:
    found = defaultdict(set)
    for tool, word, _ in counts:
        both = counts[tool, word, True]
        if tool != USER and both + counts[tool, word, False] >= MIN_TASKS and both >= 0.6 * counts[USER, word, True]:
            found[tool].add(term(word))
    return ((tool, frozenset(found[tool])) for tool in sorted(found))


def _by_slot(counter: Counter[Any]) -> defaultdict[SlotName, Counter[Any]]:
    grouped: defaultdict[SlotName, Counter[Any]] = defaultdict(Counter)
    for key, times in counter.items():
        grouped[key[:2]][key[2:]] = times
    return grouped


def _shares(traits: Counter[tuple[str, str]], trait: str) -> dict[str, float]:
    found = {value: times for (name, value), times in sorted(traits.items()) if name == trait}
    total = sum(found.values())
    return {value: times / total for value, times in found.items()}


def _best_spellings(hits: Counter[tuple[str, str, str]], fewest: float) -> dict[str, str]:
    """For each source, the spelling that gave most arguments. Among equals, the value stays as it is."""
    best: dict[str, str] = {}
    for _, spelling, source in sorted((-n, spelling, source) for (source, spelling, cue), n in hits.items() if not cue):
        if hits[source, spelling, ""] >= fewest:
            best.setdefault(source, spelling)
    return best


def _cue_weight(rate: float, hits: int, seen: int) -> float:
    smoothed = min(0.99, (hits + 2 * rate) / (seen + 2))
    # Cues overlap, so each counts for half.
    return round(math.log(smoothed / (1 - smoothed) * (1 - rate) / rate) / 2, 3)
