"""ToolScout's detector: are these queries put like the ones that were learned from?"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from jevharness.retrieval.terms import words
from jevharness.retrieval.usage import Style, hashed

SIZES = (1, 2, 4, 8, 16, 32, 64)
MIN_EXAMPLES = 10
MAX_WORDS = 4000
ROUNDS = 10
BATCHES = 30
FALSE_ALARM_RATE = 0.005
LIMIT_SLACK = 0.97

WordSet = frozenset[int]


def word_set(text: str) -> WordSet:
    """Stop words stay: they say little about the tool and much about the style."""
    return frozenset(map(hashed, words(text)))


def _counts(batch: Sequence[WordSet]) -> Counter[int]:
    return Counter(chain.from_iterable(map(sorted, batch)))


class Similarity(NamedTuple):
    cosine: float
    """Between a batch's TF-IDF centroid and a style's."""
    density: float
    """The cosine for each word spent. Long queries of any style reach a high cosine by holding many common words."""


class Centroid:
    def __init__(self, counts: Mapping[int, int], examples: int) -> None:
        self._unseen = 1 + math.log(1 + examples)
        self._idf = {word: 1 + math.log((1 + examples) / (1 + count)) for word, count in counts.items()}
        length = math.hypot(*(count * self._idf[word] for word, count in counts.items())) or 1
        self._weights = {word: count * self._idf[word] / length for word, count in counts.items()}

    def similarity(self, batch: Sequence[WordSet]) -> Similarity:
        theirs = {word: count * self._idf.get(word, self._unseen) for word, count in _counts(batch).items()}
        product = math.fsum(weight * self._weights.get(word, 0) for word, weight in theirs.items())
        cosine = product / (math.hypot(*theirs.values()) or 1)
        return Similarity(cosine, cosine / math.sqrt(len(theirs) or 1))


class StyleDetector:
    def __init__(self, styles: Sequence[Style]) -> None:
        self._known = [(style, Centroid(style.words, style.examples)) for style in styles]

    def nearest(self, batch: Sequence[WordSet]) -> int:
        return max(range(len(self._known)), key=lambda number: self._known[number][1].similarity(batch))

    def recognise(self, batch: Sequence[WordSet]) -> int | None:
        """The number of the style that the batch is in. None if it is foreign to all."""
        near = []
        for number, (style, centroid) in enumerate(self._known):
            # A limit holds for its own size only, as larger batches lie nearer. So the batch is cut to that size.
            if size := max((size for size in style.limits if size <= len(batch)), default=0):
                starts = sorted({*range(0, len(batch) - size + 1, size), len(batch) - size})
                pieces = [centroid.similarity(batch[start : start + size]) for start in starts]
                means = map(fmean, zip(*pieces, strict=True))
                if all(mean >= least for mean, least in zip(means, style.limits[size], strict=True)):
                    near.append(number)
        if len(near) > 1:
            return max(near, key=lambda number: self._known[number][1].similarity(batch))
        return near[0] if near else None


def _limits(queries: Sequence[WordSet]) -> dict[int, tuple[float, float]]:
    """How unlike the centroid of the other training queries a held-out batch of them can be."""
    if len(queries) < MIN_EXAMPLES:
        return {}
    draw = random.Random(0)
    ordered = sorted(queries, key=sorted)
    everything = _counts(queries)
    seen: dict[int, list[Similarity]] = {size: [] for size in SIZES if size <= len(queries) // 4}
    for _ in range(ROUNDS):
        held = draw.sample(ordered, min(len(queries) // 4, 1000))
        centroid = Centroid(dict((everything - _counts(held)).most_common(MAX_WORDS)), len(queries) - len(held))
        for size, found in seen.items():
            found += (centroid.similarity(draw.sample(held, size)) for _ in range(BATCHES))
    limits = {}
    for size, found in seen.items():
        cosines, densities = zip(*found, strict=True)
        limits[size] = (_low(cosines), _low(densities))
    return limits


def _low(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return round(LIMIT_SLACK * ordered[int(FALSE_ALARM_RATE * len(ordered))], 5)


def with_source(styles: Sequence[Style], queries: Sequence[WordSet], tools: Counter[str]) -> tuple[Style, ...]:
    """Queries join the style that they are in, or start their own, so that a new source never blurs an old one."""
    detector = StyleDetector(styles)
    limits = _limits(queries)
    home = detector.recognise(queries)
    if home is None and styles:
        nearest = detector.nearest(queries)
        home = None if limits and styles[nearest].limits else nearest
    counts = _counts(queries)
    examples = len(queries)
    calibrated_on = len(queries) if limits else 0
    if home is not None:
        old = styles[home]
        counts = counts + Counter(old.words)
        tools = tools + Counter(old.tools)
        examples = examples + old.examples
        if old.calibrated_on >= calibrated_on:
            limits = old.limits
            calibrated_on = old.calibrated_on
    new = Style(
        examples=examples,
        words=dict(counts.most_common(MAX_WORDS)),
        tools=dict(sorted(tools.items())),
        limits=limits,
        calibrated_on=calibrated_on,
    )
    return (*(style for number, style in enumerate(styles) if number != home), new)
