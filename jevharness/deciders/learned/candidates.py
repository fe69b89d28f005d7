"""Whole calls that a scene allows, each described by a row of numbers. Training and serving share this."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, pairwise, product
from typing import NamedTuple

import orjson

from jevharness.conversation import CallKey, Json, canonical
from jevharness.deciders.learned.lexicon import CONSTANT, Lexicon
from jevharness.deciders.learned.reading import USER
from jevharness.deciders.learned.scene import Scene
from jevharness.deciders.learned.spellings import PATH_MARK, nested
from jevharness.deciders.learned.values import Choices, Traits, Value

VALUES_ALONE = 12
"""Values tried for a tool's only parameter."""
VALUES_COMBINED = 3
CALLS_COMBINED = 6
CALLS_ALIGNED = 6
MAX_PARAMETERS = 6


class Candidate(NamedTuple):
    key: CallKey
    values: dict[str, Value]
    head: str
    """The tool with its constants: which of those the agent picks is read from the words, as the tool is."""
    routine: bool
    row: list[float]

    @property
    def arguments(self) -> Json:
        return nested({name: value.argument for name, value in self.values.items()})

    @property
    def sources(self) -> dict[str, str]:
        return {
            name.replace(PATH_MARK, "."): value.source.replace(PATH_MARK, ".") for name, value in self.values.items()
        }


def find_candidates(scene: Scene, lexicon: Lexicon, tools: Sequence[str], among: Iterable[str]) -> list[Candidate]:
    """Calls of the tools in `among`. A row has columns for all of `tools`."""
    found = []
    for tool in among:
        if not (calls := _calls(scene, lexicon, tool)):
            continue
        state = _state_row(scene, lexicon, tool, tools)
        weakest = [min([value.traits for value in values.values()], default=Traits()) for values in calls.values()]
        scores = [_score(values.values()) for values in calls.values()]
        best_score, best_name = max(scores), max(traits.name_said for traits in weakest)
        rivals = [len(calls), sum(traits.said_by_user for traits in weakest), best_name]
        for (key, values), score, traits in zip(calls.items(), scores, weakest, strict=True):
            standing = [score, score / best_score, traits.name_said - best_name, len(values), *_cohesion(values)]
            constants = {name: value.label for name, value in values.items() if value.source == CONSTANT}
            head = tool + canonical(constants) if constants else tool
            routine = all(value.traits.from_user or value.traits.fellows <= 1 for value in values.values())
            found.append(Candidate(key, values, head, routine, [*state, *rivals, *standing, *traits]))
    return found


def _score(values: Iterable[Value]) -> float:
    return math.prod([value.traits.score for value in values])


def _calls(scene: Scene, lexicon: Lexicon, tool: str) -> dict[CallKey, dict[str, Value]]:
    calls: dict[CallKey, dict[str, Value]] = {}
    slots, choices = lexicon.slots[tool], dict[str, Choices]()
    for parameters in lexicon.signatures[tool]:
        if len(parameters) > MAX_PARAMETERS or not all(
            slots[name].constants or (tool, name) in scene.offers for name in parameters
        ):
            continue
        choices |= {name: Choices(scene, (tool, name), slots[name]) for name in parameters if name not in choices}
        for values in _combinations([choices[name] for name in parameters]):
            named = dict(zip(parameters, values, strict=True))
            key = tool, canonical(orjson.dumps(nested({name: each.argument for name, each in named.items()})).decode())
            if key not in scene.done:
                calls.setdefault(key, named)
    return calls


def _combinations(choices: list[Choices]) -> Sequence[Sequence[Value]]:
    if len(choices) == 1:
        return [[value] for value in choices[0].best(VALUES_ALONE, unused=True)]
    mixed = filter(_distinct, product(*(each.best(VALUES_COMBINED, unused=False) for each in choices)))
    aligned = islice(filter(_distinct, _aligned(choices)), CALLS_ALIGNED) if choices else ()
    return [*heapq.nlargest(CALLS_COMBINED, mixed, key=_score), *aligned]


def _distinct(values: Sequence[Value]) -> bool:
    return all(a.argument != b.argument or a.source == CONSTANT for a, b in combinations(values, 2))


def _aligned(choices: list[Choices]) -> Iterator[Sequence[Value]]:
    """Records and earlier calls that hold a value for every parameter, the likeliest first."""
    records: list[dict[tuple[int, int], tuple[float, str]]] = []
    for each in choices:
        records.append({})
        for value, offers in each.offered.items():
            for index, offer in offers:
                if not offer.mention.cues:
                    place = index, offer.mention.place
                    records[-1][place] = max(records[-1].get(place, (0, "")), (offer.score, value))
    whole = set(records[0]).intersection(*records[1:])
    for place in sorted(whole, key=lambda at: (-math.prod(each[at][0] for each in records), -at[0], at[1])):
        values = [each.describe(found[place][1]) for each, found in zip(choices, records, strict=True)]
        if all(values):
            yield [value for value in values if value]


def _cohesion(values: dict[str, Value]) -> list[float]:
    """Arguments of one call tend to stand together: in one message, record or sentence, or side by side."""
    message = record = adjacent = sentence = 0
    for first, second in pairwise(values.values()):
        gaps = {b[1] - a[1] for a in first.places for b in second.places if a[0] == b[0]}
        message += bool(gaps)
        record += 0 in gaps
        adjacent += 1 in gaps
        sentence += not first.sentences.isdisjoint(second.sentences)
    age, turns = min([(value.traits.age, value.traits.turns_since) for value in values.values()], default=(-1, -1))
    return [message, record, adjacent, sentence, age, turns]


def _state_row(scene: Scene, lexicon: Lexicon, tool: str, tools: Sequence[str]) -> list[float]:
    own = scene.results_of.get(tool, [])
    results = [scene.result(index) for index in own[-8:]]
    relevance, echoes = [each.relevance for each in results], [each.echoes for each in results]
    sought = scene.said.terms & lexicon.finds.get(tool, frozenset())
    missing = sought.difference(*(scene.notes[index].name_terms for index in own))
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
        echoes[-1] - min(echoes) if own else -1,
        max(echoes, default=-1),
        len(sought),
        len(missing),
        len(missing.difference(*(note.name_terms for note in scene.notes.values()))) if missing else 0,
        "?" in scene.speech,
    ]
