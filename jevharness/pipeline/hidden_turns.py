"""One request's turns that the caller does not see, up to a reply that it may: searches and rejected calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from jevharness.conversation import Call, Conversation, Json, Message
from jevharness.formats import Format
from jevharness.formats.streams import Splice
from jevharness.pipeline.narrowing.pair import ToolSearch

MAX_HIDDEN_CALLS = 4

Keep = Callable[[Message, list[Json]], None]
"""Stores what really passed, under the reply that the caller got."""


class Guard(Protocol):
    retries: int

    def objection(self, call: Call | None) -> str: ...


class HiddenTurns:
    def __init__(
        self, format: Format, conversation: Conversation, search: ToolSearch | None, guard: Guard | None, keep: Keep
    ) -> None:
        self._format = format
        self._conversation = conversation
        self._guard = guard
        self._keep = keep
        self._usage: Any = None
        self._objections: dict[Call | None, str] = {}
        self._transcript: list[Json] = []
        """What really passed, if the caller's reply leaves out more than `SearchPair.enclosed` can put back."""
        self.search = search
        self.calls = 0
        self.rejections = 0
        self.last_id = ""
        self.owed: list[Json] = []
        """Results of hidden calls in the last turn, which the provider has yet to get."""

    @property
    def is_guarded(self) -> bool:
        return self._guard is not None

    def splice(self) -> Splice:
        held = set(self.search.pair.names if self.search else ())
        if self._guard:
            held.update(self._conversation.tools)
        return self._format.splice(held, self._disclosed, self.is_guarded)

    def following(self, request: Mapping[str, Any], body: Json) -> Json | None:
        """Given what was sent and the reply: the next request, or None if the reply is for the caller."""
        reply = self._format.parse_reply(body)
        calls = reply.message.calls
        self._usage = _added(self._usage, body.get(self._format.usage_field))
        self.last_id = reply.id
        hidden = [call for call in calls if self._disclosed(call) is None]
        self.owed = self._answers(body, hidden) if calls else self._objection_to_ending()
        if not self.owed and not self._transcript:
            return None
        turn = [*self._format.replayed(request, body), *self.owed]
        self._transcript += turn
        if not self.owed or len(hidden) < len(calls) or self.calls == MAX_HIDDEN_CALLS:
            return None
        self.calls += 1
        self.rejections += any(self._objections.values())
        self._objections.clear()
        following = {**request, self._format.history_field: [*self._format.history(request), *turn]}
        if self.calls == MAX_HIDDEN_CALLS and self.rejections < MAX_HIDDEN_CALLS:
            return self._format.forbidding_calls(following)
        return following

    def visible(self, body: Json) -> Json:
        """The last turn's reply as the caller may see it, with the usage of all turns."""
        if self.calls:
            body = body | {self._format.usage_field: self._usage}
        return self._format.visible(body, self._disclosed)

    def keep(self, shown: Message) -> None:
        self._keep(shown, self._transcript)

    def _disclosed(self, call: Call) -> Call | None:
        plain = self.search.pair.disclosed(call) if self.search else call
        if plain is None or self._objection(plain):
            return None
        return plain

    def _objection(self, call: Call | None) -> str:
        """Once the retries are used up, the LLM's choice stands."""
        if not self._guard or self.rejections >= self._guard.retries or self.calls == MAX_HIDDEN_CALLS:
            return ""
        if call and call.name not in self._conversation.tools:
            # A freeform call is not held back in a stream, so it cannot be taken back.
            return ""
        if call not in self._objections:
            self._objections[call] = self._guard.objection(call)
        return self._objections[call]

    def _objection_to_ending(self) -> list[Json]:
        if objection := self._objection(None):
            return [self._format.user_message(f"[Automatic check, not from the user. {objection} Carry on.]")]
        return []

    def _answers(self, body: Json, hidden: list[Call]) -> list[Json]:
        return self._format.results(body, [(call, self._answer(call, call is hidden[0])) for call in hidden])

    def _answer(self, call: Call, is_first: bool) -> str:
        plain = self.search.pair.disclosed(call) if self.search else call
        if plain or not self.search:
            return f"Not run. {self._objection(plain)} Make the call again if you are sure."
        return self.search.answer(call, is_repeated=self.calls > 0, name_the_rest=is_first and self.calls == 1)


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return {key: _added(total.get(key), more.get(key)) for key in total | more}
    if isinstance(total, int | float) and isinstance(more, int | float) and not isinstance(more, bool):
        return total + more
    return total if more is None else more
