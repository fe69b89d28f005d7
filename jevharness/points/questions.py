"""From a point, a state and options to the question that a decider gets."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jevharness.config import Point
from jevharness.conversation import Conversation, Message
from jevharness.deciders.question import NO, NONE, YES, Question
from jevharness.formats import format_of

WORDING = {
    "tool": "Which tool should the agent call next?",
    "argument": "Which value should this argument have?",
    "action": "Which action should the agent take next?",
    "terminate": "Is the task finished?",
    "route": "Is a cheaper, weaker model enough for the agent's next step?",
    "reflect": "Is it worth stopping to reflect on this failure before the next step?",
    "memory_write": "Is this observation worth storing in memory?",
    "memory_read": "Should memory be read now, and which entry?",
}
MAY_DECLINE = ("tool", "memory_read")
"""Points at which none of the options is an answer too."""

RECENT_MESSAGES = 16
LINE = 600
MAX_STATE = 12_000
MAX_RULES = 12_000
MAX_OPTIONS = 10_000
MAX_COPIED = 60

_VALUE = re.compile(r"""(?<=['"“`])[^'"”`\n]{2,80}(?=['"”`](?!\w))|[#@]?\w+(?:[-.@+/:]+\w+)*""")


@dataclass(frozen=True)
class Copy:
    """As `options`: the answer is a value that stands in the state. `pattern` is a regular expression for it."""

    pattern: str | None = None

    def values(self, state: str) -> list[str]:
        found = [match[0] for match in re.finditer(self.pattern or _VALUE, state) if match[0]]
        latest_first = dict.fromkeys(reversed(found))
        # Ordinary words are the least likely to be wanted.
        return sorted(latest_first, key=lambda value: value.isalpha() and value.islower())[:MAX_COPIED]


Options = Iterable[Any] | Mapping[Any, str] | Copy | None


def _parsed(state: Any) -> Any:
    if isinstance(state, list | tuple) and state and all(map(_is_message, state)):
        state = {"messages": state}
    if isinstance(state, Mapping) and isinstance(state.get("messages"), list | tuple):
        return format_of(state).parse(state)
    return state


def state_text(state: Any) -> str:
    """Text as it is; a conversation, a request or chat messages as the request and the last steps; else JSON."""
    if isinstance(state := _parsed(state), Conversation):
        first = [message for message in state.messages[:-RECENT_MESSAGES] if message.role == "user"][:1]
        lines = []
        for message in (*first, *state.messages[-RECENT_MESSAGES:]):
            lines += _lines(message)
        state = "\n".join(lines)
    if isinstance(state, str):
        text = state
    else:
        text = json.dumps(state, indent=0, ensure_ascii=False, default=str)
    return _cut(text, MAX_STATE)


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and "role" in value


def _lines(message: Message) -> list[str]:
    lines = []
    if message.text or not message.calls:
        speaker = "result" if message.role == "tool" else message.role
        lines.append(f"{speaker}: {message.text}")
    for call in message.calls:
        lines.append(f"call: {call.name} {call.arguments}")
    return [" ".join(_cut(line, LINE).split()) for line in lines]


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} … {text[-most // 2 :]}"


def name_of(value: Any) -> str:
    """The option that stands for one of the caller's values."""
    if value is None:
        return NONE
    if isinstance(value, bool):
        return YES if value else NO
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def ask(name: str, point: Point, state: Any, options: Options, wording: str = "") -> tuple[Question, dict[str, Any]]:
    """The question, and the caller's value for each of its options."""
    state = _parsed(state)
    text = state_text(state)
    rules = _cut(state.system, MAX_RULES) if isinstance(state, Conversation) else ""
    if isinstance(options, str):
        raise TypeError("options must be a list of options, not one string")
    given: list[Any] = [True, False]
    if isinstance(options, Copy):
        given = options.values(text)
    elif options is not None:
        given = list(options)
    if len(given) > MAX_OPTIONS:
        raise ValueError(f"{len(given):,} options are over the limit of {MAX_OPTIONS:,}")
    if options is not None and given and (name in MAY_DECLINE or point.mode == "trigger"):
        given.append(None)
    values = {name_of(value): value for value in given}
    notes = options if isinstance(options, Mapping) else {}
    described = {option: str((notes and notes.get(value)) or "")[:LINE] for option, value in values.items()}
    return Question(name, wording or point.question or WORDING[name], text, described, rules), values
