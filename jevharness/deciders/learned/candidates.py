"""Whole calls that a scene allows, each described by a row of numbers. Training and serving share this."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, pairwise, product
from typing import Any, NamedTuple

import orjson

from jevharness.conversation import CallKey, Json, canonical
from jevharness.deciders.learned.lexicon import CONSTANT, Lexicon, Offer, Slot
from jevharness.deciders.learned.reading import USER, name_words, pattern
from jevharness.deciders.learned.scene import Scene

VALUES_ALONE = 12
"""Values tried for a tool's only parameter."""
VALUES_COMBINED = 3
CALLS_COMBINED = 6
MAX_PARAMETERS = 6


class Traits(NamedTuple):
    """What speaks for or against one value as one argument."""

    score: float = 1.0
    rate: float = 1.0
    shape_share: float = 1.0
    from_user: float = 0
    from_result: float = 0
    said_by_user: float = 0
    said_by_agent: float = 0
    age: float = -1
    turns_since: float = -1
    first_turns_since: float = -1
    since_write: float = 0
    used_here: float = 0
    used_elsewhere: float = 0
    position: float = 0
    fellows: float = 0
    fellows_used: float = 0
    fellows_skipped: float = 0
    fellows_said: float = 0
    name_said: float = -1
    name_just_said: float = -1
    name_spoken: float = -1
    values_used: float = 0
    origin_said: float = 0
    origin_relevance: float = 0
    origin_calls: float = 0


class Value(NamedTuple):
    argument: Any
    source: str
    traits: Traits
    places: frozenset[tuple[int, int]]


class Candidate(NamedTuple):
    key: CallKey
    arguments: Json
    sources: dict[str, str]
    routine: bool
    row: list[float]

    @property
    def head(self) -> str:
        """The tool with its constants: which of those the agent picks is read from the words, as the tool is."""
        constants = {name: self.arguments[name] for name, source in self.sources.items() if source == CONSTANT}
        return self.key[0] + (canonical(constants) if constants else "")


def directions(width: int) -> list[int]:
    """For each column of a row, whether more of it can only help (1) or only harm (-1). Small logs need this much."""
    helps = {"score", "rate", "shape_share", "from_user", "said_by_user", "name_said", "name_just_said", "name_spoken"}
    helps |= {"origin_said", "origin_relevance"}
    harms = {"used_here", "fellows_skipped", "turns_since"}
    signs = [1, 1, 1, 0, 1, 1, 1, 0, *((name in helps) - (name in harms) for name in Traits._fields)]
    return [0] * (width - len(signs)) + signs


def find_candidates(scene: Scene, lexicon: Lexicon, tools: Sequence[str]) -> list[Candidate]:
    found = []
    for tool, signatures in lexicon.signatures.items():
        calls: list[tuple[float, CallKey, dict[str, Value]]] = []
        for parameters in signatures:
            calls += _calls(scene, tool, {name: lexicon.slots[tool][name] for name in parameters})
        if not calls:
            continue
        state = _state_row(scene, tool, tools)
        weakest = [min((value.traits for value in values.values()), default=Traits()) for _, _, values in calls]
        best_score = max(score for score, _, _ in calls)
        best_name = max(traits.name_said for traits in weakest)
        rivals = [len(calls), sum(traits.said_by_user for traits in weakest), best_name]
        for (score, key, values), traits in zip(calls, weakest, strict=True):
            standing = [score, score / best_score, traits.name_said - best_name, len(values), *_cohesion(values)]
            arguments = {name: value.argument for name, value in values.items()}
            sources = {name: value.source for name, value in values.items()}
            routine = all(value.traits.from_user or value.traits.fellows <= 1 for value in values.values())
            found.append(Candidate(key, arguments, sources, routine, [*state, *rivals, *standing, *traits]))
    # What else the agent could do now: one lookup often stands in for another.
    offered = Counter(candidate.key[0] for candidate in found)
    routines = Counter(candidate.key[0] for candidate in found if candidate.routine and candidate.arguments)
    for (tool, _), *_, row in found:
        row[:0] = [len(offered), len(routines) - (tool in routines)]
    return found


def _calls(scene: Scene, tool: str, slots: dict[str, Slot]) -> list[tuple[float, CallKey, dict[str, Value]]]:
    if len(slots) > MAX_PARAMETERS or not all(
        slot.constants or (tool, name) in scene.offers for name, slot in slots.items()
    ):
        return []
    alone = len(slots) == 1
    options = [
        list(islice(_values(scene, (tool, name), slot, alone), VALUES_ALONE if alone else VALUES_COMBINED))
        for name, slot in slots.items()
    ]
    scored = [
        (math.prod(value.traits.score for value in values), values)
        for values in product(*options)
        if all(a.argument != b.argument or a.source == CONSTANT for a, b in combinations(values, 2))
    ]
    calls = []
    for score, values in heapq.nlargest(VALUES_ALONE if alone else CALLS_COMBINED, scored, key=lambda pair: pair[0]):
        named = dict(zip(slots, values, strict=True))
        key = tool, canonical(orjson.dumps({name: value.argument for name, value in named.items()}).decode())
        if key not in scene.done:
            calls.append((score, key, named))
    return calls


