"""How well each tool's description fits what the user said. This needs no example of the tool being used."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jevharness.conversation import Toolset
from jevharness.deciders.learned.terms import stems
from jevharness.runtime.lru_cache import LRUCache
from jevharness.runtime.pacing import paced

MAX_TOOLS = 300
"""In a larger catalogue only the tools that may be called locally are compared."""
MAX_CHARACTERS = 1000

_indexes: LRUCache[Descriptions] = LRUCache(32)


class Descriptions:
    def __init__(self, tools: Toolset, names: list[str]) -> None:
        texts = {name: stems(" ".join(_texts(tools, name))[:MAX_CHARACTERS]) for name in paced(names)}
        counts = Counter(stem for text in texts.values() for stem in text)
        self._weights: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
        for name, text in texts.items():
            rarity = {stem: math.log((len(texts) + 1) / (counts[stem] + 0.5)) for stem in sorted(text)}
            length = math.sqrt(sum(weight**2 for weight in rarity.values())) or 1
            for stem, weight in rarity.items():
                self._weights[stem].append((name, weight**2 / length))
        self.fits = lru_cache(maxsize=256)(self._fits)

    def _fits(self, text: str) -> dict[str, float]:
        fits: defaultdict[str, float] = defaultdict(float)
        for stem in sorted(stems(text) & self._weights.keys()):
            for name, weight in self._weights[stem]:
                fits[name] += weight
        return dict(fits)


def descriptions_of(tools: Toolset, local: list[str]) -> Descriptions:
    key = f"{tools.digest} {len(local)}"
    if found := _indexes.get(key):
        return found
    names = sorted(tools) if len(tools) <= MAX_TOOLS else [name for name in local if name in tools]
    return _indexes.put(key, Descriptions(tools, names))


def _texts(tools: Toolset, name: str) -> Iterator[str]:
    yield tools[name].description
    properties: Any = tools[name].parameters.get("properties")
    for schema in properties.values() if isinstance(properties, dict) else ():
        if isinstance(schema, dict):
            yield from map(str, schema.get("enum") or ())
