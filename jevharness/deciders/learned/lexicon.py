"""Which values become which arguments."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from jevharness.conversation import Toolset
from jevharness.deciders.learned.phrases import PhraseRanker
from jevharness.deciders.learned.reading import USER, Mention, Reading
from jevharness.deciders.learned.spellings import LIST_MARK, PATH_MARK, respell
from jevharness.deciders.learned.terms import term

CONSTANT = "constant"
PHRASE = f"{USER}|phrase"
ALIAS = f"{USER}|alias"

SlotName = tuple[str, str]
"""A tool and a parameter."""


class Template(NamedTuple):
    """Fixed text round a value, stored as constants are."""

    before: str
    after: str
    share: float


class Slot(BaseModel):
    """One parameter of one tool."""

    kind: str
    """The Python type of the argument, or of its items."""
    sources: dict[str, float]
    """The share of each source's values that became this argument."""
    spellings: dict[str, str]
    """For the sources whose values the agent respells."""
    cues: dict[str, float]
    """How much each cue beside a value raises those odds, as a logarithm."""
    shapes: dict[str, float]
    constants: dict[str, float]
    """As JSON in a list, or as the key of an anchor."""
    templates: dict[str, list[Template]] = {}
    """For the sources whose values the agent puts inside fixed text."""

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

    slot: SlotName
    value: str
    source: str
    score: float
    rate: float
    mention: Mention
    position: int
    siblings: tuple[str, ...]
    """The distinct values from the same source in the same message, in order."""


def enum_of(tools: Toolset, slot: SlotName) -> list[Any]:
    """Also where the parameter is nested, or optional."""
    tool = tools.get(slot[0])
    schema: Any = tool.parameters if tool else None
    for name in slot[1].split(PATH_MARK):
        properties = schema.get("properties") if isinstance(schema, dict) else None
        schema = properties.get(name) if isinstance(properties, dict) else None
    options = [schema, *(schema.get("anyOf") or ())] if isinstance(schema, dict) else []
    return [member for option in options if isinstance(option, dict) for member in option.get("enum") or ()]


def phrases(reading: Reading) -> list[Mention]:
    """The names in a user's message."""
    spoken = (mentions for source, mentions in reading.mentions.items() if source.startswith(USER + "|"))
    return [mention for mentions in spoken for mention in mentions if mention.value[0].isupper()]


class Lexicon(BaseModel):
    slots: dict[str, dict[str, Slot]] = {}
    signatures: dict[str, list[list[str]]] = {}
    """For each tool, the sets of parameters that the agent passes."""
    aliases: dict[int, str] = {}
    """By term, names for which the agent passes a constant, such as a city and its code."""
    finds: dict[str, frozenset[int]] = {}
    """For each tool, the terms of the words that users say and its results then hold."""
    ranker: PhraseRanker = PhraseRanker()
    optional: frozenset[int] = frozenset()
    """The terms of the sentences that some prompts have and others lack."""

    @cached_property
    def _takers(self) -> dict[str, list[tuple[SlotName, Slot]]]:
        takers = defaultdict(list)
        for tool, slots in self.slots.items():
            for parameter, slot in slots.items():
                for source in slot.sources:
                    takers[source].append(((tool, parameter), slot))
        return dict(takers)

    def offers(self, reading: Reading) -> list[Offer]:
        found = dict(reading.mentions)
        if ALIAS in self._takers:
            named = ((mention, self.aliases.get(term(mention.value))) for mention in phrases(reading))
            found[ALIAS] = [mention._replace(value=value) for mention, value in named if value]
        offers = []
        for source in sorted(found.keys() & self._takers.keys()):
            for name, slot in self._takers[source]:
                rate = slot.sources[source]
                spelling = slot.spellings.get(source)
                values = [respell(mention.value, spelling) if spelling else mention.value for mention in found[source]]
                siblings = tuple(dict.fromkeys(values))
                positions = {value: position for position, value in enumerate(siblings)}
                for value, mention in zip(values, found[source], strict=True):
                    score = _shift(rate, sum(slot.cues.get(source + cue, 0.0) for cue in mention.cues))
                    if score > 0.01:
                        offers.append(Offer(name, value, source, score, rate, mention, positions[value], siblings))
        return offers + (self._phrase_offers(reading.text) if reading.is_users else [])

    def _phrase_offers(self, text: str) -> list[Offer]:
        offers = []
        for name, ranked in self.ranker.rank(text).items():
            tool, _, parameter = name.partition(" ")
            values = tuple(respell(phrase.text, self.ranker.spellings[name]) for phrase, _ in ranked)
            for position, (phrase, chance) in enumerate(ranked):
                mention = Mention(phrase.text, phrase.start, (PHRASE,))
                offers.append(
                    Offer((tool, parameter), values[position], PHRASE, chance, chance, mention, position, values)
                )
        return offers


def _shift(rate: float, log_odds: float) -> float:
    odds = rate / (1 - rate) * math.exp(log_odds)
    return odds / (1 + odds)
