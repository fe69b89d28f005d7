"""Options that several commands share, and the episodes that they name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from jevharness.cli.terminal import counted, say
from jevharness.errors import LogError

if TYPE_CHECKING:
    from jevharness.config import Config, Tools
    from jevharness.importers import Logs
    from jevharness.storage import Home
    from jevharness.storage.database import Database

Command = TypeVar("Command", bound=Callable[..., Any])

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


def max_tools(help: str) -> Callable[[Command], Command]:
    def parsed(context: click.Context, option: click.Parameter, given: str | None) -> int | str | None:
        if given is None or given == "auto":
            return given
        if not given.isdecimal() or int(given) < 1:
            raise click.BadParameter("Use auto, or a whole number from 1 up.")
        return int(given)

    return click.option("--max-tools", metavar="N|auto", callback=parsed, help=help)


def real_llm(help: str, max_cost: float) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in (
            click.option("--max-cost", default=max_cost, show_default=True, type=click.FloatRange(0), help="Dollars."),
            click.option("--key-env", metavar="NAME", help="The variable that holds that server's key."),
            click.option("--base-url", metavar="URL", help="Its OpenAI-compatible server. Default: OpenAI's."),
            click.option("--llm", metavar="MODEL", help=help),
        ):
            command = option(command)
        return command

    return add


@contextmanager
def journal_of(
    home: Home, cure: str = "Name another home with --home, or wrap() a client first."
) -> Iterator[Database]:
    with home.open_journal() as database:
        if database is None:
            raise LogError(f"{home.path} has no journal. {cure}")
        yield database


def load_episodes(paths: Sequence[Path], tools: Path | None, home: Home, since: float = 0) -> Logs:
    """Without the untraced ones, each of which would count as one more task."""
    logs = _read_episodes(paths, tools, home, since)
    traced = [episode for episode in logs.episodes if not episode.untraced]
    if untraced := len(logs.episodes) - len(traced):
        say(
            f"Left out {counted(untraced, 'later part')} of trimmed conversations whose beginning could not be told. "
            "Name each conversation with `harness.episode(name)`.",
            error=True,
        )
    logs.episodes = traced
    return logs


def _read_episodes(paths: Sequence[Path], tools: Path | None, home: Home, since: float) -> Logs:
    """From the logs, or from the journal if none are named."""
    from jevharness.importers import Logs, read_logs
    from jevharness.storage.episodes import each_episode

    if not paths:
        with journal_of(home, "Name logs, or wrap() a client first.") as database:
            return Logs([*each_episode(database, MAX_FROM_JOURNAL, "started >= ?", since)])
    reported = count()

    def report(problem: str) -> None:
        if next(reported) < MAX_REPORTED:
            say(f"Skipped {problem}", error=True)

    logs = read_logs(paths, tools, report)
    for notice in _notices(logs):
        say(notice, error=True)
    return logs


def _notices(logs: Logs) -> Iterator[str]:
    from jevharness.importers.gaps import CUT_CURE, count_cut_agents, count_cut_messages
    from jevharness.importers.native import NATIVE
    from jevharness.importers.sample import MAX_CHARACTERS, MAX_EPISODES

    if logs.skipped:
        yield f"Skipped {counted(logs.skipped, 'broken line')} in all."
    if logs.formats.keys() != {NATIVE.name}:
        for name, number in logs.formats.most_common():
            yield f"Read {counted(number, 'episode')} from {name}."
    if logs.duplicates:
        yield f"Ignored {counted(logs.duplicates, 'duplicate')} of episodes or requests."
    if logs.left_out:
        yield (
            f"Kept a sample of {counted(len(logs.episodes), 'episode')}, by task, and left out {logs.left_out:,}: "
            f"the limit is {MAX_EPISODES:,} episodes or {MAX_CHARACTERS:,} characters."
        )
    if cut := count_cut_agents(logs.episodes):
        yield f"LiteLLM cut the system prompt or a tool's definition in {counted(cut, 'episode')}. {CUT_CURE}"
    elif cut := count_cut_messages(logs.episodes):
        yield f"LiteLLM cut messages in {counted(cut, 'episode')}, so live savings may differ from these. {CUT_CURE}"
    if inferred := sum(episode.conversation.tools.inferred for episode in logs.episodes):
        yield f"Inferred the tool schemas of {counted(inferred, 'episode')}. Give the real ones with --tools FILE."


def declared(read_only: Sequence[str], config: Config) -> Tools:
    """`--read-only` stands in for the configured tools."""
    from jevharness.config import Tools

    if read_only:
        return Tools(read_only=list(read_only))
    return config.tools
