"""Whole calls that a conversation allows, each described by a row of numbers. Training and serving share this."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import orjson

from jevharness.conversation import CallKey, Json, canonical
from jevharness.deciders.learned.conversation_features import ConversationFeatures
from jevharness.deciders.learned.descriptions import descriptions_of
from jevharness.deciders.learned.features import CallFeatures, ToolFeatures, ValueFeatures
from jevharness.deciders.learned.lexicon import CONSTANT, Lexicon
from jevharness.deciders.learned.reading import USER
from jevharness.deciders.learned.spellings import PATH_MARK, nested
from jevharness.deciders.learned.values import Choices, Value

VALUES_ALONE = 12
"""Values tried for a tool's only parameter."""
VALUES_COMBINED = 3
CALLS_COMBINED = 6
BEAM = 12
CALLS_ALIGNED = 6
MAX_PARAMETERS = 10


class CandidateCall(NamedTuple):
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
    def fillers(self) -> dict[str, str]:
        return {name: value.filler for name, value in self.values.items() if value.filler}

    @property
    def sources(self) -> dict[str, str]:
        return {
            name.replace(PATH_MARK, "."): value.source.replace(PATH_MARK, ".") for name, value in self.values.items()
        }


def find_candidates(context: ConversationFeatures, lexicon: Lexicon, among: Iterable[str]) -> list[CandidateCall]:
    found: list[CandidateCall] = []
    for tool in among:
        if calls := _calls(context, lexicon, tool):
            found += _described(calls, _tool_features(context, lexicon, tool))
    return found


def _described(calls: dict[CallKey, dict[str, Value]], of_tool: ToolFeatures) -> Iterator[CandidateCall]:
    features = [[value.features for value in values.values()] for values in calls.values()]
    weakest = [min(own, default=ValueFeatures()) for own in features]
    scores = [_score(values.values()) for values in calls.values()]
    said = [sum(value.value_said for value in own) / max(1, len(own)) for own in features]
    just_said = [sum(value.value_just_said for value in own) / max(1, len(own)) for own in features]
    best_name_said = max(value.name_said for value in weakest)
    rivals_said = sum(value.said_by_user for value in weakest)
    for number, (key, values) in enumerate(calls.items()):
        own = features[number]
        age, turns_since = min(((value.age, value.turns_since) for value in own), default=(-1, -1))
        of_call = CallFeatures(
            rivals=len(calls),
            rivals_said=rivals_said,
            best_name_said=best_name_said,
            joint_score=scores[number],
            relative_score=scores[number] / max(scores),
            name_said_gap=weakest[number].name_said - best_name_said,
            parameters=len(values),
            **_cohesion(values),
            newest_age=age,
            newest_turns_since=turns_since,
            copied_score=min((value.score for value in own if not value.is_constant), default=-1),
            words_said=said[number],
            words_said_gap=said[number] - max(said),
            words_just_said_gap=just_said[number] - max(just_said),
        )
        constants = {name: value.label for name, value in values.items() if value.source == CONSTANT or value.filler}
        head = key[0] + canonical(constants) if constants else key[0]
        routine = all(value.from_user or value.siblings <= 1 for value in own)
        yield CandidateCall(key, values, head, routine, [*of_tool, *of_call, *weakest[number]])


def _score(values: Iterable[Value]) -> float:
    return math.prod([value.features.score for value in values])


def _calls(context: ConversationFeatures, lexicon: Lexicon, tool: str) -> dict[CallKey, dict[str, Value]]:
    calls: dict[CallKey, dict[str, Value]] = {}
    slots = lexicon.slots[tool]
    choices = dict[str, Choices]()
    for parameters in lexicon.signatures[tool]:
        if len(parameters) > MAX_PARAMETERS or not all(
            slots[name].constants or (tool, name) in context.offers for name in parameters
        ):
            continue
        choices |= {name: Choices(context, (tool, name), slots[name]) for name in parameters if name not in choices}
        for values in _combinations([choices[name] for name in parameters]):
            named = dict(zip(parameters, values, strict=True))
            key = (
                tool,
                canonical(orjson.dumps(nested({name: value.argument for name, value in named.items()})).decode()),
            )
            if key not in context.done:
                calls.setdefault(key, named)
    return calls


