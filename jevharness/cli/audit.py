"""`jevharness audit`."""

from __future__ import annotations

from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.findings import exact_patterns, learn_command, say_study, study
from jevharness.cli.terminal import say, say_json


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@options.read_only
@options.tools
@options.home
@options.as_json
def audit(
    logs: tuple[Path, ...], read_only: tuple[str, ...], tools: Path | None, home_path: Path | None, as_json: bool
) -> None:
    """Show what could be saved. Installs nothing.

    Without LOGS, the journal is read.
    """
    from jevharness.config import Tools
    from jevharness.home import Home
    from jevharness.learning.suggestions import suggest_read_only, tools_in

    home = Home(home_path)
    config = home.config()
    loaded = options.load_episodes(logs, tools, home)
    suggested = suggest_read_only(loaded.episodes)
    declared = Tools(read_only=list(read_only)) if read_only else config.tools
    assumed = not read_only and not declared.read_only
    reads = suggested if assumed else declared.permitted(tools_in(loaded.episodes))
    model, found = study(loaded, reads, config)
    patterns = exact_patterns(suggested) if assumed else declared.read_only
    command = learn_command(logs, patterns, tools, home_path) if model else None
    if as_json:
        say_json(found | {"read_only_assumed": assumed, "looks_read_only": suggested, "next_command": command})
        return
    say_study(found, detail=True)
    say()
    say(f"Tools that look read-only: {', '.join(suggested) or 'none'}")
    if assumed and suggested:
        say("That is a guess from names and descriptions, and this audit assumed it. Check it before you go on.")
    if command:
        say(f"Next: {command}")
    elif reads:
        say("Next: wrap your client with jevharness.wrap(client) to record episodes, then run: jevharness audit")
    else:
        say("Next: name the tools that change nothing: jevharness audit LOGS --read-only 'get_*,find_*'")
