"""BM25 over skill cards, widened to near spellings and to the tools that resemble the best matches."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from statistics import fmean

import numpy as np

from jevharness.retrieval.arrays import Floats, Postings, best, summed
from jevharness.retrieval.cards import Card
from jevharness.retrieval.clauses import sentences
from jevharness.retrieval.terms import WEAK_TERMS, spaced, subjects, terms
from jevharness.runtime.background import undisturbed
from jevharness.runtime.pacing import paced

K1 = 1.8
B = 0.75
WEAK_WEIGHT = 0.3
NEAR_WEIGHT = 0.6
MIN_OVERLAP = 0.12
MAX_NEAR = 6
MAX_SHARING = 100
"""A run of letters that more terms share than this says nothing about any of them."""
SURE_TOPICS = 8
KIN = 0.7
NAMED = 0.3
MAX_NAMED = 200
LENGTH_NORMALISATION = 0.75
"""How far a tool's score for a long text is divided by its own length. Without it, wordy tools always win."""
KEY_TERMS = 12
MAX_NEIGHBOUR_SIMILARITY = 0.5
# What makes a tool broad, in units of a score.
RARE_NAME_PENALTY = 3.5
LONG_NAME_PENALTY = 0.9
VOCABULARY_BONUS = 0.6
MAX_BREADTH = 1.5


def _fields(card: Card) -> list[str]:
    name = terms(card.name)
    inputs = " ".join(chain.from_iterable(card.inputs))
    return [*name, *name, *terms(card.description), *terms(inputs)]


def _runs(term: str) -> set[str]:
    marked = f"<{term}"
    if term.isalpha():
        return {marked[i : i + 4] for i in range(len(marked) - 3)}
    return set()


