"""Answer an LLM agent's routine steps with a small, calibrated local model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jevharness.clients import wrap as wrap
    from jevharness.conversation import Conversation as Conversation
    from jevharness.conversation import is_local_id as is_local_id
    from jevharness.deciders import Decider as Decider
    from jevharness.deciders import Proposal as Proposal
    from jevharness.errors import ConfigError as ConfigError
    from jevharness.errors import JevharnessError as JevharnessError
    from jevharness.harness import Harness as Harness
    from jevharness.retrieval.index import ToolIndex as ToolIndex
    from jevharness.verdict import Verdict as Verdict

_MODULES = {
    "wrap": "clients",
    "Harness": "harness",
    "Verdict": "verdict",
    "Conversation": "conversation",
    "is_local_id": "conversation",
    "Decider": "deciders",
    "Proposal": "deciders",
    "ToolIndex": "retrieval.index",
    "ConfigError": "errors",
    "JevharnessError": "errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'jevharness' has no attribute {name!r}")
    return getattr(import_module(f"jevharness.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