def _combinations(choices: list[Choices]) -> Sequence[Sequence[Value]]:
    if len(choices) == 1:
        return [[value] for value in choices[0].best(VALUES_ALONE, unused=True)]
    mixed: list[tuple[Value, ...]] = [()]
    for parameter in choices:
        best = parameter.best(VALUES_COMBINED, unused=False)
        longer = [(*values, value) for values in mixed for value in best]
        mixed = heapq.nlargest(BEAM, filter(_distinct, longer), key=_score)
    aligned = islice(filter(_distinct, _aligned(choices)), CALLS_ALIGNED) if choices else ()
    return [*mixed[:CALLS_COMBINED], *aligned]


def _distinct(values: Sequence[Value]) -> bool:
    return all(a.argument != b.argument or CONSTANT in (a.source, b.source) for a, b in combinations(values, 2))


def _aligned(choices: list[Choices]) -> Iterator[Sequence[Value]]:
    """Records and earlier calls that hold a value for every parameter, the likeliest first."""
    records: list[dict[tuple[int, int], tuple[float, str]]] = []
    for parameter in choices:
        records.append({})
        for value, offers in parameter.offered.items():
            for index, offer in offers:
                if not offer.mention.cues:
                    place = index, offer.mention.place
                    records[-1][place] = max(records[-1].get(place, (0, "")), (offer.score, value))
    whole = set(records[0]).intersection(*records[1:])
    for place in sorted(whole, key=lambda at: (-math.prod(record[at][0] for record in records), -at[0], at[1])):
        values = [parameter.describe(found[place][1]) for parameter, found in zip(choices, records, strict=True)]
        if all(values):
            yield [value for value in values if value]


def _cohesion(values: dict[str, Value]) -> dict[str, float]:
    """Arguments of one call tend to stand together: in one message, record or sentence, or side by side."""
    counts = dict.fromkeys(("same_message", "same_record", "adjacent", "same_sentence"), 0.0)
    for first, second in pairwise(values.values()):
        gaps = {b[1] - a[1] for a in first.places for b in second.places if a[0] == b[0]}
        counts["same_message"] += bool(gaps)
        counts["same_record"] += 0 in gaps
        counts["adjacent"] += 1 in gaps
        counts["same_sentence"] += not first.sentences.isdisjoint(second.sentences)
    return counts


def _tool_features(context: ConversationFeatures, lexicon: Lexicon, tool: str) -> ToolFeatures:
    own = context.results_of.get(tool, [])
    results = [context.result(index) for index in own[-8:]]
    relevance = [result.relevance for result in results]
    echoes = [result.echoes for result in results]
    sought = context.said.terms & lexicon.finds.get(tool, frozenset())
    not_found = sought.difference(*(context.notes[index].name_terms for index in own))
    found_nowhere = not_found.difference(*(note.name_terms for note in context.notes.values())) if not_found else ()
    descriptions = descriptions_of(context.tools, list(lexicon.signatures))
    fits = descriptions.fits(context.request)
    return ToolFeatures(
        after_user=context.last_event == USER,
        after_itself=context.last_event == tool,
        after_failure=context.failed,
        user_turns=len(context.user_turns),
        messages_since_user=len(context.messages) - 1 - context.last_user,
        calls=context.counts.total(),
        tools_called=len(context.counts),
        own_calls=context.counts[tool],
        writes=context.writes,
        wrote_this_turn=context.last_write > context.last_user,
        own_calls_this_turn=sum(index > context.last_user for index in own),
        own_last_failed=context.messages[own[-1]].failed if own else -1,
        last_relevance=relevance[-1] - min(relevance) if own else -1,
        best_relevance=max(relevance, default=-1),
        last_echoes=echoes[-1] - min(echoes) if own else -1,
        best_echoes=max(echoes, default=-1),
        names_sought=len(sought),
        names_not_found=len(not_found),
        names_found_nowhere=len(found_nowhere),
        agent_asked="?" in context.speech,
        description_fit=fits.get(tool, 0),
        description_fit_gap=fits.get(tool, 0) - max(fits.values(), default=0),
        description_fit_earlier=descriptions.fits(context.said.text).get(tool, 0),
        request_words=len(context.said.last_words),
    )
