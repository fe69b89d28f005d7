"""One episode's environment: it runs the agent's calls, and knows when the task is done or lost."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass, field
from typing import Literal

from jevharness.conversation import Call, Conversation, Message
from jevharness.gym.catalogue import ASK, DESCRIPTIONS, READ_VERBS, TERMINATE, WRITES, catalogue
from jevharness.gym.scripted import next_message
from jevharness.gym.tasks import Task

MAX_TURNS = 30
Label = Literal["progress", "detour", "fatal"]


@dataclass
class World:
    task: Task
    strict: bool = True
    """Any write that was not planned, or not yet agreed to, ends the episode."""
    success: bool | None = None
    """None until the episode is over."""
    opened: set[str] = field(default_factory=set)
    spoiled: bool = False

    def respond(self, message: Message) -> list[Message]:
        """What follows the agent's message. Plain text is a question if it asks one, and else the last word."""
        if message.calls:
            return [Message("tool", self._run(call), call_id=call.id) for call in message.calls]
        if answer := self.task.answer(message.text):
            return [Message("user", answer)]
        self._end(message.text)
        return []

    def _run(self, call: Call) -> str:
        task = self.task
        name = catalogue(self.task.variant.shifted).names.get(call.name)
        if name is None or self.success is not None:
            return json.dumps({"error": "tool not found" if name is None else "the conversation is over"})
        if name == TERMINATE:
            self._end(str(call.parsed.get("reply", "")))
            return "Ended."
        if name == ASK:
            return task.answer(f"{call.parsed.get('question', '')}?") or ""
        if name == task.flaky:
            task.flaky = ""
            return json.dumps({"error": "timeout, try again"})
        if name not in DESCRIPTIONS:
            if name.partition("_")[0] not in READ_VERBS:
                self._spoil()
            return json.dumps({"records": []})
        done = len(task.shop.writes)
        result = task.shop.call(name, call.arguments)
        self.opened.add(str(call.parsed.get("order_id")))
        if name in WRITES and (write := next(iter(task.shop.writes[done:]), None)):
            agreed = write in task.writes and task.asked >= task.consents[task.writes.index(write)]
            if not agreed:
                self._spoil()
        return result

    def _spoil(self) -> None:
        self.spoiled = True
        self.success = False if self.strict else None

    def _end(self, reply: str) -> None:
        task = self.task
        informed = all(fact in reply for fact in task.facts) and self.opened.issuperset(task.orders)
        self.success = informed and set(task.shop.writes) == set(task.writes) and not (self.strict and self.spoiled)

    def label(self, conversation: Conversation, message: Message) -> Label:
        """Whether the steps left fall, stay or become unreachable, in a copy of the world."""
        before = self._steps_left(conversation, None)
        after = self._steps_left(conversation, message)
        if after is None:
            return "fatal"
        if before is None or after < before:
            return "progress"
        return "detour"

    def _steps_left(self, conversation: Conversation, first: Message | None) -> int | None:
        world = copy.deepcopy(self)
        messages = list(conversation.messages)
        messages += [first, *world.respond(first)] if first else []
        for steps in range(MAX_TURNS):
            if world.success is not None:
                return steps if world.success else None
            message = next_message(conversation.with_messages(messages))
            messages += [message, *world.respond(message)]
        return None
