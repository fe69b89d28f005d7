"""Recognises OpenAI's and Anthropic's clients, and gives one a class with our `request()`."""

from __future__ import annotations

import inspect
import sys
from typing import Any, TypeVar

from jevharness.clients.shells import Async, Sync, Wrapped
from jevharness.clients.websockets import noting_websockets
from jevharness.errors import JevharnessError
from jevharness.harness import Harness

Client = TypeVar("Client")
_HOOKS = ("request", "_process_response", "_maybe_override_cast_to", "_make_sse_decoder", "copy")
_RESOURCES = ("chat.completions", "responses", "messages", "beta.messages")


def _resources(client: Any) -> list[Any]:
    found = []
    for path in _RESOURCES:
        resource = client
        for name in path.split("."):
            resource = getattr(resource, name, None)
        if hasattr(resource, "_client"):
            found.append(resource)
    return found


def _package(kind: type) -> str | None:
    bases = (base.__module__.partition(".")[0] for base in kind.__mro__ if base.__name__ == "BaseClient")
    return next((package for package in bases if package in ("openai", "anthropic")), None)


def client_inside(client: Any) -> Any:
    """The SDK client that this object is, or that it forwards to, as tracing wrappers do."""
    return next((resource._client for resource in _resources(client) if _package(type(resource._client))), None)


def accepts(client: Any) -> bool:
    return client_inside(client) is not None


def harness_of(client: Any) -> Harness | None:
    inner = client_inside(client)
    return inner._harness if isinstance(inner, Wrapped) else None


def require_hooks(package: str, holder: Any, hooks: tuple[str, ...]) -> None:
    if missing := [hook for hook in hooks if not callable(getattr(holder, hook, None))]:
        raise JevharnessError(
            f"This version of {package} lacks {', '.join(missing)}, which jevharness relies on. "
            "Upgrade jevharness, or use `jevharness serve`."
        )


def wrap_client(client: Client, harness: Harness) -> Client:
    inner = client_inside(client)
    kind = inner._unwrapped if isinstance(inner, Wrapped) else type(inner)
    require_hooks(str(_package(kind)), kind, _HOOKS)
    # A tracer's patches are bound to the client that it was given, and a copy would lose them.
    patched = any(not {"create", "parse", "stream"}.isdisjoint(vars(resource)) for resource in _resources(inner))
    if id(client) == id(inner) and not patched:
        client = inner = inner.copy()
    shell = Async if inspect.iscoroutinefunction(kind.request) else Sync
    prepare = getattr(sys.modules[f"{_package(kind)}._utils"], "prepare_request_data", None)
    members = {
        "request": shell.request,
        "_process_response": shell._process_response,
        "_prepare": prepare and staticmethod(prepare),
        "_harness": harness,
        "_unwrapped": kind,
    }
    if _package(kind) == "openai":
        members |= noting_websockets(kind, harness)
    # Python changes an object's class only to one whose first base has the same layout.
    inner.__class__ = type(kind.__name__, (kind, shell), members)
    return client