def _values(scene: Scene, name: tuple[str, str], slot: Slot, alone: bool) -> Iterator[Value]:
    """A slot's values, most promising first."""
    offered = scene.offers.get(name, {})
    used = {value for value in offered if any(use[1:] == name for use in scene.passed.get(value, ()))}
    ranked: list[tuple[float, str, bool]] = [(share, value, True) for value, share in slot.constants.items()]
    for value, offers in offered.items():
        if not (alone and value in used):
            score = max(offer.score for _, offer in offers)
            named = _overlap(offers[-1][1].mention.beside, scene.user_words)
            ranked.append((score * (1.5 + named) + 1e-4 * offers[-1][0], value, False))
    seen = []
    for score, value, constant in sorted(ranked, key=lambda entry: -entry[0]):
        try:
            argument = orjson.loads(value)[0] if constant else slot.argument(value)
        except ValueError:
            continue
        if argument in seen:
            continue
        seen.append(argument)
        if constant:
            yield Value(argument, CONSTANT, Traits(score, score), frozenset())
        else:
            offers = offered[value]
            places = frozenset((index, offer.mention.place) for index, offer in offers)
            best = max(offers, key=lambda pair: (pair[1].score, pair[0]))
            yield Value(argument, best[1].source, _traits(scene, slot, offers, best, used), places)


def _traits(
    scene: Scene, slot: Slot, offers: list[tuple[int, Offer]], best: tuple[int, Offer], used: set[str]
) -> Traits:
    index, offer = best
    value, latest, turns = offer.value, offers[-1][0], scene.user_turns
    results = [pair for pair in offers if pair[0] in scene.answers]
    origin, listed = max(results, key=lambda pair: (scene.relevance(pair[0]), pair[0])) if results else best
    fellows, beside = listed.fellows[:50], listed.mention.beside
    origin_call = scene.answers.get(origin)
    origin_values = [value for _, _, value in _arguments(scene, origin)]
    return Traits(
        score=offer.score,
        rate=offer.rate,
        shape_share=slot.shapes.get(pattern(value), 0.0),
        from_user=any(each.source.startswith(USER + "|") for _, each in offers),
        from_result=len(results),
        said_by_user=_said(scene, value),
        said_by_agent=value in scene.speech,
        age=len(scene.messages) - 1 - latest,
        turns_since=len(turns) - bisect_right(turns, latest),
        first_turns_since=len(turns) - bisect_right(turns, offers[0][0]),
        since_write=index > scene.last_write,
        used_here=value in used,
        used_elsewhere=len(scene.passed.get(value, ())),
        position=listed.position,
        fellows=len(fellows),
        fellows_used=len(used.intersection(fellows)),
        fellows_skipped=sum(fellow not in used for fellow in fellows[: listed.position]),
        fellows_said=sum(_said(scene, fellow) for fellow in fellows[:12]) if results else 0,
        name_said=_overlap(beside, scene.user_words),
        name_just_said=_overlap(beside, scene.last_user_words),
        name_spoken=_overlap(beside, scene.speech_words),
        values_used=len(used),
        origin_said=sum(_said(scene, each) for each in origin_values) if origin_call else -1,
        origin_relevance=scene.relevance(origin) if origin_call else -1,
        origin_calls=scene.counts[origin_call.name] if origin_call else -1,
    )


def _arguments(scene: Scene, result: int) -> list[tuple[str, str, str]]:
    call = scene.answers.get(result)
    return (
        []
        if call is None
        else [(call.name, name, value) for name, value in call.parsed.items() if isinstance(value, str)]
    )


def _said(scene: Scene, value: str) -> bool:
    return value.lstrip("#@").lower() in scene.user_text


def _overlap(names: Sequence[str], said: frozenset[str]) -> float:
    """The largest share of one name's words that were said."""
    shares = (len(each & said) / len(each) for each in map(name_words, names) if each)
    return max(shares, default=-1.0)


def _cohesion(values: dict[str, Value]) -> list[float]:
    """Arguments of one call tend to stand together: in one message, in one record, or side by side."""
    message = record = adjacent = 0
    for first, second in pairwise(values.values()):
        gaps = {b[1] - a[1] for a in first.places for b in second.places if a[0] == b[0]}
        message += bool(gaps)
        record += 0 in gaps
        adjacent += 1 in gaps
    return [message, record, adjacent, min((value.traits.age for value in values.values()), default=-1)]


def _state_row(scene: Scene, tool: str, tools: Sequence[str]) -> list[float]:
    own = [index for index, call in scene.answers.items() if call.name == tool][-8:]
    relevance = [scene.relevance(index) for index in own]
    return [
        *(tool == name for name in tools),
        *(scene.last_event == name for name in tools),
        scene.last_event == USER,
        scene.last_event == tool,
        scene.failed,
        len(scene.user_turns),
        len(scene.messages) - 1 - scene.last_user,
        scene.counts.total(),
        len(scene.counts),
        scene.counts[tool],
        scene.writes,
        scene.last_write > scene.last_user,
        sum(index > scene.last_user for index in own),
        scene.messages[own[-1]].failed if own else -1,
        relevance[-1] - min(relevance) if own else -1,
        max(relevance, default=-1),
        "?" in scene.speech,
    ]
