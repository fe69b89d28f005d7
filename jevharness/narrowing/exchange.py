"""One narrowed request, through the turns in which the LLM only uses the pair, to a reply that the caller may see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jevharness.conversation import Conversation, Json
from jevharness.narrowing.editor import Editor, Splice
from jevharness.narrowing.pair import Pair, Rank
from jevharness.wire.format import Format

MAX_HIDDEN_CALLS = 4


@dataclass
class Exchange:
    format: Format
    editor: Editor
    pair: Pair
    listed: list[str]
    conversation: Conversation
    rank: Rank
    shown: set[str]
    """The tools that the LLM has seen in this conversation."""
    pinned: bool
    """The list is already stored for this conversation."""
    hidden_calls: int = 0
    transcript: list[Json] = field(default_factory=list)
    """What really passed, if the caller's reply leaves out more than `Pair.enclosed` can put back."""
    owed: list[Json] = field(default_factory=list)
    """Results of hidden calls in the last turn, which the provider has yet to get."""
    last_id: str = ""
    _usage: Any = None

    def splice(self) -> Splice:
        return self.editor.splice(self.pair.names, self.pair.disclosed)

    def take(self, request: Mapping[str, Any], body: Json) -> tuple[Mapping[str, Any], Json | None]:
        """Given what was sent and the reply: the next request and None, or the reply for the caller."""
        reply = self.format.parse_reply(body)
        self._usage, self.last_id = _added(self._usage, body.get("usage")), reply.id
        hidden = [call for call in reply.message.calls if self.pair.disclosed(call) is None]
        answers = {
            call.id: self.pair.answer(call, self.conversation, self.rank, self.shown, (self.hidden_calls, i) == (1, 0))
            for i, call in enumerate(hidden)
        }
        self.owed = self.editor.results(answers)
        turn = [*self.editor.turn(request, body), *self.owed]
        if hidden or self.transcript:
            self.transcript += turn
        if not hidden or len(hidden) < len(reply.message.calls) or self.hidden_calls == MAX_HIDDEN_CALLS:
            return request, self.editor.visible(body | {"usage": self._usage}, self.pair.disclosed)
        self.hidden_calls += 1
        following = {**request, self.editor.field: [*self.editor.history(request), *turn]}
        if self.hidden_calls == MAX_HIDDEN_CALLS:
            following["tool_choice"] = self.editor.no_tools
        return following, None


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return {key: _added(total.get(key), more.get(key)) for key in total | more}
    if isinstance(total, int | float) and isinstance(more, int | float) and not isinstance(more, bool):
        return total + more
    return total if more is None else more
