"""The user's function that takes secrets out of text before it is stored."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

from jevharness.conversation import Message, canonical
from jevharness.errors import ConfigError

Redact = Callable[[str], str]


def load_redact(name: str) -> Redact | None:
    try:
        function = pkgutil.resolve_name(name) if name else None
    except Exception as error:
        raise ConfigError(f"journal.redact: {name!r} cannot be imported: {error}. Use module:function.") from None
    if name and not callable(function):
        raise ConfigError(f"journal.redact: {name!r} is not a function. Use module:function.")
    return function


def redacted(value: Any, redact: Redact | None, keys: bool = False) -> Any:
    """Every text in a value. If `redact` fails, so does the write: nothing is stored unredacted."""
    if redact is None:
        return value
    if isinstance(value, str):
        if not isinstance(text := redact(value), str):
            raise TypeError("the redaction hook must return text")
        return text
    if isinstance(value, Message):
        calls = tuple(call._replace(arguments=canonical(redacted(call.parsed, redact, True))) for call in value.calls)
        return value._replace(text=redacted(value.text, redact), calls=calls)
    if isinstance(value, dict):
        return {redacted(key, redact) if keys else key: redacted(item, redact, keys) for key, item in value.items()}
    return [redacted(item, redact, keys) for item in value] if isinstance(value, list | tuple) else value
