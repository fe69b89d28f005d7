"""Learns an agent's habits from its episodes."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from scipy.special import pdtr

from jevharness.conversation import Call, Conversation, Episode
from jevharness.model.mentions import NewText, count_mentions
from jevharness.policy.forms import NEARLY_ALWAYS, Form, Observed, learn_form
from jevharness.policy.habits import Habits, ToolHabits, calls_this_turn, last_of, latest_results
from jevharness.policy.origins import Argument, Origin, learn_origin, placed_values
from jevharness.policy.results import read_result
from jevharness.policy.vocabulary import learn_vocabulary
from jevharness.text.privacy import MIN_TASKS
from jevharness.text.sentences import salted, sentences_of

MAX_ALTERNATIVES = 3
MIN_OFTEN = 15
"""Tasks in which one tool follows another. With fewer, too much would look constant by chance."""
MAX_RULES = 24
MAX_CHANCE = 0.05
MIN_DROP = 0.2
"""A sentence forbids a tool if calls fall to this share of those without it."""


class LoggedStep(NamedTuple):
    """The agent's calls to one tool in one reply."""

    task: str
    state: Conversation
    calls: list[Call]
    latest: dict[str, int]

    def result_of(self, tool: str) -> Observed:
        return Observed(self.task, read_result(self.state.messages[self.latest[tool]]).traits)


def learn_habits(episodes: Sequence[Episode], tools: Collection[str]) -> Habits:
    """Of the `tools` that may be called locally."""
    steps: defaultdict[str, list[LoggedStep]] = defaultdict(list)
    failed: defaultdict[str, list[bool]] = defaultdict(list)
    parallel = False
    for episode in episodes:
        conversation = episode.conversation
        answered = set(conversation.answers.values())
        for index, call in conversation.answers.items():
            failed[call.name].append(conversation.messages[index].failed)
        for index in episode.steps:
            calls = conversation.messages[index].calls
            parallel = parallel or (len(calls) > 1 and answered.issuperset(calls))
            for name in {call.name for call in calls if call.name in tools}:
                state = conversation.before(index)
                own = [call for call in calls if call.name == name]
                steps[name].append(LoggedStep(episode.task, state, own, latest_results(state)))
    salt = secrets.token_hex(8)
    forbidden_by = _forbidding_sentences(episodes, steps.keys(), salt)
    return Habits(
        tools={name: _tool_habits(name, steps[name], forbidden_by[name]) for name in sorted(steps)},
        results=_usual_results(step for own in steps.values() for step in own),
        vocabulary=learn_vocabulary(episodes),
        salt=salt,
        parallel=parallel,
        error_rates={tool: sum(results) / len(results) for tool, results in sorted(failed.items())},
    )


def _usual_results(steps: Iterable[LoggedStep]) -> dict[str, Form]:
    results = defaultdict(list)
    for step in steps:
        for tool in step.latest:
            if tool != step.calls[0].name or _is_next_record(step):
                results[tool].append(step.result_of(tool))
    forms = {tool: learn_form(seen) for tool, seen in sorted(results.items())}
    return {tool: form for tool, form in forms.items() if form}


def _is_next_record(step: LoggedStep) -> bool:
    """A tool that is called again after the user has spoken may be a check that failed."""
    return calls_this_turn(step.calls[0].name, step.state) > 0


def _tool_habits(name: str, steps: list[LoggedStep], forbidden_by: set[int]) -> ToolHabits:
    firsts = [set(step.latest) for step in steps if name not in step.latest]
    before = {tool for step in steps for tool in step.latest}
    results = {tool: [step.result_of(tool) for step in steps if tool in step.latest] for tool in sorted(before)}
    after = {tool: learn_form(seen) for tool, seen in results.items() if len({task for task, _ in seen}) >= MIN_OFTEN}
    return ToolHabits(
        gates=[_gate(group, steps) for group in _groups(firsts)],
        after={tool: form for tool, form in after.items() if form},
        origins=_origins(steps),
        max_calls=max(calls_this_turn(name, step.state) + len(step.calls) for step in steps),
        forbidden_by=frozenset(forbidden_by),
    )


def _gate(group: list[str], steps: list[LoggedStep]) -> dict[str, Form]:
    """A failed search by email that a search by name made good is not a result that the agent went on from."""
    results = defaultdict(list)
    for step in steps:
        if tool := last_of(group, step.latest):
            results[tool].append(step.result_of(tool))
    forms = {tool: learn_form(observed) for tool, observed in sorted(results.items())}
    return {tool: form for tool, form in forms.items() if form}


def _origins(steps: list[LoggedStep]) -> dict[int, Origin]:
    arguments = defaultdict(list)
    for step in steps:
        for call in step.calls:
            for parameter, value, places in placed_values(call.name, call.parsed, step.state, lambda *_: True):
                arguments[parameter].append(Argument(step.task, value, places, step.state))
    origins = {parameter: learn_origin(given) for parameter, given in sorted(arguments.items())}
    return {parameter: origin for parameter, origin in origins.items() if origin}


def _groups(histories: list[set[str]]) -> list[list[str]]:
    """Small groups of alternatives, such as finding a customer by email or by name, that cover nearly all histories."""
    groups: list[list[str]] = []
    taken: set[str] = set()
    while histories:
        group: list[str] = []
        left = histories
        while len(group) < MAX_ALTERNATIVES:
            counts = Counter(tool for history in left for tool in sorted(history - taken))
            if not counts:
                break
            tool, times = counts.most_common(1)[0]
            if group and times < 2:
                break
            group.append(tool)
            left = [history for history in left if tool not in history]
        if len(left) > (1 - NEARLY_ALWAYS) * len(histories) + 1e-9:
            break
        groups.append(group)
        taken.update(group)
    return groups


def _forbidding_sentences(episodes: Sequence[Episode], tools: Collection[str], salt: str) -> dict[str, set[int]]:
    tasks_with = defaultdict(set)
    tasks_calling = defaultdict(set)
    for episode in episodes:
        # A task can have run both with a sentence and without it.
        case = (episode.task, episode.conversation.system)
        for sentence in sentences_of(episode.conversation.system):
            tasks_with[sentence.words].add(case)
        for call in episode.conversation.calls:
            tasks_calling[call.name].add(case)
    cases = len({(episode.task, episode.conversation.system) for episode in episodes})
    forbidden_by: dict[str, set[int]] = {tool: set() for tool in tools}
    optional = {
        sentence: having
        for sentence, having in tasks_with.items()
        if len(having) < cases and len({task for task, _ in having}) >= MIN_TASKS
    }
    # The more kinds of prompt there are, the more of them lack a tool by chance.
    chance = MAX_CHANCE / max(1, min(MAX_RULES, len({frozenset(having) for having in optional.values()})))
    for words, having in optional.items():
        # Among many, such as the entries of a catalogue, a sentence that goes with other tasks is no rule.
        named = count_mentions(NewText(frozenset([words]), frozenset()), tools)
        for tool in (tool for tool in tools if len(optional) <= MAX_RULES or named[tool].by_name):
            called = len(having & tasks_calling[tool])
            expected = len(having) * (len(tasks_calling[tool]) - called) / (cases - len(having))
            if called <= MIN_DROP * expected and pdtr(called, expected) < chance:
                forbidden_by[tool].add(salted(words, salt))
    return forbidden_by
