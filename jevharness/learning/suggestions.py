"""Which tools look read-only. A suggestion never grants permission."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise

from jevharness.conversation import Episode, Tool
from jevharness.following import is_handoff
from jevharness.formats.format import NAMESPACE

_READS = frozenset(
    """browse calculate cat check compute count describe diff fetch find get glob grep inspect list load locate look
    lookup ls query read retrieve search show stat tree view""".split()
)
_WRITES = frozenset(
    """add append apply approve book cancel charge close commit create delete deploy edit exchange exec execute insert
    lock mark modify move pay post publish push put refund remove rename reserve reset return run save schedule send
    set share submit transfer update upload upsert write""".split()
)
_SIDE_EFFECT = re.compile(
    r"\b(?:marks?|marked|deletes|removes|creates|sends|updates|modifies|charges)\b", re.IGNORECASE
)
_SAYS_READ_ONLY = re.compile(
    r"""(?:^|[.(\[]\s*|\bthis\s(?:\w+\s)?is\s(?:a\s)?)read[\s-]only\b | \bno\sside[\s-]effects\b
      | \breadOnlyHint\W{1,4}true\b""",
    re.IGNORECASE | re.VERBOSE,
)


def looks_read_only(tool: Tool) -> bool:
    if tool.read_only_hint is not None:
        return bool(tool.read_only_hint)
    if is_handoff(tool.name):
        return False
    # Frameworks drop MCP's hints, and put the server's name before the tool's.
    name = re.split(f"__|{NAMESPACE}", tool.name)[-1]
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words += map(_stem, re.findall("[a-z]+", tool.description[:80].lower())[:1])
    verb = next((word for word in words if word in _READS or word in _WRITES), "")
    if verb not in _WRITES and _SAYS_READ_ONLY.search(tool.description):
        return True
    joined = any(word in ("or", "and") and following in _WRITES for word, following in pairwise(words))
    return verb in _READS and not joined and not _SIDE_EFFECT.search(tool.description)


def _stem(verb: str) -> str:
    """Of the word that opens a description."""
    if verb == "returns":
        return "get"
    return re.sub("(?<=ch)es$|s$", "", re.sub("ies$", "y", verb))


def tools_in(episodes: Iterable[Episode]) -> dict[str, Tool]:
    toolsets = {id(episode.conversation.tools): episode.conversation.tools for episode in episodes}
    return {name: tool for toolset in toolsets.values() for name, tool in toolset.items()}


def suggest_read_only(episodes: Iterable[Episode]) -> list[str]:
    return sorted(name for name, tool in tools_in(episodes).items() if looks_read_only(tool))
