"""A hook for SWE-agent that journals its steps, guards its actions, and has it reflect on failures."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jevharness import Decision, Harness, JevharnessError, Verdict

FAILURE = r"Traceback \(most recent|\w*Error:|\berror:|\bFAILED\b|command not found|No such file"
"""SWE-agent does not give hooks an action's exit code."""
REFLECT = "The output below shows a failure. Before your next action, say why, and what you will do differently."
# A hook can neither skip nor change the LLM's call, so the journal must not say that either happened.
_RECORD_ONLY = {
    "points": {
        "tool": {"mode": "shadow", "force": False},
        "argument": {"mode": "shadow"},
        "terminate": {"mode": "shadow"},
        "route": {"mode": "shadow", "cheap_model": ""},
    },
    "retrieval": {"max_tools": None},
    "control": 0,
}

Message = dict[str, Any]


class JevharnessHook:
    """For `agent.add_hook`, one for each agent. Set `journal=False` if the proxy already records the LLM's calls."""

    def __init__(self, home: str | Path | None = None, *, journal: bool = True, failure: str = FAILURE) -> None:
        self.harness = Harness(home)
        self._recorder = Harness(home, _RECORD_ONLY) if journal else None
        self._failure = re.compile(failure)
        self._messages: list[Message] = []
        self._verdict: Verdict | None = None
        self._unreflected: Decision | None = None
        self._blocked = False
        self._reported: set[str] = set()

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Stands in for `AbstractAgentHook`, which cannot be a dependency because SWE-agent is not on PyPI."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda **_: None

    @property
    def episode(self) -> str:
        """The instance's id, which outcomes are recorded under."""
        return str(self._agent.traj_path.stem)

    def on_init(self, *, agent: Any) -> None:
        self._agent = agent

    def on_model_query(self, *, messages: list[Message], agent: str) -> None:
        self._messages = [_as_chat(message) for message in messages]
        if self._recorder:
            tools = self._agent.tools.config
            request = {"model": self._agent.model.config.name, "messages": self._messages}
            with self._recorder.episode(self.episode):
                offered = {"tools": tools.tools} if tools.use_function_calling else {}
                self._verdict = self._recorder.before_llm(request | offered, "chat")

    def on_actions_generated(self, *, step: Any) -> None:
        reply = _as_chat({"role": "assistant", "content": step.output, "tool_calls": step.tool_calls})
        if self._recorder and self._verdict:
            self._recorder.after_llm(self._verdict, {"choices": [{"index": 0, "message": reply}]})
        self._messages = [*self._messages, reply]
        step.extra_info["jevharness"] = {}
        decision = self._decide("allow_call", self._messages, step, proposed=True)
        self._blocked = bool(decision and not decision.approved)
        if decision and self._blocked:
            # Raising would count as a format error, and a few of those end the run.
            step.extra_info["jevharness"]["blocked"] = step.action
            step.action = f"echo {shlex.quote(f'Not run. {decision.objection}')}"

    def on_action_executed(self, *, step: Any) -> None:
        unreflected = self._unreflected
        self._unreflected = None
        if self._blocked:
            return
        failed = bool(self._failure.search(step.observation))
        if unreflected:
            # Reflection was called for if, without it, the agent failed again.
            self.harness.label(unreflected, failed)
        if not failed:
            return
        result = {"role": "tool" if step.tool_call_ids else "user", "content": step.observation}
        state = [*self._messages, _as_chat(result | {"tool_call_ids": step.tool_call_ids})]
        decision = self._decide("reflect", state, step)
        # `fire` alone is also true when nothing was decided, and SWE-agent does not reflect by itself.
        if decision and decision.decided and decision.fire:
            # First, because a long observation loses its end.
            step.observation = f"{REFLECT}\n\n{step.observation}"
            self.harness.taken(decision, True)
        else:
            self._unreflected = decision

    def on_run_done(self, **_: Any) -> None:
        self._unreflected = None
        self.harness.flush()
        if self._recorder:
            self._recorder.flush()

    def _decide(self, point: str, state: list[Message], step: Any, **proposed: Any) -> Decision | None:
        try:
            with self.harness.episode(self.episode):
                decision = self.harness.decide(point, state, **proposed)
        except (ValueError, JevharnessError) as error:
            # SWE-agent ends the run at any exception in a hook.
            if point not in self._reported:
                self._reported.add(point)
                logging.getLogger("jevharness").warning("Carrying on without %s: %s", point, error)
            return None
        step.extra_info["jevharness"][point] = decision.id
        return decision


def _as_chat(entry: Message) -> Message:
    message = {"role": entry["role"], "content": entry["content"]}
    if entry["role"] == "tool":
        return message | {"tool_call_id": entry["tool_call_ids"][0]}
    if entry.get("tool_calls"):
        return message | {"tool_calls": entry["tool_calls"]}
    return message
