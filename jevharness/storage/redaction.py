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
        calls = [call._replace(arguments=canonical(redacted_arguments(call.parsed, redact))) for call in value.calls]
        return value._replace(text=redacted(value.text, redact), calls=tuple(calls))
    if isinstance(value, dict):
        return {redacted(key, redact) if keys else key: redacted(item, redact, keys) for key, item in value.items()}
    return [redacted(item, redact, keys) for item in value] if isinstance(value, list | tuple) else value


def redacted_arguments(value: Any, redact: Redact | None) -> Any:
    """A card or phone number may be given as a number. It becomes text if `redact` changes its digits."""
    if redact is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        digits = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        changed = redacted(digits, redact)
        return value if changed == digits else changed
    if isinstance(value, dict):
        return {redacted(key, redact): redacted_arguments(item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted_arguments(item, redact) for item in value]
    return redacted(value, redact)
