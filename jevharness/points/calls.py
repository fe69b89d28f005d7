"""The tool and argument points as questions about a conversation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.config import Point
from jevharness.conversation import Call, Conversation, Tool
from jevharness.deciders.question import NO, NONE, YES, Question
from jevharness.points.questions import Copy, ask, name_of, state_text


def tool_options(conversation: Conversation) -> dict[str, str]:
    return {name: tool.description for name, tool in conversation.tools.items()}


def argument_wording(tool: Tool, parameter: str) -> str:
    note = _schema(tool, parameter).get("description") or ""
    return f"The agent calls {tool.name}. Which value should {parameter} have? {note}".strip()


def argument_options(tool: Tool, parameter: str, state: str) -> list[Any]:
    """An enum's members, yes and no, or values from the state. Empty for lists and objects."""
    schema = _schema(tool, parameter)
    kind = schema.get("type", "string")
    if isinstance(schema.get("enum"), list):
        return list(schema["enum"])
    if kind == "boolean":
        return [True, False]
    if kind in ("integer", "number"):
        numbers: list[float] = []
        for text in Copy(r"(?<![\w.-])\d{1,15}(?:\.\d+)?(?![\w-])").values(state):
            if "." not in text:
                numbers.append(int(text))
            elif kind == "number":
                numbers.append(float(text))
        return numbers
    if kind == "string":
        return Copy().values(state)
    return []


def argument_questions(conversation: Conversation, call: Call) -> Iterator[tuple[str, list[Any], Any]]:
    """The wording, the options and the value given, for each argument that is among its options."""
    if tool := conversation.tools.get(call.name):
        state = state_text(conversation)
        for parameter, value in call.parsed.items():
            options = argument_options(tool, parameter, state)
            if name_of(value) in map(name_of, options):
                yield argument_wording(tool, parameter), options, value


def answered_at(name: str, point: Point, whole: Conversation, step: int) -> list[tuple[Question, str]]:
    """What the tool, argument or terminate point asks before a recorded step, and what the agent's answer was."""
    state = whole.before(step)
    calls = whole.messages[step].calls
    if name == "tool":
        question, _ = ask(name, point, state, tool_options(state))
        return [(question, calls[0].name if calls else NONE)]
    if name == "terminate":
        question, _ = ask(name, point, state, None)
        return [(question, NO if calls else YES)]
    answered = []
    for call in calls:
        for wording, options, value in argument_questions(state, call):
            question, _ = ask(name, point, state, options, wording)
            answered.append((question, name_of(value)))
    return answered


def _schema(tool: Tool, parameter: str) -> dict[str, Any]:
    schema = (tool.parameters.get("properties") or {}).get(parameter)
    return schema if isinstance(schema, dict) else {}
