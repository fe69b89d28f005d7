"""Answer an LLM agent's routine steps with a small, calibrated local model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jevharness.clients import wrap as wrap
    from jevharness.conversation import Conversation as Conversation
    from jevharness.conversation import is_local_id as is_local_id
    from jevharness.deciders import Decider as Decider
    from jevharness.deciders import Proposal as Proposal
    from jevharness.deciders.question import Answerer as Answerer
    from jevharness.deciders.question import Question as Question
    from jevharness.errors import ConfigError as ConfigError
    from jevharness.errors import JevharnessError as JevharnessError
    from jevharness.harness import Harness as Harness
    from jevharness.pipeline.verdict import Verdict as Verdict
    from jevharness.points.modes import Decision as Decision
    from jevharness.points.questions import Copy as Copy
    from jevharness.retrieval.index import ToolIndex as ToolIndex
    from jevharness.retrieval.llm import LLMPlanner as LLMPlanner
    from jevharness.retrieval.llm import LLMSelector as LLMSelector
    from jevharness.retrieval.local import LocalLLM as LocalLLM
    from jevharness.retrieval.paper import paper_index as paper_index
    from jevharness.retrieval.stages import Candidate as Candidate
    from jevharness.retrieval.stages import Found as Found
    from jevharness.retrieval.stages import Planner as Planner
    from jevharness.retrieval.stages import Retriever as Retriever
    from jevharness.retrieval.stages import Selector as Selector
    from jevharness.retrieval.stages import Step as Step
    from jevharness.retrieval.usage import Usage as Usage

_MODULES = {
    "wrap": "clients",
    "Harness": "harness",
    "Verdict": "pipeline.verdict",
    "Conversation": "conversation",
    "is_local_id": "conversation",
    "Copy": "points.questions",
    "Decision": "points.modes",
    "Question": "deciders.question",
    "Answerer": "deciders.question",
    "Decider": "deciders",
    "Proposal": "deciders",
    "ToolIndex": "retrieval.index",
    "LLMPlanner": "retrieval.llm",
    "LLMSelector": "retrieval.llm",
    "LocalLLM": "retrieval.local",
    "paper_index": "retrieval.paper",
    "Candidate": "retrieval.stages",
    "Found": "retrieval.stages",
    "Planner": "retrieval.stages",
    "Retriever": "retrieval.stages",
    "Selector": "retrieval.stages",
    "Step": "retrieval.stages",
    "Usage": "retrieval.usage",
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
