"""How an agent's requests looked when it was calibrated, and how a request differs from that."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel

from jevharness.config import ProviderSettings
from jevharness.conversation import Conversation, Episode, Tool, Toolset, digest
from jevharness.formats.caveats import Blocker, blocker_of
from jevharness.model.mentions import Mentions, NewText, count_mentions, usual_mentions
from jevharness.model.prompts import Prompt
from jevharness.model.recurrence import Recurrence
from jevharness.runtime.lru_cache import LRUCache
from jevharness.runtime.pacing import paced
from jevharness.text.privacy import MIN_TASKS
from jevharness.text.sentences import Words, masked, words_of

MIN_USUAL = 0.1
"""Of episodes."""

_RELEASE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d\d-\d\d|\d{4}|00\d|latest)(?:-v\d+(?::\d+)?)?$")
_VENDOR = re.compile(r"^(?:.*/)?(?:(?:[a-z]{2,6}\.)?anthropic\.)?")
# Frameworks add or drop these without changing what a tool accepts from us.
_COSMETIC = frozenset({"title", "additionalProperties", "$schema"})


def _bare(llm: str) -> str:
    return _VENDOR.sub("", llm.lower()).removesuffix("-latest")


def same_llm(first: str, second: str) -> bool:
    """An alias matches its dated names, but two dates are two models."""
    first = _bare(first)
    second = _bare(second)
    return first in (second, _RELEASE.sub("", second)) or second == _RELEASE.sub("", first)


class Fit(NamedTuple):
    differences: list[str]
    """The parts that could change anything that the agent does."""
    redefined: frozenset[str]
    """The local tools whose own definitions changed."""
    mentioned: frozenset[str]
    """The local tools that new text speaks of."""
    overlap: float
    data: tuple[Words, ...]


class Profile(BaseModel):
    llm: str
    """Empty if the logs did not name it."""
    prompt: Prompt
    output: str
    tools: list[str] = []
    """Those that the agent called, and that may be called locally."""
    definitions: frozenset[str] = frozenset()
    """The fingerprints of those tools, and of any that speak of them. Empty if the logs held no schemas."""
    mentions: dict[str, Mentions] = {}
    """How often the prompt's data and the harness's notes usually speak of each."""
    caveats: list[tuple[frozenset[str], float]] = []
    """Each set of them that recurs, with its share of the episodes."""

    @cached_property
    def usual_caveats(self) -> frozenset[str]:
        return frozenset[str]().union(*(names for names, share in self.caveats if share >= MIN_USUAL))

    def blockers(self, providers: ProviderSettings) -> dict[Blocker, float]:
        """What keeps requests like the logged ones from local steps, with the share of episodes that each stops."""
        shares: defaultdict[Blocker, float] = defaultdict(float)
        for names, share in self.caveats:
            if blocker := blocker_of(Conversation((), caveats=names), providers, self.usual_caveats):
                shares[blocker] += share
        return dict(shares)

    @cached_property
    def recurrence(self) -> Recurrence:
        return Recurrence()

    @cached_property
    def _changes(self) -> LRUCache[frozenset[str]]:
        return LRUCache(512)

    def compare(self, conversation: Conversation) -> Fit:
        prompt = self.prompt.compare(conversation.system)
        changed = self._changed_tools(conversation.tools)
        offered = {name for name in self.tools if name in conversation.tools}
        alike = {
            "LLM": not self.llm or self.llm == conversation.llm or same_llm(self.llm, conversation.llm),
            "tools": not self.tools or bool(offered - changed),
            "system prompt": prompt.matches and not self.recurrence.finds_rule(prompt.data),
            "output format": self.output == conversation.output,
        }
        differences = [part for part, same in alike.items() if not same]
        mentioned = self._mentioned(conversation, prompt.data, changed)
        return Fit(differences, changed & offered, mentioned, prompt.overlap, prompt.data)

    def widened(self, other: Profile) -> Profile:
        """One that also knows the other's tool definitions and mentions."""
        mentions = dict(self.mentions)
        for tool, more in other.mentions.items():
            mentions[tool] = Mentions(*map(max, mentions.get(tool, more), more))
        fields: dict[str, Any] = {name: getattr(self, name) for name in Profile.model_fields}
        fields.update(definitions=self.definitions | other.definitions, mentions=mentions)
        return Profile(**fields)

    def differences(self, conversation: Conversation) -> list[str]:
        return self.compare(conversation).differences

    def _changed_tools(self, tools: Toolset) -> frozenset[str]:
        changed = self._changes.get(tools.digest)
        if changed is None:
            relevant = _relevant(tools, self.tools)
            changed = frozenset(tool.name for tool in relevant if _fingerprint(tool) not in self.definitions)
            self._changes.put(tools.digest, changed)
        return changed

    def _mentioned(self, conversation: Conversation, data: Sequence[Words], changed: frozenset[str]) -> frozenset[str]:
        text = NewText.of(conversation, data)
        if not any(text) and not changed:
            return frozenset()
        key = f"{conversation.tools.digest} {hash(text)}"
        if (mentioned := self._changes.get(key)) is None:
            counts = count_mentions(text, self.tools)
            named = {name for name, count in counts.items() if count.exceed(self.mentions.get(name, Mentions()))}
            for tool in changed:
                named.update(_named_by(conversation.tools[tool], self.tools))
            mentioned = self._changes.put(key, frozenset(named))
        return mentioned


