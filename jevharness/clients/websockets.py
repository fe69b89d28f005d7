"""OpenAI's WebSocket connections do not go through `request()`. All that they ask of a client is its URL for them."""

from __future__ import annotations

from contextvars import ContextVar
from functools import wraps
from typing import Any

from jevharness.conversation import Json
from jevharness.harness import Harness

_URL = "websocket_base_url"
_is_copying = ContextVar("jevharness_copying", default=False)
"""Copying a client reads that URL too."""


def noting_websockets(kind: Any, harness: Harness) -> Json:
    """The members with which a subclass of this kind of client says that a WebSocket is not covered."""

    def get_url(client: Any) -> Any:
        if not _is_copying.get():
            harness.note_uncovered("A WebSocket connection")
        return vars(client).get(_URL)

    def set_url(client: Any, url: Any) -> None:
        vars(client)[_URL] = url

    @wraps(kind.copy)
    def copy(client: Any, **settings: Any) -> Any:
        token = _is_copying.set(True)
        try:
            return kind.copy(client, **settings)
        finally:
            _is_copying.reset(token)

    return {_URL: property(get_url, set_url), "copy": copy, "with_options": copy}
