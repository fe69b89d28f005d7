"""Which tools look read-only. A suggestion never grants permission."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise

from jevharness.conversation import Episode, Tool

_READS = frozenset(
    """browse calculate check compute count describe fetch find get inspect list load locate look lookup query read
    retrieve search show view""".split()
)
_WRITES = frozenset(
    """add append apply approve book cancel charge close commit create delete deploy edit exchange exec execute insert
    lock mark modify move pay post publish push put refund remove rename reserve reset run save schedule send set
    share submit transfer update upload upsert write""".split()
)
_SIDE_EFFECT = re.compile(
    r"\b(?:marks?|marked|deletes|removes|creates|sends|updates|modifies|charges)\b", re.IGNORECASE
)


def looks_read_only(tool: Tool) -> bool:
    if tool.read_only_hint is not None:
        return bool(tool.read_only_hint)
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tool.name).lower())
    words += [word.removesuffix("s") for word in tool.description.lower().split()[:1]]
    verb = next((word for word in words if word in _READS or word in _WRITES), "")
    joined = any(word in ("or", "and") and following in _WRITES for word, following in pairwise(words))
    return verb in _READS and not joined and not _SIDE_EFFECT.search(tool.description)


def tools_in(episodes: Iterable[Episode]) -> dict[str, Tool]:
    toolsets = {id(episode.conversation.tools): episode.conversation.tools for episode in episodes}
    return {name: tool for toolset in toolsets.values() for name, tool in toolset.items()}


def suggest_read_only(episodes: Iterable[Episode]) -> list[str]:
    return sorted(name for name, tool in tools_in(episodes).items() if looks_read_only(tool))
