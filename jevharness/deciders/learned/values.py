"""The values that a conversation offers for one parameter, and what speaks for each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection
from itertools import chain
from typing import Any, NamedTuple

import orjson

from jevharness.conversation import canonical
from jevharness.deciders.learned import anchors
from jevharness.deciders.learned.conversation_features import ConversationFeatures, Offers
from jevharness.deciders.learned.features import ValueFeatures
from jevharness.deciders.learned.lexicon import CONSTANT, Slot, SlotName, Template, enum_of
from jevharness.deciders.learned.reading import USER, pattern
from jevharness.deciders.learned.said import overlap
from jevharness.deciders.learned.terms import stems

MIN_SHARE = 0.01
"""Of an enum's member that the logs did not have."""


class Value(NamedTuple):
    argument: Any
    source: str
    features: ValueFeatures
    places: Collection[tuple[int, int]] = ()
    """Each message that holds it, with its place there."""
    terms: frozenset[int] = frozenset()
    """Of what the user said about it."""
    sentences: frozenset[int] = frozenset()
    """Where the user spoke of it, or of the record that it came from."""
    origin: int | None = None
    """That record's message."""
    label: Any = None
    """The fixed part that the agent picked, if any: a constant, an anchor's key or a template."""
    filler: str | None = None
    """What was put inside a template."""


def _stored_value(stored: str, prompt: str) -> Any:
    return anchors.resolve(stored, prompt) if stored.startswith(anchors.MARK) else orjson.loads(stored)[0]


def _resolved(templates: list[Template], prompt: str) -> list[tuple[Template, str, str]]:
    resolved = []
    for template in templates:
        before = _stored_value(template.before, prompt)
        after = _stored_value(template.after, prompt)
        if before is not None and after is not None:
            resolved.append((template, before, after))
    return resolved


def _share_said(value: str, text: str) -> float:
    own = stems(value)
    return len(own & stems(text)) / len(own) if own else -1


def _members_said(context: ConversationFeatures, name: SlotName, slot: Slot) -> dict[str, float]:
    """An enum's members that the user's words bring forward, whether or not the logs had them."""
    ranks = {}
    for member in enum_of(context.tools, name):
        if isinstance(member, str) and (share := _share_said(member, context.said.text)) > 0:
            stored = canonical([member])
            ranks[CONSTANT + stored] = slot.constants.get(stored, 0) + share
    return ranks


