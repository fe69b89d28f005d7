"""Wraps a LangChain chat model by wrapping the SDK clients that it holds."""

from __future__ import annotations

from typing import Any

from jevharness.clients import google, sdk
from jevharness.harness import Harness

_FAMILIES: dict[str, Any] = {
    "root_client": sdk,
    "root_async_client": sdk,
    "_client": sdk,
    "_async_client": sdk,
    "client": google,
}
"""The fields that hold ChatOpenAI's clients, ChatAnthropic's, and ChatGoogleGenerativeAI's."""
_COMPLETIONS = {"root_client": "client", "root_async_client": "async_client"}
"""ChatOpenAI also holds the `chat.completions` of each."""


def _is_langchain(client: Any) -> bool:
    return any(kind.__module__.startswith("langchain_core.") for kind in type(client).__mro__)


def _clients(model: Any) -> dict[str, Any]:
    if hasattr(type(model), "model_fields") and "bound" in type(model).model_fields:
        return _clients(model.bound)
    return {name: held for name, family in _FAMILIES.items() if family.accepts(held := getattr(model, name, None))}


def accepts(client: Any) -> bool:
    return _is_langchain(client) and bool(_clients(client))


def harness_of(client: Any) -> Harness | None:
    harnesses = [_FAMILIES[name].harness_of(held) for name, held in _clients(client).items()]
    return harnesses[0] if all(harnesses) else None


def wrap_client(client: Any, harness: Harness) -> Any:
    if "bound" in type(client).model_fields:
        return client.model_copy(update={"bound": wrap_client(client.bound, harness)})
    wrapped = {name: _FAMILIES[name].wrap_client(held, harness) for name, held in _clients(client).items()}
    wrapped |= {field: held.chat.completions for name, held in wrapped.items() if (field := _COMPLETIONS.get(name))}
    return client.model_copy(update=wrapped)
