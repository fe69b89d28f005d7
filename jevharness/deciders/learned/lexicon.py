"""Which values become which arguments: counts of where the agent's real arguments came from."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from jevharness.conversation import Episode, canonical
from jevharness.deciders.learned.reading import LIST_MARK, Mention, Reading, passages, pattern, read, spell

MIN_TASKS = 3
"""A word from the logs enters the model only if this many tasks share it."""
MIN_CONSTANT_TASKS = 5
CONSTANT = "constant"


class Slot(BaseModel):
    """One parameter of one tool."""

    kind: str
    """The Python type of the argument, or of its items."""
    sources: dict[str, float]
    """The share of each source's values that became this argument."""
    cues: dict[str, float]
    """How much each cue beside a value raises those odds, as a logarithm."""
    shapes: dict[str, float]
    constants: dict[str, float]
    """As JSON."""
    prefix: str = ""
    """Punctuation that opens every such argument, and that people leave out."""

    def argument(self, value: str) -> Any:
        """A mention as this parameter's type. Raises ValueError if it is not one."""
        if value.startswith(LIST_MARK):
            return [self.argument(item) for item in value.split(LIST_MARK)[1:]]
        if self.kind == "str":
            return value
        number = int(value) if self.kind == "int" or value.isdigit() else float(value)
        if str(number) != value or not math.isfinite(number):
            raise ValueError(f"{value!r} is not spelled as a number")
        return number


class Offer(NamedTuple):
    """A mention that could fill a slot."""

    slot: tuple[str, str]
    value: str
    source: str
    score: float
    rate: float
    mention: Mention
    position: int
    fellows: tuple[str, ...]
    """The distinct values from the same source in the same message, in order."""


class Lexicon(BaseModel):
    slots: dict[str, dict[str, Slot]]
    signatures: dict[str, list[list[str]]]
    """For each tool, the sets of parameters that the agent passes."""

    @cached_property
    def _takers(self) -> dict[str, list[tuple[tuple[str, str], Slot]]]:
        takers = defaultdict(list)
        for tool, slots in self.slots.items():
            for parameter, slot in slots.items():
                for source in slot.sources:
                    takers[source].append(((tool, parameter), slot))
        return dict(takers)

    def offers(self, reading: Reading) -> list[Offer]:
        offers = []
        for source in reading.mentions.keys() & self._takers.keys():
            mentions = reading.mentions[source]
            fellows = tuple(dict.fromkeys(mention.value for mention in mentions))
            positions = {value: position for position, value in enumerate(fellows)}
            for name, slot in self._takers[source]:
                rate = slot.sources[source]
                for mention in mentions:
                    score = _shift(rate, sum(slot.cues.get(source + cue, 0.0) for cue in mention.cues))
                    value = mention.value if mention.value.startswith(slot.prefix) else slot.prefix + mention.value
                    if score > 0.01:
                        offers.append(
                            Offer(name, value, source, score, rate, mention, positions[mention.value], fellows)
                        )
        return sorted(offers, key=lambda offer: offer.source)


def _shift(rate: float, log_odds: float) -> float:
    odds = rate / (1 - rate) * math.exp(log_odds)
    return odds / (1 + odds)


@dataclass
class Counts:
    """What some tasks showed. Keys start with the tool and parameter where they depend on them."""

    seen: Counter[str] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    hits: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    arguments: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """By kind, shape and opening punctuation."""
    unprompted: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """Tasks in which the agent passed a value that nothing in the conversation held."""
    signatures: Counter[tuple[str, tuple[str, ...]]] = field(default_factory=Counter)

    def __iadd__(self, other: Counts) -> Counts:
        for name, counter in vars(other).items():
            getattr(self, name).update(counter)
        return self


def count_task(episodes: Sequence[Episode], tools: Collection[str]) -> Counts:
    counts = Counts()
    for episode in episodes:
        _count_episode(episode, tools, counts)
    counts.tasks = Counter(counts.seen.keys())
    counts.unprompted = Counter(counts.unprompted.keys())
    return counts


