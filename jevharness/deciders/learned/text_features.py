"""The terms that the logistic models read: of a conversation, and of what was said about each candidate.

Lookups are learned from small logs, so they get plain words. Writes are proved only on large ones, where words can be
crossed with what has been done about them: a request that is not finished, or a record that rules it out.
"""

from __future__ import annotations

from collections import defaultdict

from jevharness.deciders.learned.candidates import CandidateCall
from jevharness.deciders.learned.conversation_features import ConversationFeatures
from jevharness.deciders.learned.lexicon import CONSTANT
from jevharness.deciders.learned.terms import Terms, crossed, term

MAX_FACTS = 24
MAX_THREADS = 16

_TOGETHER = (term("all from the same sentences"),)
_ORIGIN = (term("of its origin"),)


class TextFeatures:
    def __init__(self, context: ConversationFeatures, exact: bool) -> None:
        self._context = context
        self._threads = _threads(context) if exact else None
        self._origins: dict[int, set[int]] = {}
        self.state = context.terms
        if self._threads is not None:
            self.state = [*context.terms, *self._threads.values()]

    def about(self, candidate: CandidateCall) -> Terms:
        context = self._context
        values = candidate.values.values()
        origins = {value.origin for value in values if value.origin is not None}
        terms = [*(value.terms for value in values), *map(self._origin, origins)]
        if self._threads is None or all(value.source == CONSTANT for value in values):
            return terms
        sentences = frozenset[int]().union(*(value.sentences for value in values)) & self._threads.keys()
        shared = [_TOGETHER * all(sentences <= value.sentences for value in values)]
        return [*terms, context.terms[0], *(self._threads[number] for number in sentences), *shared]

    def _origin(self, index: int) -> set[int]:
        if index not in self._origins:
            self._origins[index] = crossed(self._context.result(index).about.terms, _ORIGIN)
            self._origins[index] |= self._context.notes[index].terms
        return self._origins[index]


def _threads(context: ConversationFeatures) -> dict[int, set[int]]:
    """For each of the user's sentences, its words crossed with the calls that it led to and what they found."""
    sentences = context.said.sentences
    causes: dict[int, frozenset[int]] = {}
    facts: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
    for index, call in context.answers.items():
        if index not in context.notes or context.messages[index].failed:
            continue
        result = context.result(index)
        note = context.notes[index]
        suppliers = (
            earlier for earlier in reversed(causes) if not context.notes[earlier].codes.isdisjoint(result.arguments)
        )
        causes[index] = result.about.sentences or causes.get(next(suppliers, -1), frozenset())
        for number in causes[index]:
            named = [fact for key, fact in note.fields if key in sentences[number].words]
            facts[number][call.name] = [term(f"called {call.name}"), *named, *sorted(note.terms)[:8]]
    # Agents take requests in turn, so it matters whether one comes before the one in hand.
    in_hand = next((min(numbers) for numbers in reversed(causes.values()) if numbers), 0)
    threads = {}
    for number in range(len(sentences))[:MAX_THREADS]:
        found = [fact for of_call in reversed(facts[number].values()) for fact in of_call][:MAX_FACTS]
        done = " ".join(sorted(facts[number]))
        turn = (number > in_hand) - (number < in_hand)
        threads[number] = crossed(sentences[number].terms, [*found, term(f"did {done}"), term(f"{turn} {done}")])
    return threads
