"""What the things of one kind looked like in the logs, so that one that looks different is left to the LLM.

A thing is described by traits, each of which belongs to an aspect: its fields, a field's value, that value's shape.
An aspect is *closed* if tasks seldom bring a trait of their own to it. A status is closed, and a name is not. Nothing
here knows what any trait means, so it holds in any language.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from zlib import crc32

from pydantic import BaseModel

from jevharness.text.privacy import MIN_TASKS, hashed

MAX_NOVEL = 0.1
"""An aspect is closed if at most this share of tasks bring a rare trait to it."""
MAX_KINDS = 6
"""An aspect that takes more traits than this in turn, as a country does, is closed only if none is rare."""
MIN_TASKS_FOR_DATA = 15
NEARLY_ALWAYS = 0.9

Traits = Mapping[int, int]
"""Each trait, with its aspect. That is negative where it is mostly data, as the items of a collection are, and is
then closed only if no task brings a rare trait."""


class Observed(NamedTuple):
    task: str
    traits: Traits


def traits_of(aspect: str, values: Iterable[object], mostly_data: bool = False) -> dict[int, int]:
    key = hashed(aspect)
    return {crc32(str(value).encode(errors="replace"), key): -key if mostly_data else key for value in values}


def is_constant(lacking: int, tasks: int) -> bool:
    """Whether something held in all of these tasks, but for too few to learn from."""
    return lacking < MIN_TASKS and lacking <= (1 - NEARLY_ALWAYS) * tasks + 1e-9


class Form(BaseModel, frozen=True):
    closed: frozenset[int] = frozenset()
    known: frozenset[int] = frozenset()
    """The traits of the closed aspects."""
    required: frozenset[int] = frozenset()

    def fits(self, traits: Traits) -> bool:
        if not self.required <= traits.keys():
            return False
        return self.closed.isdisjoint(map(traits.__getitem__, traits.keys() - self.known))


def learn_form(observations: Iterable[Observed]) -> Form | None:
    """None if they come from too few tasks."""
    seen: defaultdict[str, dict[int, int]] = defaultdict(dict)
    always: dict[str, set[int]] = {}
    for task, traits in observations:
        seen[task].update(traits)
        always[task] = always[task].intersection(traits) if task in always else set(traits)
    if len(seen) < MIN_TASKS:
        return None
    by_aspect: defaultdict[int, list[set[int]]] = defaultdict(list)
    for traits in seen.values():
        own = defaultdict(set)
        for trait, aspect in traits.items():
            own[aspect].add(trait)
        for aspect, shown in own.items():
            by_aspect[aspect].append(shown)
    known = {aspect: _known_traits(aspect, shown, len(seen)) for aspect, shown in by_aspect.items()}
    held = Counter(trait for task, traits in always.items() for trait in traits if seen[task][trait] > 0)
    return Form(
        closed=frozenset(aspect for aspect, traits in known.items() if traits),
        known=frozenset[int]().union(*known.values()),
        required=frozenset(trait for trait, tasks in held.items() if is_constant(len(seen) - tasks, len(seen))),
    )


def _known_traits(aspect: int, shown: list[set[int]], tasks: int) -> set[int]:
    """Empty if the aspect is open. `shown` has the traits of each task that has the aspect."""
    counts = Counter(trait for traits in shown for trait in traits)
    known = {trait for trait, count in counts.items() if count >= MIN_TASKS}
    novel = sum(not traits <= known for traits in shown)
    has_many_kinds = len(counts) > MAX_KINDS * counts.total() / len(shown)
    if aspect < 0:
        is_closed = not novel and not has_many_kinds and len(shown) >= max(MIN_TASKS_FOR_DATA, tasks / 2)
    else:
        is_closed = novel <= (0 if has_many_kinds else MAX_NOVEL * len(shown))
    return known if is_closed else set()
