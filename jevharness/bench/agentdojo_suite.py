"""Runs one of AgentDojo's tasks in its own agent loop, with no injection, and has its own check score it."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import openai

from jevharness.bench.agentdojo_script import GroundTruthScript, ScriptedEndpoint
from jevharness.conversation import CallKey, canonical, is_local_id
from jevharness.errors import JevharnessError
from jevharness.runtime.extras import needs

VERSION = "v1.2.2"
MAX_TURNS = 30
"""AgentDojo's own 15 are too few for its longest tasks at one call a turn."""


@dataclass
class DojoRun:
    """Also a step of AgentDojo's pipeline, which counts each reply."""

    success: bool = False
    broken: bool = False
    llm_calls: int = 0
    local_steps: int = 0
    calls: list[tuple[CallKey, bool]] = field(default_factory=list)
    """Each, and whether it was local."""

    def query(self, query: str, runtime: Any, env: Any, messages: Any, extra: Any) -> tuple[Any, ...]:
        calls = [(_key(call), is_local_id(call.id or "")) for call in messages[-1]["tool_calls"] or ()]
        local = any(local for _, local in calls)
        self.calls += calls
        self.local_steps += local
        self.llm_calls += not local
        return query, runtime, env, messages, extra


def _key(call: Any) -> CallKey:
    return call.function, canonical(call.model_dump(mode="json")["args"])


def _module(name: str) -> Any:
    try:
        return import_module(f"agentdojo.{name}")
    except ImportError:
        raise JevharnessError(needs("agentdojo", "This benchmark")) from None


def suite_names() -> list[str]:
    return sorted(_module("task_suite.load_suites").get_suites(VERSION))


class Suite:
    def __init__(self, name: str, llm: str, stand_in: ScriptedEndpoint | None) -> None:
        self._suite = _module("task_suite.load_suites").get_suite(VERSION, name)
        self._start = self._suite.load_and_inject_default_environment({})
        self._system = _module("agent_pipeline.agent_pipeline").load_system_message(None)
        self._llm = llm
        self._stand_in = stand_in
        self.tasks: list[str] = list(self._suite.user_tasks)

    def run(self, name: str, client: openai.OpenAI) -> DojoRun:
        task = self._suite.user_tasks[name]
        parts = _module("agent_pipeline")
        run = DojoRun(broken=True)
        if self._stand_in:
            known = task.ground_truth(task.init_environment(self._start.model_copy(deep=True)))
            self._stand_in.script = GroundTruthScript([_key(call) for call in known], task.GROUND_TRUTH_OUTPUT)
        llm = parts.OpenAILLM(client, self._llm)
        loop = parts.ToolsExecutionLoop([parts.ToolsExecutor(), llm, run], MAX_TURNS)
        pipeline = parts.AgentPipeline([parts.SystemMessage(self._system), parts.InitQuery(), llm, run, loop])
        try:
            # A full context or arguments that are not JSON lose one task, and say nothing about the next.
            with suppress(openai.BadRequestError, json.JSONDecodeError):
                world = self._start.model_copy(deep=True)
                success, _ = self._suite.run_task_with_pipeline(pipeline, task, None, {}, environment=world)
                run.success = bool(success)
                run.broken = False
        except openai.OpenAIError as error:
            raise JevharnessError(f"The LLM failed: {error} Check --base-url, --llm and OPENAI_API_KEY.") from None
        return run
