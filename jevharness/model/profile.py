"""Which agent a request comes from: its tools, its LLM and its system prompt."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from pydantic import BaseModel

from jevharness.conversation import Conversation, Episode
from jevharness.model.prompts import Template, learn_templates

_RELEASE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d\d-\d\d|\d{4}|00\d|latest)(?:-v\d+(?::\d+)?)?$")
_VENDOR = re.compile(r"^(?:.*/)?(?:(?:[a-z]{2,6}\.)?anthropic\.)?")


def _bare(llm: str) -> str:
    return _VENDOR.sub("", llm.lower()).removesuffix("-latest")


def same_llm(first: str, second: str) -> bool:
    """An alias matches its dated names, but two dates are two models."""
    first, second = _bare(first), _bare(second)
    return first in (second, _RELEASE.sub("", second)) or second == _RELEASE.sub("", first)


class Profile(BaseModel):
    llm: str
    """Empty if the logs did not name it."""
    toolsets: list[str]
    prompt: Template
    output: str

    def differences(self, conversation: Conversation) -> list[str]:
        """Empty for a request from this profile."""
        alike = {
            "LLM": not self.llm or self.llm == conversation.llm or same_llm(self.llm, conversation.llm),
            "tools": conversation.tools.digest in self.toolsets,
            "system prompt": self.prompt.matches(conversation.system) and not conversation.notes,
            "output format": self.output == conversation.output,
        }
        return [part for part, same in alike.items() if not same]


Cohort = tuple[Profile, list[Episode]]


def sort_by_agent(episodes: Iterable[Episode]) -> list[list[Cohort]]:
    """For each agent, which is a prompt and some tools, its episodes under each LLM. Largest first."""
    agents = []
    for fellows in _by_tools(episodes):
        left = fellows
        for template in learn_templates(episode.conversation.system for episode in fellows):
            matched = [template.matches(episode.conversation.system) for episode in left]
            if any(matched):
                agents.append(_by_llm([e for e, fits in zip(left, matched, strict=True) if fits], template))
            left = [episode for episode, fits in zip(left, matched, strict=True) if not fits]
    return sorted(agents, key=lambda cohorts: -sum(len(members) for _, members in cohorts))


def _by_tools(episodes: Iterable[Episode]) -> list[list[Episode]]:
    groups: list[tuple[set[str], list[Episode]]] = []
    by_digest: dict[str, list[Episode]] = {}
    for episode in episodes:
        tools = episode.conversation.tools
        if tools.digest not in by_digest:
            names = set(tools)
            near = (members for first, members in groups if 2 * len(first & names) > len(first | names))
            by_digest[tools.digest] = next(near, [])
            if not by_digest[tools.digest]:
                groups.append((names, by_digest[tools.digest]))
        by_digest[tools.digest].append(episode)
    return [members for _, members in groups]


def _by_llm(episodes: list[Episode], prompt: Template) -> list[Cohort]:
    groups: defaultdict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        llm, output = episode.conversation.llm, episode.conversation.output
        groups[next((known for known, _ in groups if same_llm(known, llm)), llm), output].append(episode)
    cohorts = []
    for (llm, output), members in sorted(groups.items(), key=lambda group: -len(group[1])):
        toolsets = sorted({each.conversation.tools.digest for each in members if not each.conversation.tools.inferred})
        cohorts.append((Profile(llm=llm, toolsets=toolsets, prompt=prompt, output=output), members))
    return cohorts
