"""The values that a scene offers for one parameter, and what speaks for each."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection
from typing import Any, NamedTuple

import orjson

from jevharness.deciders.learned import anchors
from jevharness.deciders.learned.lexicon import CONSTANT, Slot, SlotName
from jevharness.deciders.learned.reading import USER, pattern
from jevharness.deciders.learned.said import overlap
from jevharness.deciders.learned.scene import Offers, Scene


class Traits(NamedTuple):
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
    sentences: float = 0
    values_used: float = 0
    values_used_said: float = 0
    origin_said: float = 0
    origin_relevance: float = 0
    origin_echoes: float = 0
    origin_calls: float = 0


class Value(NamedTuple):
    argument: Any
    source: str
    traits: Traits
    places: Collection[tuple[int, int]] = ()
    """Each message that holds it, with its place there."""
    terms: frozenset[int] = frozenset()
    """Of what the user said about it."""
    sentences: frozenset[int] = frozenset()
    """Where the user spoke of it, or of the record that it came from."""
    origin: int | None = None
    """That record's message."""
    anchor: str = ""
    """Stands for a constant from the prompt, whose text the model may not hold."""

    @property
    def label(self) -> Any:
        return self.anchor or self.argument


class Choices:
    """A parameter's values. Describing one takes time, so that waits until it is part of a call."""

    def __init__(self, scene: Scene, name: SlotName, slot: Slot) -> None:
        self._scene, self._slot = scene, slot
        self.offered = scene.offers.get(name, {})
        self.used = scene.used.get(name, set())
        self._used_said = sum(map(scene.said.holds, self.used))
        self._described: dict[str, Value | None] = {}
        self._ranks = {CONSTANT + value: share for value, share in slot.constants.items()}
        """A constant's key starts with CONSTANT, and an offered value's with a space."""
        for value, offers in self.offered.items():
            latest, offer = offers[-1]
            score = offer.score if len(offers) == 1 else max(each.score for _, each in offers)
            self._ranks[" " + value] = score * (1.5 + overlap(offer.mention.beside, scene.said.words)) + 1e-4 * latest

    def best(self, count: int, unused: bool) -> list[Value]:
        found: list[Value] = []
        for key in sorted(self._ranks, key=self._ranks.__getitem__, reverse=True):
            value = None if unused and key[1:] in self.used else self._describe(key)
            if value and all(value.argument != other.argument for other in found):
                found.append(value)
                if len(found) == count:
                    break
        return found

    def describe(self, value: str) -> Value | None:
        """One of `offered`. None if it is not of the parameter's type."""
        return self._describe(" " + value)

    def _describe(self, key: str) -> Value | None:
        if key not in self._described:
            try:
                self._described[key] = self._offered(key[1:]) if key[0] == " " else self._constant(key)
            except ValueError:
                self._described[key] = None
        return self._described[key]

    def _constant(self, key: str) -> Value | None:
        stored = key.removeprefix(CONSTANT)
        traits = Traits(self._ranks[key], self._ranks[key])
        if not stored.startswith(anchors.MARK):
            return Value(orjson.loads(stored)[0], CONSTANT, traits)
        argument = anchors.resolve(stored, self._scene.prompt)
        return None if argument is None else Value(argument, CONSTANT, traits, anchor=stored)

    def _offered(self, value: str) -> Value:
        scene, offers, used = self._scene, self.offered[value], self.used
        argument, said, turns = self._slot.argument(value), scene.said, scene.user_turns
        index, offer = offers[0] if len(offers) == 1 else max(offers, key=lambda pair: (pair[1].score, pair[0]))
        results: Offers = [pair for pair in offers if pair[0] in scene.answers]
        if len(results) > 1:
            results.sort(key=lambda pair: scene.result(pair[0]).relevance)
        origin, listed = results[-1] if results else (None, offer)
        result = None if origin is None else scene.result(origin)
        fellows, beside, latest = listed.fellows[:50], listed.mention.beside, offers[-1][0]
        from_user = len(results) < len(offers) and any(each.source.startswith(USER + "|") for _, each in offers)
        about = said.about((value,), beside)
        traits = Traits(
            score=offer.score,
            rate=offer.rate,
            shape_share=self._slot.shapes.get(pattern(value), 0.0),
            from_user=from_user,
            from_result=len(results),
            said_by_user=from_user or said.holds(value),
            said_by_agent=value in scene.speech,
            age=len(scene.messages) - 1 - latest,
            turns_since=len(turns) - bisect_right(turns, latest),
            first_turns_since=len(turns) - bisect_right(turns, offers[0][0]),
            since_write=index > scene.last_write,
            used_here=value in used,
            used_elsewhere=scene.passed.get(value, 0),
            position=listed.position,
            fellows=len(fellows),
            fellows_used=len(used.intersection(fellows)),
            fellows_skipped=len(set(fellows[: listed.position]) - used),
            fellows_said=said.count(fellows[:12]) if results else 0,
            name_said=overlap(beside, said.words),
            name_just_said=overlap(beside, said.last_words),
            name_spoken=overlap(beside, scene.speech_words),
            sentences=len(about.sentences),
            values_used=len(used),
            values_used_said=self._used_said,
            origin_said=result.arguments_said if result else -1,
            origin_relevance=result.relevance if result else -1,
            origin_echoes=result.echoes if result else -1,
            origin_calls=-1 if origin is None else scene.counts[scene.answers[origin].name],
        )
        places = [(at, each.mention.place) for at, each in offers]
        sentences = about.sentences | result.about.sentences if result else about.sentences
        return Value(argument, offer.source, traits, places, about.terms, sentences, origin)
