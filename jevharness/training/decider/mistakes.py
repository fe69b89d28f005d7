"""Wrong steps put into recorded episodes. A model that saw only the agent's own states is lost after its first slip."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from jevharness.conversation import Call, Episode, Message


class WrongLookups:
    """A lookup that the episode never needed, with the result that it had in another episode of the same agent.

    Only lookups, since the agent's next step is still the right one after those alone.
    """

    def __init__(self, episodes: Sequence[Episode], reads: Collection[str]) -> None:
        self._lookups: defaultdict[str, list[tuple[Call, Message]]] = defaultdict(list)
        for episode in episodes:
            whole = episode.conversation
            lookups = [(call, whole.messages[index]) for index, call in whole.answers.items() if call.name in reads]
            self._lookups[whole.tools.digest] += lookups

    def __call__(self, episode: Episode, rng: random.Random) -> Episode | None:
        whole = episode.conversation
        if not (lookups := self._lookups[whole.tools.digest]):
            return None
        (call, result) = rng.choice(lookups)
        step = rng.choice(episode.steps)
        if any(call.key == made.key for made in whole.calls):
            return None
        detour = Message("assistant", calls=(call._replace(id="detour"),)), result._replace(call_id="detour")
        messages = (*whole.messages[:step], *detour, *whole.messages[step:])
        return replace(episode, conversation=whole.with_messages(messages), task_id=episode.task, start=step + 2)
