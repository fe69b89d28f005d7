"""Which tools a conversation gets. Serving and `audit` both use this."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from jevharness.calibration.costs import USUAL_COSTS, Meter
from jevharness.config import MaxTools
from jevharness.conversation import Conversation, Toolset
from jevharness.pipeline.narrowing.pair import MAX_FOUND, PAIR

USUAL_LIST = 20
MAX_TEXT = 1500
MIN_SIZE = 6000
"""A smaller catalogue is little more than the pair and the shortest prefix that a provider caches."""

_NONCE = re.compile(r"(?<![\w-])(?:[\w-]*\d[\w-]*|[A-Za-z]{20,})", re.ASCII)


def opening(conversation: Conversation) -> Conversation:
    """Up to the first reply to the user. The list depends on nothing later, so that it never changes."""
    messages = conversation.messages
    asked = next((index for index, message in enumerate(messages) if message.role == "user"), len(messages))
    end = next((index for index in range(asked, len(messages)) if messages[index].role == "assistant"), len(messages))
    return conversation.with_messages(messages[:end])


def pinned_in(tools: Collection[str], patterns: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in tools if fnmatchcase(name, pattern)))


def cap_of(max_tools: MaxTools) -> int | None:
    return max_tools if isinstance(max_tools, int) else None


def may_narrow(tools: Toolset, max_tools: MaxTools) -> bool:
    if max_tools == "auto":
        return len(tools) > PAIR + 1 and tools.size > MIN_SIZE
    return max_tools is not None and len(tools) > max_tools


def must_pay(conversation: Conversation) -> bool:
    """Whether a list pays even in two calls with a search, against a catalogue that is always cached."""
    tools = conversation.tools
    whole = Meter(USUAL_COSTS, tools.size + len(conversation.system), warm=tools.size + len(conversation.system))
    short = Meter(USUAL_COSTS, (USUAL_LIST + MAX_FOUND) * tools.size // len(tools) + len(conversation.system))
    for meter in (whole, whole, short, short, short):
        meter.call(0)
    return short.cost < whole.cost


def opening_text(conversation: Conversation) -> str:
    return _clipped("\n".join(message.text for message in opening(conversation).messages if message.role == "user"))


def users_turn(conversation: Conversation) -> int | None:
    """The position of the user's latest message, if the LLM has not yet answered it."""
    for index in range(conversation.last, -1, -1):
        message = conversation.messages[index]
        if message.role == "user":
            return index
        if message.role == "assistant" and not message.local:
            break
    return None


def turn_text(conversation: Conversation) -> str:
    """The user's latest words, after those that they answer, since "yes" names no tool."""
    last = users_turn(conversation) or 0
    spoken = [message for message in conversation.messages[max(last - 1, 0) : last + 1] if message.role != "tool"]
    return "\n".join(_clipped(message.text) for message in spoken)


def _clipped(text: str) -> str:
    """A request may stand before or after a long document."""
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[: MAX_TEXT // 2]}\n{text[-MAX_TEXT // 2 :]}"


def _without_nonces(conversation: Conversation) -> Conversation:
    """Times and ids in a prompt change with each request, and must not change the list."""
    return replace(conversation, system=_NONCE.sub("", conversation.system))


def choose(
    conversation: Conversation, room: int, pinned: Iterable[str], rank: Callable[[Conversation, int], Sequence[str]]
) -> list[str]:
    """Pinned and already used tools, and the best for the opening in the `room` that the pair and the pinned leave."""
    tools = conversation.tools
    kept = pinned_in(tools, pinned)
    best = [name for name in rank(_without_nonces(opening(conversation)), room) if name not in kept]
    used = [call.name for call in reversed(conversation.calls) if call.name in tools]
    missing = [name for name in dict.fromkeys(used) if name not in kept]
    room = max(1, room - PAIR - len(set(kept)))
    chosen = list(dict.fromkeys([*missing, *best]))[: max(room, len(missing) + 1)]
    return list(dict.fromkeys([*kept, *chosen]))
