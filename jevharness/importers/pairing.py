"""Ids for the calls and results that a log left without."""

from __future__ import annotations

from collections.abc import Sequence

from jevharness.conversation import Call, Message, is_local_id

_MADE_UP = "unnamed_"


def paired(messages: Sequence[Message], names: Sequence[str | None] = ()) -> tuple[Message, ...]:
    """Each result answers the first open call of its tool, if `names` has the tool at the result's position.

    An id that is made up depends only on its position, so that every request that repeats a history agrees on it.
    """
    ids = [message.call_id for message in messages if message.role == "tool"]
    if all(ids) and all(call.id for message in messages for call in message.calls):
        return tuple(messages)
    result = list(messages)
    waiting: list[Call] = []
    asker = 0
    for index, message in enumerate(messages):
        if message.calls:
            waiting = [call._replace(id=call.id or f"{_MADE_UP}{index}_{n}") for n, call in enumerate(message.calls)]
            asker = index
            result[index] = message._replace(calls=tuple(waiting))
        elif message.role == "tool" and (call := _answered(message, names[index] if names else None, waiting)):
            waiting.remove(call)
            if is_local_id(message.call_id):
                calls = list(result[asker].calls)
                for position, other in enumerate(calls):
                    if other is call:
                        calls[position] = call._replace(id=message.call_id)
                result[asker] = result[asker]._replace(calls=tuple(calls))
            else:
                result[index] = message._replace(call_id=call.id)
    return tuple(result)


def _answered(result: Message, name: str | None, waiting: list[Call]) -> Call | None:
    fitting = [call for call in waiting if call.id == result.call_id]
    if not fitting:
        fitting = [call for call in waiting if not result.call_id or call.id.startswith(_MADE_UP)]
    return min(fitting, key=lambda call: call.name != name, default=None)
