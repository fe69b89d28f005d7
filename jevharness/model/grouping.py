"""Sorts episodes by agent. Learning, promotion and carrying a model over all go by this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from jevharness.conversation import Episode
from jevharness.model.profile import Profile, learn_profile, same_llm
from jevharness.model.prompt_learning import group_prompts, learn_prompt


class Cohort(NamedTuple):
    """The episodes of one agent under one LLM and one version of its rules."""

    profile: Profile
    episodes: list[Episode]


def sort_by_agent(episodes: Iterable[Episode], local: Collection[str]) -> list[list[Cohort]]:
    """Each agent's cohorts, largest first. `local` are the tools that may be called locally."""
    agents = [
        sorted(_cohorts(members, local), key=lambda cohort: -len(cohort.episodes)) for members in _agents(episodes)
    ]
    return sorted(agents, key=lambda cohorts: -sum(len(cohort.episodes) for cohort in cohorts))


def _agents(episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    """By the user's names, or else by their tools and prompts."""
    by_name = defaultdict(list)
    for episode in episodes:
        by_name[episode.conversation.agent].append(episode)
    for siblings in _by_tools(by_name.pop("", [])):
        for texts in map(set, group_prompts(_tasks_by_prompt(siblings))):
            yield [episode for episode in siblings if episode.conversation.system in texts]
    yield from by_name.values()


def _tasks_by_prompt(episodes: Iterable[Episode]) -> dict[str, set[str]]:
    tasks = defaultdict(set)
    for episode in episodes:
        tasks[episode.conversation.system].add(episode.task)
    return tasks


def _by_tools(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Lists are one agent's if most of the shorter stands in the other, as it does when flags add tools."""
    groups: list[tuple[set[str], list[Episode]]] = []
    by_digest: dict[str, list[Episode]] = {}
    for episode in episodes:
        tools = episode.conversation.tools
        if tools.digest not in by_digest:
            names = set(tools)
            near = (members for first, members in groups if 2 * len(first & names) > min(len(first), len(names)))
            by_digest[tools.digest] = next(near, [])
            if not by_digest[tools.digest]:
                groups.append((names, by_digest[tools.digest]))
        by_digest[tools.digest].append(episode)
    return [members for _, members in groups]


def _cohorts(episodes: Sequence[Episode], local: Collection[str]) -> Iterator[Cohort]:
    """What a prompt that was learned on all of them does not cover is another version, learned in its turn."""
    while episodes:
        prompt = learn_prompt(_tasks_by_prompt(episodes))
        covered = [episode for episode in episodes if prompt.compare(episode.conversation.system).matches]
        if not covered:
            covered = [
                episode for episode in episodes if episode.conversation.system == episodes[0].conversation.system
            ]
            prompt = learn_prompt(_tasks_by_prompt(covered))
        for llm, members in _by_llm(covered):
            yield Cohort(learn_profile(members, llm, prompt, local), members)
        taken = set(map(id, covered))
        episodes = [episode for episode in episodes if id(episode) not in taken]


def _by_llm(episodes: Iterable[Episode]) -> Iterator[tuple[str, list[Episode]]]:
    groups: defaultdict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        llm = episode.conversation.llm
        known = next((known for known, _ in groups if same_llm(known, llm)), llm)
        groups[known, episode.conversation.output].append(episode)
    return ((llm, members) for (llm, _), members in groups.items())
