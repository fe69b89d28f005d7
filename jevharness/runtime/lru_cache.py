"""The latest entries of a mapping, kept without a lock so that a fork cannot leave one held."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LRUCache(Generic[Value]):
    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[str, Value] = OrderedDict()

    def get(self, key: str) -> Value | None:
        with suppress(KeyError):
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: str, value: Value) -> Value:
        self._entries[key] = value
        with suppress(KeyError):
            while len(self._entries) > self._most:
                self._entries.popitem(last=False)
        return value
