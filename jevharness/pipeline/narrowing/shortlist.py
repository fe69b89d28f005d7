"""Which tools a conversation gets. Serving and `audit` both use this."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from jevharness.conversation import Conversation

PAIR = 2

_NONCE = re.compile(r"(?<![\w-])(?:[\w-]*\d[\w-]*|[A-Za-z]{20,})", re.ASCII)


def opening(conversation: Conversation) -> Conversation:
    """Up to the first reply to the user. The list depends on nothing later, so that it never changes."""
    messages = conversation.messages
    asked = next((index for index, message in enumerate(messages) if message.role == "user"), len(messages))
    end = next((index for index in range(asked, len(messages)) if messages[index].role == "assistant"), len(messages))
    return conversation.with_messages(messages[:end])


def _without_nonces(conversation: Conversation) -> Conversation:
    """Times and ids in a prompt change with each request, and must not change the list."""
    return replace(conversation, system=_NONCE.sub("", conversation.system))


def choose(
    conversation: Conversation, room: int, pinned: Iterable[str], rank: Callable[[Conversation, int], Sequence[str]]
) -> list[str]:
    """Pinned and already used tools, and the best for the opening in the `room` that the pair and the pinned leave."""
    tools = conversation.tools
    kept = [name for pattern in pinned for name in tools if fnmatchcase(name, pattern)]
    best = [name for name in rank(_without_nonces(opening(conversation)), room) if name not in kept]
    used = [call.name for call in reversed(conversation.calls) if call.name in tools]
    missing = [name for name in dict.fromkeys(used) if name not in kept]
    room = max(1, room - PAIR - len(set(kept)))
    chosen = list(dict.fromkeys([*missing, *best]))[: max(room, len(missing) + 1)]
    return list(dict.fromkeys([*kept, *chosen]))
