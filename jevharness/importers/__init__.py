"""Logs as episodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jevharness.conversation import Episode, Toolset
from jevharness.errors import JevharnessError, LogError
from jevharness.formats.format import parse_tools
from jevharness.importers.files import files_in
from jevharness.importers.gaps import completed, without_schemas
from jevharness.importers.native import NO_TOOLS
from jevharness.importers.reading import LogReader
from jevharness.importers.schemas import infer_toolsets
from jevharness.importers.scratch import open_scratch
from jevharness.retrieval.files import read_definitions


@dataclass
class Logs:
    episodes: list[Episode]
    skipped: int = 0
    """Broken lines and records."""
    duplicates: int = 0
    """Episodes and requests that were logged again, or retried."""
    left_out: int = 0
    """Episodes beyond what is kept in memory."""
    formats: Counter[str] = field(default_factory=Counter)
    """How many of the episodes each format gave."""


def read_logs(paths: Sequence[Path], tools: Path | None, report: Callable[[str], None]) -> Logs:
    """`report` hears of each line or file that is skipped. `tools` supplies schemas for the episodes that have none."""
    supplied = read_tools(tools) if tools else None
    if not paths:
        return Logs([])
    with open_scratch() as scratch:
        reading = LogReader(scratch, report)
        for path, named in files_in(paths):
            reading.read(path, named)
        found = reading.finish()
    episodes = [episode for episode, _ in found]
    if supplied:
        episodes = _with_definitions(episodes, supplied)
    named_only = without_schemas(episodes)
    lacking = []
    for index, episode in enumerate(episodes):
        toolset = episode.conversation.tools
        if toolset.digest in named_only or (not toolset and toolset is not NO_TOOLS):
            lacking.append(index)
    if supplied:
        filled = [supplied] * len(lacking)
    else:
        filled = infer_toolsets([found[index] for index in lacking])
    for index, toolset in zip(lacking, filled, strict=True):
        episodes[index] = replace(episodes[index], conversation=replace(episodes[index].conversation, tools=toolset))
    duplicates = reading.sample.duplicates + reading.folder.duplicates
    return Logs(episodes, reading.skipped, duplicates, reading.sample.left_out, Counter(o.source for _, o in found))


def _with_definitions(episodes: list[Episode], supplied: Toolset) -> list[Episode]:
    toolsets = {id(episode.conversation.tools): episode.conversation.tools for episode in episodes}
    whole = {key: completed(toolset, supplied) for key, toolset in toolsets.items()}
    return [
        replace(episode, conversation=replace(episode.conversation, tools=whole[id(episode.conversation.tools)]))
        for episode in episodes
    ]


def read_tools(path: Path) -> Toolset:
    """Tools in any provider's shape."""
    try:
        toolset = parse_tools(read_definitions(path))
    except (OSError, TypeError, JevharnessError) as error:
        raise LogError(f"{path} is not a JSON list of tools: {error}") from None
    if not toolset:
        raise LogError(f"{path} holds no tools. It should be a JSON list of tool definitions.")
    return toolset
