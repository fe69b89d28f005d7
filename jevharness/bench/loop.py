"""An ordinary tool-calling loop in the gym, and what it measured of one episode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from jevharness.conversation import Json, Message
from jevharness.formats.chat import CHAT, render_message
from jevharness.gym.tasks import Task
from jevharness.gym.world import MAX_TURNS, World

Ask = Callable[[Json], Json]
"""From a chat request to its reply."""


@dataclass
class TaskRun:
    success: bool = False
    turns: int = 0
    llm_calls: int = 0
    tokens: int = 0
    messages: list[Json] = field(default_factory=list)
    local_steps: list[tuple[float, str, float]] = field(default_factory=list)
    """Each one's confidence, its label, and the milliseconds that it took."""


def run_task(
    ask: Ask,
    task: Task,
    request: Json,
    strict: bool = True,
    watch: Callable[[World, Json, Message], None] = lambda *_: None,
) -> TaskRun:
    """`request` holds the model and the tools. `watch` sees each of the agent's messages before the world does."""
    world = World(task, strict)
    run = TaskRun()
    run.messages = [{"role": "system", "content": task.variant.policy}, {"role": "user", "content": task.opening}]
    while world.success is None and run.turns < MAX_TURNS:
        asked = request | {"messages": list(run.messages)}
        message = CHAT.parse_reply(ask(asked)).message
        watch(world, asked, message)
        run.messages += map(render_message, (message, *world.respond(message)))
        run.turns += 1
    run.success = bool(world.success)
    return run
