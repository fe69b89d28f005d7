"""What an agent's logs show about the order and grouping of its calls. Local steps keep to these habits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from jevharness.conversation import Conversation, Episode

NEARLY_ALWAYS = 0.9
MAX_ALTERNATIVES = 3


class Habits(BaseModel):
    prerequisites: dict[str, list[list[str]]] = {}
    """For each tool, groups of tools. One of each group has nearly always succeeded before it is called."""
    parallel: bool = False
    """The agent's loop has handled several calls in one reply."""
    error_rates: dict[str, float] = {}
    """How often each tool's result is a failure."""
    asks_first: list[str] = []
    """Tools whose local calls would usually come before the agent had spoken to the user."""

    def allow(self, tool: str, succeeded: set[str]) -> bool:
        return all(not succeeded.isdisjoint(group) for group in self.prerequisites.get(tool, ()))


def successes(conversation: Conversation) -> dict[str, int]:
    """The tools that have given a usable result, with the position of the first."""
    found: dict[str, int] = {}
    for index, call in conversation.answers.items():
        result = conversation.messages[index]
        if call.name not in found and not result.failed and not result.empty:
            found[call.name] = index
    return found


def learn_habits(episodes: Sequence[Episode]) -> Habits:
    before: defaultdict[str, list[set[str]]] = defaultdict(list)
    failed: defaultdict[str, list[bool]] = defaultdict(list)
    parallel = False
    for episode in episodes:
        conversation = episode.conversation
        succeeded, answered = successes(conversation), set(conversation.answers.values())
        called: set[str] = set()
        for index, call in conversation.answers.items():
            failed[call.name].append(conversation.messages[index].failed)
        for step in episode.steps:
            calls = conversation.messages[step].calls
            parallel = parallel or (len(calls) > 1 and answered.issuperset(calls))
            for name in {call.name for call in calls} - called:
                called.add(name)
                before[name].append({tool for tool, index in succeeded.items() if index < step})
    prerequisites = {tool: _groups(before[tool]) for tool in sorted(before)}
    error_rates = {tool: sum(results) / len(results) for tool, results in sorted(failed.items())}
    return Habits(prerequisites=prerequisites, parallel=parallel, error_rates=error_rates)


def _groups(histories: list[set[str]]) -> list[list[str]]:
    """Small groups of alternatives, such as finding a customer by email or by name, that cover nearly all histories."""
    groups: list[list[str]] = []
    taken: set[str] = set()
    while True:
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
            return groups
        groups.append(group)
        taken.update(group)
