"""Chooses the states to ask about, each as it was recorded and as jevharness would have served it."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from jevharness.calibration.certify import across_tasks
from jevharness.conversation import Call, Conversation, Episode, Message, digest, is_local_id, new_local_id
from jevharness.learning.served import Serving


class State(NamedTuple):
    conversation: Conversation
    expected: Message
    """What the recording does next."""

    @property
    def fingerprint(self) -> str:
        """The same in every run, although local calls get new ids."""
        conversation = self.conversation
        parts = [conversation.system, conversation.tools.digest]
        for message in (*conversation.messages, self.expected):
            parts += [message.role, message.text, str(message.local)]
            parts += [part for call in message.calls for part in call.key]
        return digest(*parts)


class Case(NamedTuple):
    task: str
    recorded: State
    served: State


class Sample(NamedTuple):
    cases: list[Case]
    skipped: list[State]
    """Where the LLM would not have been asked at all."""
    skipped_per_episode: float


class _Step(NamedTuple):
    """One of the LLM's that remains."""

    recorded: int
    served: int


def draw_sample(
    episodes: Sequence[Episode], serving: Serving, reads: Collection[str], is_narrowed: bool, size: int
) -> Sample:
    """Up to `size` cases, spread over tasks, and a quarter as many skipped calls."""
    chosen = across_tasks([episode for episode in episodes if episode.steps])[: 4 * size]
    examples = _example_results(episodes)
    cases = []
    skipped = []
    count = 0
    for episode, played in zip(chosen, serving.histories(chosen), strict=True):
        history = _completed(played, examples)
        steps = [*_remaining_steps(episode, history)]
        rng = random.Random(episode.task)
        own = []
        for step in _telling(steps, history, reads, is_narrowed, rng):
            recorded = _state(episode, episode.conversation.messages, step.recorded)
            own.append(Case(episode.task, recorded, _state(episode, history, step.served)))
        cases.append(own)
        left_out = sorted(set(episode.steps) - {step.recorded for step in steps})
        count += len(left_out)
        if left_out:
            skipped.append(_state(episode, episode.conversation.messages, rng.choice(left_out)))
    in_turn = [case for rank in zip_longest(*cases) for case in rank if case]
    return Sample(in_turn[:size], skipped[: max(1, size // 4)], count / max(len(chosen), 1))


def _remaining_steps(episode: Episode, history: Sequence[Message]) -> Iterator[_Step]:
    """Replay keeps the order of the LLM's steps, and takes from them only the calls that were made locally."""
    recorded = iter(enumerate(episode.conversation.messages))
    for position, message in enumerate(history):
        if message.role != "assistant" or (message.local and position >= episode.start):
            continue
        index = next(index for index, original in recorded if _is_left_of(message, original))
        if index in episode.steps:
            yield _Step(index, position)


def _is_left_of(message: Message, original: Message) -> bool:
    is_alike = (message.role, message.text, bool(message.calls)) == (original.role, original.text, bool(original.calls))
    return is_alike and set(message.calls) <= set(original.calls)


def _telling(
    steps: list[_Step], history: Sequence[Message], reads: Collection[str], is_narrowed: bool, rng: random.Random
) -> list[_Step]:
    """One step that comes straight after local ones, where a repeat is likeliest, and one that writes."""
    after_local = []
    writing = []
    changed = []
    for step in steps:
        replies = [message for message in history[: step.served] if message.role == "assistant"]
        if not is_narrowed and not any(reply.local for reply in replies):
            continue
        changed.append(step)
        if replies and replies[-1].local:
            after_local.append(step)
        if any(call.name not in reads for call in history[step.served].calls):
            writing.append(step)
    picked = [rng.choice(kind) for kind in (after_local or changed, writing) if kind]
    rng.shuffle(picked)
    return list(dict.fromkeys(picked))


def _state(episode: Episode, history: Sequence[Message], position: int) -> State:
    before = history[:position]
    view = episode.view_after(before)
    return State(episode.conversation.with_messages(view.of(before) if view else before), history[position])


def _example_results(episodes: Sequence[Episode]) -> dict[str, tuple[Call, str]]:
    """For each tool, a call that worked, with a result of middling length."""
    found = defaultdict(list)
    for episode in episodes:
        for index, call in episode.conversation.answers.items():
            result = episode.conversation.messages[index]
            if not result.failed and result.text.strip():
                found[call.name].append((call, result.text))
    return {name: sorted(own, key=lambda pair: len(pair[1]))[len(own) // 2] for name, own in found.items()}


def _completed(played: Sequence[Message], examples: dict[str, tuple[Call, str]]) -> list[Message]:
    """With real ids for replay's calls, and a result for each wasted one that the logs do not answer."""
    history = []
    local: dict[str, Call] = {}
    for message in played:
        if message.role == "assistant":
            local = {}
            if message.calls and is_local_id(message.calls[0].id):
                local = {call.id: call._replace(id=new_local_id()) for call in message.calls}
                message = message._replace(calls=tuple(local.values()))
        elif call := local.get(message.call_id):
            text = _imagined(call, examples) if message.text.isspace() else message.text
            message = message._replace(call_id=call.id, text=text)
        history.append(message)
    return history


def _imagined(call: Call, examples: dict[str, tuple[Call, str]]) -> str:
    """Another result of the tool, with this call's values in place of its own."""
    if call.name not in examples:
        return "{}"
    example, text = examples[call.name]
    for name, value in example.parsed.items():
        if isinstance(value, str) and value and isinstance(call.parsed.get(name), str):
            text = text.replace(value, call.parsed[name])
    return text