def learn_profile(episodes: Sequence[Episode], llm: str, prompt: Prompt, local: Collection[str]) -> Profile:
    conversations = [episode.conversation for episode in episodes]
    tools = sorted({call.name for conversation in conversations for call in conversation.calls if call.name in local})
    toolsets = {conversation.tools.digest: conversation.tools for conversation in conversations}
    declared = (toolset for toolset in toolsets.values() if not toolset.inferred)
    texts = [NewText.of(conversation, prompt.compare(conversation.system).data) for conversation in conversations]
    return Profile(
        llm=llm,
        prompt=prompt,
        output=conversations[0].output,
        tools=tools,
        definitions=frozenset(_fingerprint(tool) for toolset in declared for tool in _relevant(toolset, tools)),
        mentions=usual_mentions(texts, tools),
        caveats=_recurring_caveats(episodes),
    )


def _recurring_caveats(episodes: Sequence[Episode]) -> list[tuple[frozenset[str], float]]:
    tasks = defaultdict(list)
    for episode in episodes:
        tasks[episode.conversation.caveats].append(episode.task)
    recurring = {names: own for names, own in tasks.items() if names and len(set(own)) >= MIN_TASKS}
    return [(names, len(own) / len(episodes)) for names, own in recurring.items()]


def _relevant(tools: Toolset, local: Collection[str]) -> Iterator[Tool]:
    return (tool for tool in paced(tools.values()) if tool.name in local or _named_by(tool, local))


def _named_by(tool: Tool, local: Collection[str]) -> list[str]:
    text = f"{tool.description} {tool.parameters}"
    return [name for name in local if name != tool.name and name in text and _is_named(name, text)]


def _is_named(name: str, text: str) -> bool:
    """A name that is an ordinary word, such as search, counts only where it is set apart as a name."""
    sign = r"[`'\"(]|\s+(?:tool|function)\b" if name.isalpha() and name.islower() else r"(?!\w)"
    return re.search(rf"(?<!\w){re.escape(name)}(?:{sign})", text, re.ASCII) is not None


def _fingerprint(tool: Tool) -> str:
    essence = _essence({"type": "object", **tool.parameters, "description": tool.description})
    return digest(tool.name, orjson.dumps(essence, option=orjson.OPT_SORT_KEYS).decode())[:12]


def _essence(schema: Any, names: bool = False) -> Any:
    """`names` says that the keys are those of parameters, which may be called anything."""
    if isinstance(schema, list):
        return [_essence(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if names:
            kept[key] = _essence(value)
        elif key == "description" and isinstance(value, str):
            kept[key] = words_of(masked(value))
        elif key not in _COSMETIC and value not in ({}, []):
            kept[key] = _essence(value, names=key == "properties")
    return kept
