"""An ordinary tool-calling loop in the gym, and what it measured of one episode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from jevharness.conversation import Json, Message
from jevharness.formats.chat import CHAT, render_message
from jevharness.gym.desk import Desk
from jevharness.gym.tasks import Task
from jevharness.gym.world import MAX_TURNS, World

MAX_DESK_TURNS = 16

Ask = Callable[[Json], Json]
"""From a chat request to its reply."""


@dataclass
class TaskRun:
    success: bool = False
    turns: int = 0
    llm_calls: int = 0
    tokens: int = 0
    seconds: float = 0
    messages: list[Json] = field(default_factory=list)
    local_steps: list[tuple[float, str, float]] = field(default_factory=list)
    """Each one's confidence, its label, and the milliseconds that it took."""


class Environment(Protocol):
    success: bool | None
    """None until the episode is over."""

    def respond(self, message: Message) -> list[Message]: ...


def run_task(
    ask: Ask,
    task: Task,
    request: Json,
    strict: bool = True,
    watch: Callable[[World, Json, Message], None] = lambda *_: None,
) -> TaskRun:
    """`request` holds the model and the tools. `watch` sees each of the agent's messages before the world does."""
    world = World(task, strict)
    return _run_loop(ask, world, _opened(request, task.variant.policy, task.opening), partial(watch, world), MAX_TURNS)


def run_desk(ask: Ask, desk: Desk, request: Json) -> TaskRun:
    return _run_loop(ask, desk, _opened(request, desk.policy, desk.opening), lambda *_: None, MAX_DESK_TURNS)


def _opened(request: Json, policy: str, opening: str) -> Json:
    return request | {"messages": [{"role": "system", "content": policy}, {"role": "user", "content": opening}]}


def _run_loop(
    ask: Ask, world: Environment, request: Json, watch: Callable[[Json, Message], None], max_turns: int
) -> TaskRun:
    run = TaskRun(messages=request["messages"])
    while world.success is None and run.turns < max_turns:
        asked = request | {"messages": list(run.messages)}
        message = CHAT.parse_reply(ask(asked)).message
        watch(asked, message)
        run.messages += map(render_message, (message, *world.respond(message)))
        run.turns += 1
    run.success = bool(world.success)
    return run
