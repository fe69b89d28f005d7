"""DecisionGym for training: the script's episodes, with or without a mistake, and episodes that a policy plays."""

from __future__ import annotations

import random
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

from jevharness.config import Points
from jevharness.conversation import Call, Conversation, Episode, Message, canonical
from jevharness.deciders.question import NONE, Question
from jevharness.formats.format import parse_tools
from jevharness.gym.catalogue import ASK, TERMINATE, catalogue
from jevharness.gym.scripted import next_message
from jevharness.gym.tasks import VARIANTS, make_task
from jevharness.gym.world import MAX_TURNS, World
from jevharness.points.calls import argument_options, argument_wording, tool_options
from jevharness.points.questions import Copy, ask, state_text

MARK = "gym training"
"""Starts every seed, which keeps these tasks apart from those that `bench gym` calibrates and evaluates on."""
MIN_ARGUMENT_CONFIDENCE = 0.7

Pick = tuple[str, float]
"""The option that a policy took, and the confidence of its answer."""


def _begin(seed: str) -> tuple[World, Conversation]:
    task = make_task(seed, VARIANTS["base"])
    opening = (Message("user", task.opening),)
    return World(task), Conversation(opening, task.variant.policy, parse_tools(catalogue().tools))


def _after(world: World, state: Conversation, message: Message) -> Conversation:
    return state.with_messages([*state.messages, message, *world.respond(message)])


def _calling(name: str, arguments: dict[str, Any], state: Conversation) -> Message:
    return Message("assistant", calls=(Call(f"step{len(state.messages)}", name, canonical(arguments)),))


def scripted_episode(seed: str, slip: tuple[int, random.Random] | None = None) -> Episode:
    """`slip` is the turn at which a wrong lookup is made. The script then recovers in the real environment."""
    (world, state) = _begin(seed)
    start = 0
    for turn in range(MAX_TURNS):
        if world.success is not None:
            break
        if slip and turn == slip[0]:
            state = _after(world, state, _wrong_lookup(state, slip[1]))
            start = len(state.messages)
        state = _after(world, state, next_message(state))
    return Episode(state, task_id=seed, success=bool(world.success), start=start)


def with_mistake(episode: Episode, rng: random.Random) -> Episode | None:
    again = scripted_episode(episode.task_id, (rng.randrange(len(episode.steps)), rng))
    return again if again.success else None


def _wrong_lookup(state: Conversation, rng: random.Random) -> Message:
    """The right tool with a wrong value, or another tool."""
    (right,) = next_message(state).calls
    reads = catalogue().read_only
    if right.name in reads and rng.random() < 0.5:
        name = right.name
        given = {}
    else:
        name = rng.choice([name for name in reads if name != right.name])
        given = right.parsed
    values = [value for value in Copy().values(state_text(state)) if value not in right.parsed.values()]
    required = state.tools[name].parameters["required"]
    return _calling(name, {name: given.get(name) or rng.choice(values) for name in required}, state)


@dataclass
class Rollout:
    choices: list[tuple[Question, str]] = field(default_factory=list)
    """What the policy was asked and what it took, in order."""
    success: bool = False
    llm_calls: int = 0
    irreversible: bool = False


def roll_out(seed: str, points: Points) -> Generator[Question, Pick, Rollout]:
    """The policy picks every tool. The script, standing in for the LLM, is called for a step that has no tool or
    would repeat a call, and to fill in free text and doubtful arguments with the tool fixed."""
    (world, state) = _begin(seed)
    played = Rollout()
    for _ in range(MAX_TURNS):
        if world.success is not None:
            break
        question, _values = ask("tool", points.tool, state, tool_options(state))
        name, _confidence = yield question
        played.choices.append((question, name))
        message = None if name == NONE else (yield from _call(name, state, points, played))
        if message is None:
            message = next_message(state)
            played.llm_calls = played.llm_calls + 1
        state = _after(world, state, message)
    played.success = bool(world.success)
    played.irreversible = world.spoiled
    return played


def _call(name: str, state: Conversation, points: Points, played: Rollout) -> Generator[Question, Pick, Message | None]:
    tool = state.tools[name]
    arguments = {}
    doubtful = []
    for parameter in tool.parameters["required"]:
        if name in (ASK, TERMINATE):
            options = []
        else:
            options = argument_options(tool, parameter, state_text(state))
        arguments[parameter] = ""
        confidence = 0.0
        if options:
            question, values = ask("argument", points.argument, state, options, argument_wording(tool, parameter))
            option, confidence = yield question
            arguments[parameter] = values[option]
            played.choices += [(question, option)] * (confidence >= MIN_ARGUMENT_CONFIDENCE)
        doubtful += [parameter] * (confidence < MIN_ARGUMENT_CONFIDENCE)
    if doubtful:
        # Made to use a tool that it would not have chosen, the script has no better values than the policy.
        (own,) = next_message(state).calls
        arguments |= {name: own.parsed[name] for name in doubtful if name in own.parsed}
        played.llm_calls += 1
    message = _calling(name, arguments, state)
    if doubtful or all(message.calls[0].key != made.key for made in state.calls):
        return message
    return None