def _count_episode(episode: Episode, tools: Collection[str], counts: Counts) -> None:
    conversation = episode.conversation
    origins: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    hits: set[tuple[str, str, str, str, str]] = set()
    for index, passage in passages(conversation):
        for call in conversation.messages[index].calls if index >= 0 else ():
            if call.name not in tools:
                continue
            counts.signatures[call.name, tuple(sorted(call.parsed))] += 1
            for parameter, argument in call.parsed.items():
                value = spell(argument) or ""
                prefix = value[:1] if value[:1] in "#@" else ""
                found = origins.get(value, set()) | origins.get(value.removeprefix(prefix), set())
                hits.update((call.name, parameter, source, cue, value) for source, cue in found)
                item = argument[0] if isinstance(argument, list) and argument else argument
                counts.arguments.update(
                    (call.name, parameter, *trait)
                    for trait in (("kind", type(item).__name__), ("shape", pattern(value)), ("prefix", prefix))
                )
                if all(source.endswith(")") for source, _ in found) or _in_enum(
                    episode, call.name, parameter, argument
                ):
                    counts.unprompted[call.name, parameter, canonical([argument])] += 1
        for source, mentions in read(passage).mentions.items():
            for mention in mentions:
                origins[mention.value].update((source, cue) for cue in ("", *mention.cues))
    counts.seen.update(source + cue for found in origins.values() for source, cue in found)
    counts.hits.update(hit[:4] for hit in hits)


def _in_enum(episode: Episode, tool: str, parameter: str, argument: Any) -> bool:
    definition = episode.conversation.tools.get(tool)
    schema = (definition.parameters.get("properties") or {}).get(parameter) if definition else None
    return isinstance(schema, dict) and argument in (schema.get("enum") or ())


def build_lexicon(counts: Counts) -> Lexicon:
    used: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for (tool, signature), times in counts.signatures.items():
        used[tool][signature] = times
    signatures = {tool: [list(signature) for signature, _ in used[tool].most_common(3)] for tool in sorted(used)}
    hits, arguments, unprompted = _by_slot(counts.hits), _by_slot(counts.arguments), _by_slot(counts.unprompted)
    common = sorted(key for key, tasks in counts.tasks.items() if tasks >= MIN_TASKS)
    slots: dict[str, dict[str, Slot]] = {tool: {} for tool in signatures}
    for name in sorted({(tool, name) for tool, sets in signatures.items() for each in sets for name in each}):
        tool, parameter = name
        traits = {trait: _shares(arguments[name], trait) for trait in ("kind", "shape", "prefix")}
        calls = sum(times for signature, times in used[tool].items() if parameter in signature)
        sources = {
            source: min(0.99, (times + 0.1) / (counts.seen[source] + 1))
            for (source, cue), times in sorted(hits[name].items())
            if not cue and times >= 0.01 * calls
        }
        slots[tool][parameter] = Slot(
            kind=max(traits["kind"], key=traits["kind"].__getitem__),
            sources=sources,
            cues=dict(_cue_weights(sources, hits[name], counts.seen, common)),
            shapes=traits["shape"],
            constants={
                value: min(0.99, tasks / calls)
                for (value,), tasks in unprompted[name].most_common(12)
                if tasks >= MIN_CONSTANT_TASKS and tasks >= 0.02 * calls
            },
            prefix=next((prefix for prefix, share in traits["prefix"].items() if share > 0.8), ""),
        )
    return Lexicon(slots=slots, signatures=signatures)


def _by_slot(counter: Counter[Any]) -> defaultdict[tuple[str, str], Counter[Any]]:
    grouped: defaultdict[tuple[str, str], Counter[Any]] = defaultdict(Counter)
    for key, times in counter.items():
        grouped[key[:2]][key[2:]] = times
    return grouped


def _shares(traits: Counter[tuple[str, str]], trait: str) -> dict[str, float]:
    found = {value: times for (name, value), times in sorted(traits.items()) if name == trait}
    total = sum(found.values())
    return {value: times / total for value, times in found.items()}


def _cue_weights(
    sources: dict[str, float], hits: Counter[tuple[str, str]], seen: Counter[str], common: Iterable[str]
) -> Iterator[tuple[str, float]]:
    for key in common:
        found = re.fullmatch(r"(.*?\|.+?)([<>].*)", key, re.DOTALL) if "|" in key else None
        if found and (rate := sources.get(found[1])):
            smoothed = min(0.99, (hits[found[1], found[2]] + 2 * rate) / (seen[key] + 2))
            # Cues overlap, so each counts for half.
            yield key, round(math.log(smoothed / (1 - smoothed) * (1 - rate) / rate) / 2, 3)
