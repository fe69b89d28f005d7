"""Files read record by record: each is given to its format, and what goes wrong is told with file and line."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

from jevharness.conversation import Episode
from jevharness.errors import LogError, WireError
from jevharness.importers.agents_sdk import AGENTS_SDK
from jevharness.importers.claude_code import CLAUDE_CODE
from jevharness.importers.codex import CODEX
from jevharness.importers.containers import records_in
from jevharness.importers.folding import EpisodeBuilder
from jevharness.importers.langfuse import LANGFUSE
from jevharness.importers.langsmith import LANGSMITH
from jevharness.importers.layout import LogLayout
from jevharness.importers.litellm import LITELLM
from jevharness.importers.native import NATIVE
from jevharness.importers.otel import OTEL
from jevharness.importers.pi import PI
from jevharness.importers.sample import EpisodeSample
from jevharness.importers.scratch import Parts
from jevharness.importers.source import Context, Found, LogFormat, LoggedCall, LogOrigin, Part, UnreadableFile
from jevharness.importers.swe_agent import MINI_SWE_AGENT, SWE_AGENT
from jevharness.importers.tau_bench import TAU_BENCH
from jevharness.importers.traffic import TRAFFIC
from jevharness.runtime.json_files import MAX_RECORD, STDIN, BrokenRecord, Record, read_records

# The first to claim a record reads it, so the formats with the plainest marks come last.
_ORDER = (
    LITELLM,
    MINI_SWE_AGENT,
    SWE_AGENT,
    TAU_BENCH,
    AGENTS_SDK,
    LANGFUSE,
    LANGSMITH,
    OTEL,
    CODEX,
    PI,
    CLAUDE_CODE,
    TRAFFIC,
    NATIVE,
)
SOURCES = {source.name: source for source in _ORDER}
KNOWN = f"Known formats, as JSON, JSON Lines, CSV or Parquet: {'; '.join(reversed(SOURCES))}."
MAX_UNKNOWN = 10_000
"""A file that opens with this many records of no known format is not a log."""
_MAX_HELD = 100
_MAX_FIELDS = 12
_MISSHAPEN = (WireError, LookupError, TypeError, AttributeError, ValueError, RecursionError, OverflowError)


@dataclass
class _File:
    name: str
    named: bool
    source: str = ""
    usable: bool = False
    has_parts: bool = False
    broken: int = 0
    unreadable: str = ""
    held: list[str] = field(default_factory=list)
    """Its problems wait until it proves to be a log: one that is not gets a single message."""


class LogReader:
    def __init__(self, scratch: sqlite3.Connection, report: Callable[[str], None]) -> None:
        self.sample = EpisodeSample(scratch)
        self.folder = EpisodeBuilder(scratch)
        self._parts = Parts(scratch)
        self._report = report
        self._files: list[_File] = []
        self._order = count()

    @property
    def skipped(self) -> int:
        return sum(file.broken for file in self._files if file.usable)

    def read(self, path: Path, named: bool) -> None:
        file = _File("standard input" if path == STDIN else str(path), named)
        self._files.append(file)
        context = Context(file.name)
        try:
            with closing(read_records(path, LogLayout(), records_in)) as records:
                for record in records:
                    if isinstance(record, BrokenRecord):
                        self._problem(file, *record)
                    else:
                        self._read_record(record, file, context)
                    if not file.source and file.broken >= MAX_UNKNOWN:
                        break
        except (OSError, UnreadableFile) as error:
            file.unreadable = str(getattr(error, "strerror", None) or error)
            if named:
                raise LogError(_unusable(file)) from None
            self._problem(file, "", file.unreadable)
        if named and not file.usable and not file.has_parts:
            raise LogError(_unusable(file))

    def _read_record(self, record: Record, file: _File, context: Context) -> None:
        value = record.value
        context.envelope = record.envelope
        with self._skipping(file, record.where):
            source = _format_of(value, context)
            if not source:
                raise WireError(_unknown(value))
            file.source = context.source = source.name
            context.position += 1
            origin = LogOrigin(source.name, len(self._files) - 1, record.where, next(self._order))
            self._keep(source.read(value, context), origin, [file])

    def _keep(self, found: Iterable[Found | Part], origin: LogOrigin, files: list[_File]) -> None:
        for item in found:
            if isinstance(item, Part):
                self._parts.add(item, origin)
                files[0].has_parts = True
                continue
            if isinstance(item, LoggedCall):
                self.folder.add(item, origin)
            else:
                self.sample.add(item, origin)
            for file in files:
                file.usable = True
                while file.held:
                    self._report(file.held.pop(0))

    @contextmanager
    def _skipping(self, file: _File, where: str) -> Iterator[None]:
        try:
            yield
        except _MISSHAPEN as error:
            self._problem(file, where, _cause(error))

    def _problem(self, file: _File, where: str, cause: str) -> None:
        file.broken += 1
        problem = f"{file.name}{where}: {cause[:200]}"
        if file.usable:
            self._report(problem)
        elif len(file.held) < _MAX_HELD:
            file.held.append(problem)

    def finish(self) -> list[tuple[Episode, LogOrigin]]:
        for key, values, origin, files in self._parts.groups():
            with self._skipping(self._files[origin.file], origin.where):
                if values is None:
                    raise WireError(f"the session that starts here is over the limit of {MAX_RECORD:,} bytes")
                self._keep(SOURCES[origin.source].join(key, values), origin, [self._files[file] for file in files])
        for origin in self.folder.follow_chains():
            self._problem(self._files[origin.file], origin.where, "it continues a response that is not in the logs")
        for episode, origin in self.folder.episodes():
            self.sample.add(episode, origin)
        episodes = self.sample.take()
        unusable = [file for file in self._files if not file.usable]
        if refused := [file for file in unusable if file.named or not episodes]:
            telling = max(refused, key=lambda file: (file.named, bool(file.source or file.unreadable)))
            raise LogError(("" if telling.named else "No episode was found. ") + _unusable(telling))
        if not episodes:
            raise LogError(f"{self._files[0].name} holds no episode: no request in it has a reply.")
        self._report_skipped(unusable)
        return episodes

    def _report_skipped(self, files: list[_File]) -> None:
        """A line for each cause, since agents keep many other files beside their logs."""
        by_cause = defaultdict(list)
        for file in files:
            by_cause[file.unreadable or ("it holds no LLM call" if file.source else "it is not a log")].append(file)
        for cause, (first, *others) in by_cause.items():
            detail = f" ({first.held[0]})" if first.source and first.held else ""
            more = f". The same goes for {len(others):,} more" if others else ""
            self._report(f"{first.name}: {cause}{detail}{more}")


def _cause(error: Exception) -> str:
    if isinstance(error, WireError):
        return str(error)
    if isinstance(error, KeyError):
        return f"the field {error} is missing"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"a field has the wrong shape ({error})"


def _unknown(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return "the record is in no known format"
    return f"the record is in no known format. Its fields are {', '.join(map(ascii, islice(value, _MAX_FIELDS)))}"


def _unusable(file: _File) -> str:
    if file.unreadable:
        return f"{file.name} cannot be read: {file.unreadable}."
    cause = f" {file.held[0]}." if file.held else ""
    if file.source:
        cure = cause or " Export the LLM calls, with their inputs and outputs."
        return f"{file.name} holds no episode, though its format is {file.source}.{cure}"
    if not file.broken:
        return f"{file.name} holds no episode: it has no records. Check the export's filters."
    return f"{file.name} holds no episode.{cause} {KNOWN}"


def _format_of(value: object, context: Context) -> LogFormat | None:
    if isinstance(value, dict):
        for candidate in _ORDER:
            if candidate.claims(value, context):
                return candidate
    return None