class KeywordIndex:
    def __init__(self, cards: Sequence[Card]) -> None:
        with undisturbed():
            import bm25s
        # bm25s sets its logger to DEBUG, which would put its notes in the logs of every application that has a handler.
        if (its := logging.getLogger("bm25s")).level == logging.DEBUG:
            its.setLevel(logging.NOTSET)

        self._size = len(cards)
        self._ids: dict[str, int] = {"": 0}
        # bm25s divides by the mean length, so each card holds one term that no query has.
        documents = []
        for card in paced(cards):
            documents.append([0, *(self._ids.setdefault(term, len(self._ids)) for term in _fields(card))])
        index = bm25s.BM25(method="lucene", k1=K1, b=B)
        # bm25s takes tqdm's lock, which a forked child would find held.
        with undisturbed():
            index.index((documents, dict(self._ids)), show_progress=False)
        # Its matrix is read directly, because its own search gives every term of a query the same weight.
        self._tools = index.scores["indices"].astype(np.intp)
        self._weights = index.scores["data"].astype(float)
        self._starts: list[int] = index.scores["indptr"].tolist()
        self._vocabulary = list(self._ids)
        self._sharing: defaultdict[str, list[int]] = defaultdict(list)
        for term, number in paced(self._ids.items()):
            for run in () if term in WEAK_TERMS else _runs(term):
                self._sharing[run].append(number)
        self._cards = cards
        self._mass = np.bincount(self._tools, self._weights, self._size)
        self.breadth = self._breadth()
        self.topics = lru_cache(maxsize=16)(self._topics)
        self._postings = lru_cache(maxsize=20_000)(self._postings_of)
        self.alike = lru_cache(maxsize=20_000)(self._alike)

    def scores(self, words: Sequence[str]) -> Floats:
        return summed([found for word in dict.fromkeys(words) if (found := self._postings(word))], self._size)

    def _breadth(self) -> Floats:
        """How many kinds of request each tool suits, as log odds against the catalogue's mean.

        `send_mail` is needed more often than `send_payroll_digest_mail`, and requests share fewer words with it. A
        broad tool has a short name of common words, and says much about what it does.
        """
        holders = np.diff(self._starts)
        rarity = np.log1p(self._size / (1 + holders)) / np.log1p(self._size)
        rarity[[self._ids[term] for term in WEAK_TERMS if term in self._ids]] *= WEAK_WEIGHT
        breadth: Floats = VOCABULARY_BONUS * np.log(np.bincount(self._tools))
        for position, card in enumerate(paced(self._cards)):
            if name := [rarity[self._ids[term]] for term in self._ids.keys() & terms(spaced(card.name))]:
                breadth[position] -= RARE_NAME_PENALTY * fmean(name) + LONG_NAME_PENALTY * math.log1p(len(name))
        centred: Floats = (breadth - breadth.mean()).clip(-MAX_BREADTH, MAX_BREADTH)
        return centred

    def _topics(self, text: str) -> Floats:
        """How much a long text dwells on each tool's terms."""
        counts = Counter(self._ids[term] for term in terms(text) if term in self._ids and term not in WEAK_TERMS)
        direct = self._covered(counts)
        # Tools of one domain share the words of their names and inputs, also where the text never mentions them.
        cards = [self._cards[position] for position in best(direct, SURE_TOPICS)]
        label_terms: Counter[int] = Counter()
        for card in cards:
            label = " ".join([card.name, *(name for name, _ in card.inputs)])
            label_terms.update(self._ids[term] for term in sorted(subjects(label)))
        kin = self._covered(label_terms)
        topics: Floats = direct / (direct.max() or 1) + KIN * kin / (kin.max() or 1)
        return topics + NAMED * self._named(text, direct)

    def _named(self, text: str, direct: Floats) -> Floats:
        """How nearly one sentence spells out each tool's name, which is how a rule mentions a tool just once."""
        named = np.zeros(self._size)
        lines = [subjects(line) for line in sentences(text)]
        for position in best(direct, MAX_NAMED).tolist():
            name = subjects(self._cards[position].name)
            shared = max((len(name & line) for line in lines), default=0)
            named[position] = min(max(shared - 1, 0) / 2, 1) * (shared / (len(name) or 1)) ** 2
        return named

    def _covered(self, counts: Counter[int]) -> Floats:
        columns = ((*self._column(number), count) for number, count in counts.items())
        dwelt = summed([(tools, weights * np.log1p(count)) for tools, weights, count in columns], self._size)
        covered: Floats = dwelt / (self._mass + 5) ** LENGTH_NORMALISATION
        return covered

    def _column(self, number: int) -> Postings:
        start, end = self._starts[number : number + 2]
        return self._tools[start:end], self._weights[start:end]

    def _postings_of(self, term: str) -> Postings | None:
        own = self._ids.get(term)
        if term in WEAK_TERMS:
            if not own:
                return None
            return (self._column(own)[0], WEAK_WEIGHT * self._column(own)[1])
        shares = [(own, 1.0)] if own else []
        shares += [(number, NEAR_WEIGHT * overlap) for number, overlap in self._near(term) if number != own]
        if not shares:
            return None
        if shares == [(own, 1.0)]:
            return self._column(shares[0][0])
        columns = [(*self._column(number), share) for number, share in shares]
        positions = np.concatenate([column[0] for column in columns])
        weights = np.concatenate([column[1] * column[2] for column in columns])
        return positions, weights

    def _near(self, term: str) -> list[tuple[int, float]]:
        """Stemming misses `finance` in `financial`, a typing slip, and `park` in `themeparkhours`."""
        if not (runs := sorted(_runs(term))):
            return []
        lists = [numbers for run in runs if len(numbers := self._sharing.get(run, ())) <= MAX_SHARING]
        near = []
        size = len(runs)
        for number, count in Counter(chain.from_iterable(lists)).most_common()[: 3 * MAX_NEAR]:
            if count / size < MIN_OVERLAP:
                break
            overlap = count * count / size / max(count, min(len(self._vocabulary[number]) - 2, 2 * size))
            if overlap >= MIN_OVERLAP:
                near.append((number, overlap))
        return sorted(near, key=itemgetter(1), reverse=True)[:MAX_NEAR]

    def _alike(self, position: int) -> Postings:
        """The tools that are described most like this one, on a scale up to 1."""
        card = self._cards[position]
        said = dict.fromkeys(terms(f"{card.name} {card.capability}"))
        numbers = [self._ids.get(term) for term in said if term not in WEAK_TERMS]
        scores = summed([self._column(number) for number in numbers[:KEY_TERMS] if number], self._size)
        near = best(scores, 30)
        return near, np.minimum(scores[near] / (MAX_NEIGHBOUR_SIMILARITY * scores[position] or 1), 1)
