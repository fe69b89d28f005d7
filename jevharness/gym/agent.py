"""An ordinary tool-calling loop. It knows nothing of jevharness."""

from __future__ import annotations

from typing import Any, NamedTuple

from jevharness.gym.shop import POLICY, TOOLS
from jevharness.gym.tasks import Task

MAX_TURNS = 20


class Run(NamedTuple):
    success: bool
    turns: int
    messages: list[Any]


def run_task(client: Any, task: Task) -> Run:
    messages: list[Any] = [{"role": "system", "content": POLICY}, {"role": "user", "content": task.opening}]
    for turn in range(1, MAX_TURNS + 1):
        message = client.chat.completions.create(model="scripted", messages=messages, tools=TOOLS).choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            result = task.shop.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not message.tool_calls:
            if (answer := task.answer(message.content)) is None:
                return Run(task.succeeded(message.content), turn, messages)
            messages.append({"role": "user", "content": answer})
    return Run(False, MAX_TURNS, messages)
