"""Options that several commands share, and the episodes that they name."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jevharness.cli.terminal import counted, say
from jevharness.errors import LogError

if TYPE_CHECKING:
    from jevharness.home import Home
    from jevharness.importers import Logs

MAX_REPORTED = 20
MAX_FROM_JOURNAL = 10_000

home = click.option("--home", "home_path", type=Path, metavar="DIR", help="Default: $JEVHARNESS_HOME or ./.jevharness.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
tools = click.option("--tools", type=Path, metavar="FILE", help="Tool schemas, for logs that lack them.")
read_only = click.option(
    "--read-only",
    multiple=True,
    metavar="PATTERNS",
    help="Tools that change nothing and may be called locally, such as 'get_*,find_*'.",
)


def load_episodes(paths: Sequence[Path], tools: Path | None, home: Home) -> Logs:
    """From the logs, or from the journal if none are named."""
    from jevharness.home.records import open_records
    from jevharness.importers import Logs, read_logs

    if not paths:
        if not home.journal.exists():
            raise LogError(f"No logs were named and {home.path} has no journal. Name logs, or wrap() a client first.")
        with open_records(home.journal) as records:
            return Logs(records.episodes(MAX_FROM_JOURNAL))
    reported = count()

    def report(problem: str) -> None:
        if next(reported) < MAX_REPORTED:
            say(f"Skipped {problem}", error=True)

    logs = read_logs(paths, tools, report)
    if logs.skipped:
        say(f"Skipped {counted(logs.skipped, 'broken line')} in all.", error=True)
    return logs
