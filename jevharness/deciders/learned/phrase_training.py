"""Fits the ranker of phrases. What is learned for one parameter also serves those of its name, and all others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from jevharness.conversation import Episode
from jevharness.deciders.learned.lexicon import SlotName, enum_of
from jevharness.deciders.learned.linear import Linear
from jevharness.deciders.learned.phrases import PhraseRanker, phrases_in
from jevharness.deciders.learned.spellings import AS_IT_IS, CASES, LIST_MARK, fields, respell, spell
from jevharness.deciders.learned.terms import BUCKETS, MAX_PROSE
from jevharness.text.privacy import MIN_TASKS
from jevharness.text.words import letters_of

C = 1.0
SPELLINGS = (AS_IT_IS, *CASES, f"prefix {LIST_MARK}")
MAX_CASES = 300
"""For one parameter."""
MIN_SHARE = 0.1
"""Of a parameter's arguments that must be phrases. A phrase here and there is chance."""


class PhraseExample(NamedTuple):
    """One message of the user's, and which of its phrases became a parameter's argument."""

    task: int
    slot: SlotName
    terms: NDArray[np.int32]
    chosen: NDArray[np.bool_]
    spellings: frozenset[str]


def train_phrase_rankers(tasks: Sequence[Sequence[Episode]], tools: Collection[str], parts: int) -> list[PhraseRanker]:
    """One without each fold, then one with all."""
    by_slot = defaultdict(list)
    given: Counter[SlotName] = Counter()
    for number, episodes in enumerate(tasks):
        for case in _cases(number, episodes[0], tools, given):
            by_slot[case.slot].append(case)
    cases = [
        case
        for slot, own in sorted(by_slot.items())
        if len({case.task for case in own}) >= max(MIN_TASKS, MIN_SHARE * given[slot])
        for case in own[:MAX_CASES]
    ]
    return [_fit([case for case in cases if case.task % parts != fold]) for fold in range(parts + 1)]


def _cases(task: int, episode: Episode, tools: Collection[str], given: Counter[SlotName]) -> Iterator[PhraseExample]:
    said: list[str] = []
    taken: defaultdict[tuple[SlotName, str], set[str]] = defaultdict(set)
    slots = set()
    for message in episode.conversation.messages:
        if message.role == "user":
            said.append(message.text[:MAX_PROSE])
        for call in (call for call in message.calls if call.name in tools):
            for parameter, argument in fields(call.parsed):
                slots.add((call.name, parameter))
                value = spell(argument) or ""
                if _is_phrase(value) and not enum_of(episode.conversation.tools, (call.name, parameter)):
                    source = next((text for text in reversed(said) if _may_hold(text, value)), "")
                    taken[(call.name, parameter), source].add(value)
    given.update(slots)
    for (slot, text), arguments in taken.items():
        phrases = phrases_in(text)
        ways = [_spellings(phrases.at(row).text, arguments) for row in range(len(phrases))]
        if any(ways):
            yield PhraseExample(task, slot, phrases.terms, np.array([*map(bool, ways)]), frozenset[str]().union(*ways))


def _is_phrase(argument: str) -> bool:
    """An id is known by its shape."""
    return bool(argument) and (" " in argument or not argument.isascii() or not any(map(str.isdigit, argument)))


def _may_hold(text: str, argument: str) -> bool:
    return letters_of(argument) in letters_of(text)


def _spellings(phrase: str, arguments: Collection[str]) -> set[str]:
    if all(len(phrase) != len(argument.removeprefix(LIST_MARK)) for argument in arguments):
        return set()
    return {spelling for spelling in SPELLINGS if respell(phrase, spelling) in arguments}


def _fit(cases: list[PhraseExample]) -> PhraseRanker:
    tasks = defaultdict(set)
    for case in cases:
        tasks[case.slot].add(case.task)
    cases = [case for case in cases if len(tasks[case.slot]) >= MIN_TASKS]
    if not cases or all(case.chosen.all() for case in cases):
        return PhraseRanker()
    slots = sorted({case.slot for case in cases})
    # A term counts three times: for all parameters, for those of this name, and for this one.
    names = sorted({parameter for _, parameter in slots})
    levels = {slot: (0, 1 + names.index(slot[1]), 1 + len(names) + number) for number, slot in enumerate(slots)}
    keys = np.concatenate([_keys(case, levels[case.slot]) for case in cases])
    owners = np.repeat([case.task for case in cases], [len(case.chosen) for case in cases])
    columns, places = np.unique(keys, return_inverse=True)
    ends = np.arange(0, keys.size + 1, keys.shape[1])
    matrix = sparse.csr_matrix((np.ones(keys.size), places.ravel(), ends))
    by_task = sparse.csr_matrix((np.ones(len(owners)), (owners, np.arange(len(owners))))) @ matrix
    shared = by_task.getnnz(axis=0) >= MIN_TASKS
    fitted = LogisticRegression(C=C, solver="liblinear", tol=0.001, random_state=0)
    fitted.fit(matrix[:, shared], np.concatenate([case.chosen for case in cases]))
    weights = dict(zip(columns[shared].tolist(), fitted.coef_[0].tolist(), strict=True))
    return PhraseRanker(
        models={" ".join(slot): _flattened(weights, levels[slot], float(fitted.intercept_[0])) for slot in slots},
        spellings={" ".join(slot): _best_spelling(case for case in cases if case.slot == slot) for slot in slots},
    )


def _keys(case: PhraseExample, levels: tuple[int, ...]) -> NDArray[np.int64]:
    return np.hstack([case.terms.astype(np.int64) + level * BUCKETS for level in levels])


def _flattened(weights: Mapping[int, float], levels: tuple[int, ...], bias: float) -> Linear:
    summed: defaultdict[int, float] = defaultdict(float)
    for key, weight in weights.items():
        if key // BUCKETS in levels:
            summed[key % BUCKETS] += weight
    kept = {term: round(weight, 2) for term, weight in summed.items() if abs(weight) >= 0.02}
    return Linear.model_construct(bias=bias, weights=kept)


def _best_spelling(cases: Iterator[PhraseExample]) -> str:
    counts = Counter(spelling for case in cases for spelling in case.spellings)
    return max(SPELLINGS, key=counts.__getitem__)
