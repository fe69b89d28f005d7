"""Logs as episodes."""

from __future__ import annotations

import gzip
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jevharness.conversation import Episode, Tool, Toolset
from jevharness.errors import LogError, WireError
from jevharness.wire.chat import CHAT
from jevharness.wire.format import parse_tools

MAX_LINE = 64_000_000


@dataclass
class Logs:
    episodes: list[Episode]
    skipped: int = 0


def read_logs(paths: Sequence[Path], tools: Path | None, report: Callable[[str], None]) -> Logs:
    """`report` hears of each line that is skipped. `tools` supplies schemas for the episodes that have none."""
    logs = Logs([])
    for path in paths:
        found, problems = len(logs.episodes), []
        for number, line in _lines(path):
            try:
                logs.episodes.append(_episode(json.loads(line)))
            except (ValueError, RecursionError, WireError, LookupError, TypeError, AttributeError) as error:
                problems.append(f"{path}:{number}: {error}")
        if len(logs.episodes) == found:
            cause = f" {problems[0]}." if problems else ""
            raise LogError(f'{path} holds no episode. Each line should be a JSON object with "messages".{cause}')
        logs.skipped += len(problems)
        for problem in problems:
            report(problem)
    lacking = [episode for episode in logs.episodes if not episode.conversation.tools]
    names = sorted({call.name for episode in lacking for call in episode.conversation.calls})
    toolset = read_tools(tools) if tools else Toolset((Tool(n, "", {}) for n in names), True)
    logs.episodes = [
        episode
        if episode.conversation.tools
        else replace(episode, conversation=replace(episode.conversation, tools=toolset))
        for episode in logs.episodes
    ]
    return logs


def read_tools(path: Path) -> Toolset:
    """A JSON list of tools in any provider's shape, or an object with one under "tools"."""
    try:
        definitions = json.loads(path.read_bytes())
        toolset = parse_tools(definitions.get("tools") if isinstance(definitions, dict) else definitions)
    except (OSError, ValueError, RecursionError, TypeError, WireError) as error:
        raise LogError(f"{path} is not a JSON list of tools: {error}") from None
    if not toolset:
        raise LogError(f"{path} holds no tools. It should be a JSON list of tool definitions.")
    return toolset


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 1):
                if len(line) == MAX_LINE:
                    raise LogError(f"{path}:{number}: the line is over the limit of {MAX_LINE:,} bytes.")
                if line.strip():
                    yield number, line
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"{path} cannot be read: {error}") from None


def _episode(record: Any) -> Episode:
    if not isinstance(record, dict) or not record.get("messages"):
        raise WireError('no "messages"')
    conversation = CHAT.parse(record)
    conversation = replace(conversation, system=sys.intern(conversation.system))
    episode_id, task_id = ("" if record.get(key) is None else str(record[key]) for key in ("id", "task_id"))
    success = record.get("success")
    return Episode(conversation, episode_id, task_id, None if success is None else bool(success))
