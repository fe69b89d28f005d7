"""The states of logged episodes and the candidate calls in them, labelled with what the agent went on to do."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jevharness.conversation import CallKey, Episode
from jevharness.deciders.learned.candidates import find_candidates
from jevharness.deciders.learned.conversation_features import ConversationFeatures, Reader
from jevharness.deciders.learned.linear import Bag
from jevharness.deciders.learned.text_features import TextFeatures

Ahead = dict[CallKey, bool]
"""The calls that count as right in a state, and whether the agent speaks before each."""


class StateExample(NamedTuple):
    """One state. The lists have an entry for each of its candidates."""

    state: Bag
    wanted: set[str]
    soon: set[str]
    rows: NDArray[np.float32]
    tools: list[str]
    heads: list[str]
    abouts: list[Bag]
    made: list[bool]
    spoke: list[bool]
    last_event: str


def examples_in(episode: Episode, reader: Reader, reads: Collection[str], exact: bool) -> Iterator[StateExample]:
    whole = episode.conversation

    for step, ahead in sorted(_calls_ahead(episode, reads).items()):
        if exact:
            ahead = dict.fromkeys((call.key for call in whole.messages[step].calls), False)
        context = ConversationFeatures(whole.before(step), reader, reads)
        if not (candidates := find_candidates(context, reader.lexicon, reader.lexicon.signatures)):
            continue
        text_features = TextFeatures(context, exact)
        left = ahead.keys() - context.done
        yield StateExample(
            state=Bag.of(text_features.state),
            wanted={name for name, _ in left} | {candidate.head for candidate in candidates if candidate.key in ahead},
            soon={key[0] for key in left if not ahead[key]},
            rows=np.array([candidate.row for candidate in candidates], dtype=np.float32),
            tools=[candidate.key[0] for candidate in candidates],
            heads=[candidate.head for candidate in candidates],
            abouts=[Bag.of(text_features.about(candidate)) for candidate in candidates],
            made=[candidate.key in ahead for candidate in candidates],
            last_event=context.last_event,
            spoke=[ahead.get(candidate.key, False) for candidate in candidates],
        )


def _calls_ahead(episode: Episode, reads: Collection[str]) -> dict[int, Ahead]:
    """At each step, the calls that the agent makes before its next write."""
    ahead: Ahead = {}
    by_step = {}
    for step in reversed(episode.steps):
        calls = episode.conversation.messages[step].calls
        if not calls:
            ahead = dict.fromkeys(ahead, True)
        elif all(call.name in reads for call in calls):
            ahead = ahead | dict.fromkeys((call.key for call in calls), False)
        else:
            ahead = {}
        by_step[step] = ahead
    return by_step
