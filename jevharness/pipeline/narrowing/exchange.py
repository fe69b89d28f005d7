"""One request, through the turns that the caller does not see, to a reply that it may: searches and rejected calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from jevharness.conversation import Call, Conversation, Json
from jevharness.formats.format import Format
from jevharness.pipeline.narrowing.editor import Editor, Splice
from jevharness.pipeline.narrowing.pair import Pair, Rank

MAX_HIDDEN_CALLS = 4


class Guard(Protocol):
    retries: int

    def objection(self, call: Call | None) -> str: ...


@dataclass
class Reach:
    """The part of an exchange that a narrowed list needs."""

    pair: Pair
    rank: Rank
    listed: list[str]
    shown: set[str]
    """The tools that the LLM has seen in this conversation."""
    pinned: bool
    """The list is already stored for this conversation."""


@dataclass
class Exchange:
    format: Format
    editor: Editor
    conversation: Conversation
    reach: Reach | None = None
    guard: Guard | None = None
    hidden_calls: int = 0
    rejections: int = 0
    transcript: list[Json] = field(default_factory=list)
    """What really passed, if the caller's reply leaves out more than `Pair.enclosed` can put back."""
    owed: list[Json] = field(default_factory=list)
    """Results of hidden calls in the last turn, which the provider has yet to get."""
    last_id: str = ""
    _usage: Any = None
    _objections: dict[Call | None, str] = field(default_factory=dict)

    def splice(self) -> Splice:
        held = [*(self.reach.pair.names if self.reach else ()), *(self.conversation.tools if self.guard else ())]
        return self.editor.splice(held, self._disclosed)

    def take(self, request: Mapping[str, Any], body: Json) -> tuple[Mapping[str, Any], Json | None]:
        """Given what was sent and the reply: the next request and None, or the reply for the caller."""
        reply = self.format.parse_reply(body)
        calls = reply.message.calls
        self._usage, self.last_id = _added(self._usage, body.get("usage")), reply.id
        hidden = [call for call in calls if self._disclosed(call) is None]
        self.owed = self.editor.results({call.id: self._answer(call, call is hidden[0]) for call in hidden})
        if not calls and (objection := self._objection(None)):
            self.owed = [{"role": "user", "content": f"[Automatic check, not from the user. {objection} Carry on.]"}]
        turn = [*self.editor.turn(request, body), *self.owed]
        if self.owed or self.transcript:
            self.transcript += turn
        if not self.owed or len(hidden) < len(calls) or self.hidden_calls == MAX_HIDDEN_CALLS:
            return request, self.editor.visible(body | {"usage": self._usage}, self._disclosed)
        self.hidden_calls += 1
        self.rejections += any(self._objections.values())
        self._objections.clear()
        following = {**request, self.editor.field: [*self.editor.history(request), *turn]}
        if self.hidden_calls == MAX_HIDDEN_CALLS and self.rejections < MAX_HIDDEN_CALLS:
            following["tool_choice"] = self.editor.no_tools
        return following, None

    def _disclosed(self, call: Call) -> Call | None:
        plain = self.reach.pair.disclosed(call) if self.reach else call
        return plain if plain and not self._objection(plain) else None

    def _objection(self, call: Call | None) -> str:
        """Once the retries are used up, the LLM's choice stands."""
        if not self.guard or self.rejections >= self.guard.retries or self.hidden_calls == MAX_HIDDEN_CALLS:
            return ""
        if call not in self._objections:
            self._objections[call] = self.guard.objection(call)
        return self._objections[call]

    def _answer(self, call: Call, first: bool) -> str:
        reach = self.reach
        plain = reach.pair.disclosed(call) if reach else call
        if plain or not reach:
            return f"Not run. {self._objection(plain)} Make the call again if you are sure."
        return reach.pair.answer(call, self.conversation, reach.rank, reach.shown, first and self.hidden_calls == 1)


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return {key: _added(total.get(key), more.get(key)) for key in total | more}
    if isinstance(total, int | float) and isinstance(more, int | float) and not isinstance(more, bool):
        return total + more
    return total if more is None else more