class Choices:
    """A parameter's values. Describing one takes time, so that waits until it is part of a call."""

    def __init__(self, context: ConversationFeatures, name: SlotName, slot: Slot) -> None:
        self._context = context
        self._slot = slot
        self.offered = context.offers.get(name, {})
        self._templates = {source: _resolved(own, context.prompt) for source, own in slot.templates.items()}
        self.used = context.used.get(name, set())
        for _, before, after in chain.from_iterable(self._templates.values()):
            self.used = self.used | {value.removeprefix(before).removesuffix(after) for value in self.used}
        self._used_said = sum(map(context.said.holds, self.used))
        self._described: dict[str, Value | None] = {}
        self._ranks = {CONSTANT + value: share for value, share in slot.constants.items()}
        """A constant's key starts with CONSTANT, and an offered value's with a space."""
        self._ranks |= _members_said(context, name, slot)
        for value, offers in self.offered.items():
            latest, offer = offers[-1]
            score = offer.score if len(offers) == 1 else max(offer.score for _, offer in offers)
            named = overlap(offer.mention.beside, context.said.words)
            if named < 0 and len(self.offered) > 1 and value[:1].isalpha():
                named += _share_said(value, context.said.text)
            self._ranks[" " + value] = score * (1.5 + named) + 1e-4 * latest

    def best(self, count: int, unused: bool) -> list[Value]:
        found: list[Value] = []
        for key in sorted(self._ranks, key=self._ranks.__getitem__, reverse=True):
            if unused and key[1:] in self.used and not self._templates:
                continue
            for value in self._filled(self._describe(key)):
                if all(value.argument != other.argument for other in found):
                    found.append(value)
            if len(found) >= count * max(map(len, self._templates.values()), default=1):
                break
        return found

    def _filled(self, value: Value | None) -> list[Value]:
        if value is None or value.source not in self._templates:
            return [value] if value else []
        return [
            value._replace(
                argument=f"{before}{value.argument}{after}",
                features=value.features._replace(score=value.features.score * template.share),
                label=template[:2],
                filler=str(value.argument),
            )
            for template, before, after in self._templates[value.source]
        ]

    def describe(self, value: str) -> Value | None:
        """One of `offered`. None if it is not of the parameter's type."""
        return next(iter(self._filled(self._describe(" " + value))), None)

    def _describe(self, key: str) -> Value | None:
        if key not in self._described:
            try:
                self._described[key] = self._offered(key[1:]) if key[0] == " " else self._constant(key)
            except ValueError:
                self._described[key] = None
        return self._described[key]

    def _constant(self, key: str) -> Value | None:
        stored = key.removeprefix(CONSTANT)
        argument = _stored_value(stored, self._context.prompt)
        is_anchored = stored.startswith(anchors.MARK)
        if is_anchored and argument is None:
            return None
        context = self._context
        text = str(argument)
        share = self._slot.constants.get(stored, MIN_SHARE)
        features = ValueFeatures(
            score=share,
            rate=share,
            used_here=text in self.used,
            values_used=len(self.used),
            value_said=_share_said(text, context.said.text),
            value_just_said=_share_said(text, context.request),
            is_constant=1,
        )
        return Value(argument, CONSTANT, features, label=stored if is_anchored else argument)

    def _offered(self, value: str) -> Value:
        context = self._context
        offers = self.offered[value]
        used = self.used
        said = context.said
        turns = context.user_turns
        index, offer = offers[0] if len(offers) == 1 else max(offers, key=lambda pair: (pair[1].score, pair[0]))
        argument = self._slot.argument(value)
        results: Offers = [pair for pair in offers if pair[0] in context.answers]
        if len(results) > 1:
            results.sort(key=lambda pair: context.result(pair[0]).relevance)
        origin, listed = results[-1] if results else (None, offer)
        result = None if origin is None else context.result(origin)
        siblings = listed.siblings[:50]
        beside = listed.mention.beside
        latest = offers[-1][0]
        from_user = len(results) < len(offers) and any(offer.source.startswith(USER + "|") for _, offer in offers)
        about = said.about((value,), beside)
        features = ValueFeatures(
            score=offer.score,
            rate=offer.rate,
            shape_share=self._slot.shapes.get(pattern(value), 0.0),
            from_user=from_user,
            from_result=len(results),
            said_by_user=from_user or said.holds(value),
            said_by_agent=value in context.speech,
            age=len(context.messages) - 1 - latest,
            turns_since=len(turns) - bisect_right(turns, latest),
            first_turns_since=len(turns) - bisect_right(turns, offers[0][0]),
            since_write=index > context.last_write,
            used_here=value in used,
            used_elsewhere=context.passed.get(value, 0),
            position=listed.position,
            siblings=len(siblings),
            siblings_used=len(used.intersection(siblings)),
            siblings_skipped=len(set(siblings[: listed.position]) - used),
            siblings_said=said.count(siblings[:12]) if results else 0,
            name_said=overlap(beside, said.words),
            name_just_said=overlap(beside, said.last_words),
            name_spoken=overlap(beside, context.speech_words),
            sentences=len(about.sentences),
            values_used=len(used),
            values_used_said=self._used_said,
            origin_said=result.arguments_said if result else -1,
            origin_relevance=result.relevance if result else -1,
            origin_echoes=result.echoes if result else -1,
            origin_calls=-1 if origin is None else context.counts[context.answers[origin].name],
            value_said=_share_said(value, said.text),
            value_just_said=_share_said(value, context.request),
            value_words=len(stems(value)),
        )
        places = [(at, offer.mention.place) for at, offer in offers]
        sentences = about.sentences | result.about.sentences if result else about.sentences
        return Value(argument, offer.source, features, places, about.terms, sentences, origin)
