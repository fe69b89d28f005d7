"""`jevharness learn`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import gate, options
from jevharness.cli.findings import exact_patterns, learn_command, say_points, say_study
from jevharness.cli.terminal import counted, progress, say, say_json

if TYPE_CHECKING:
    from jevharness.config import Config, Tools
    from jevharness.storage import Home


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@options.read_only
@options.tools
@options.home
@click.option("--force", is_flag=True, help="Install even if the current model does better.")
@gate.min_saved
@click.option("--watch", is_flag=True, help="Keep running, and learn from the journal whenever that is due.")
@options.as_json
def learn(
    logs: tuple[Path, ...],
    read_only: tuple[str, ...],
    tools: Path | None,
    home_path: Path | None,
    force: bool,
    min_saved: float | None,
    watch: bool,
    as_json: bool,
) -> None:
    """Train, calibrate and install a model.

    Without LOGS, the journal is read. --read-only replaces tools.read_only in the home's jevharness.yaml.
    """
    from jevharness.config import Tools
    from jevharness.importers.gaps import count_cut_agents
    from jevharness.learning.assembly import of_other_agents
    from jevharness.learning.readiness import readiness
    from jevharness.learning.suggestions import suggest_read_only, tools_in
    from jevharness.learning.update import Starting, finish_update, prepare_update
    from jevharness.storage import Home
    from jevharness.storage.declarations import declared_tools

    home = Home(home_path)
    config = home.config()
    if watch:
        if logs or tools or force or as_json or min_saved is not None:
            raise click.UsageError("--watch learns from the journal, and takes only --read-only and --home.")
        _watch(home, config, read_only)
        return
    start = Starting.of(home)
    loaded = options.load_episodes(logs, tools, home, start.since)
    home.create()
    known = tools_in(loaded.episodes)
    suggested = suggest_read_only(loaded.episodes)
    declared = options.declared(read_only, config)
    with home.open_journal() as database:
        in_code = declared_tools(database, config)
    if not read_only and not in_code.read_only and known and sys.stdin.isatty() and not as_json:
        declared = Tools(read_only=_ask(suggested))
    wanted = declared if read_only or declared.read_only else in_code
    undecided = not read_only and not wanted.read_only
    for pattern in wanted.read_only:
        if not Tools(read_only=[pattern]).permitted(known):
            say(f"No tool in the logs matches {pattern!r}.", error=True)

    reads = suggested if undecided else wanted.permitted(known)
    with progress("Learning") as advance:
        update = prepare_update(
            home, config, start, loaded, reads, force=force, are_reads_guessed=undecided, advance=advance
        )
    found = update.found | {"model": None, "live": False, "read_only_assumed": undecided}
    found["logs_cut"] = 2 * count_cut_agents(loaded.episodes) > len(loaded.episodes)
    with home.open_journal() as database:
        found["readiness"] = readiness(database, update.model or start.model, config)
    withdrawn = []
    if gate.passes(found, min_saved):
        kept = of_other_agents(config.tools, declared, update.model, known)
        withdrawn = _save_read_only(home, config, Tools(read_only=[*declared.read_only, *kept]))
        with home.open_models() as versions:
            found["model"] = versions.install(update.model, share=False) if update.model else None
        finish_update(home, start, update)
        found["live"] = _is_live(found, config)
    if as_json:
        say_json(found)
    else:
        _say_findings(found, withdrawn)
        _say_result(found, home, config, home_path, learn_command(logs, exact_patterns(suggested), tools, home_path))
    gate.enforce(found, min_saved)


def _watch(home: Home, config: Config, read_only: tuple[str, ...]) -> None:
    from jevharness.cli.watch import watch

    home.create()
    if read_only:
        # The proxy takes its permissions from the file.
        _save_read_only(home, config, options.declared(read_only, config))
    watch(home.path)


def _save_read_only(home: Home, config: Config, declared: Tools) -> list[str]:
    """Gives the patterns that this withdraws."""
    is_changed = declared.read_only != config.tools.read_only
    if is_changed or (not home.yaml.exists() and os.access(home.path, os.W_OK)):
        home.set_read_only(declared.read_only)
    return [pattern for pattern in config.tools.read_only if pattern not in declared.read_only]


def _is_live(found: dict[str, Any], config: Config) -> bool:
    profiles = [profile for profile in found["profiles"] if not profile["blocked"]]
    if config.shadow or found["logs_cut"]:
        return False
    if any(write["threshold"] for profile in profiles for write in profile["writes"].values()):
        return True
    return not found["read_only_assumed"] and any(profile["calibrated"] for profile in profiles)


def _say_findings(found: dict[str, Any], withdrawn: list[str]) -> None:
    from jevharness.learning.readiness import account_of_point

    if found["profiles"] or found["read_only"] or not (found["readiness"] or found["narrowing_learned"]):
        say_study(found, detail=False)
    elif found["episodes"]:
        say(f"Read {counted(found['episodes'], 'episode')}. No tool is read-only, so no lookups were learned.")
    say_points(found["points"])
    for name, point in found["readiness"].items():
        say(account_of_point(name, point))
    say()
    if withdrawn:
        say(f"Removed from tools.read_only: {', '.join(withdrawn)}")
    if found["narrowing_pays"] and found["model"]:
        say('Learned which tools to send, for narrowing: jevharness.wrap(client, max_tools="auto")')
    elif found["narrowing_learned"] and found["model"]:
        say("Learned which tools are needed together. These logs do not show that narrowing would lower the bill.")


def _say_result(found: dict[str, Any], home: Home, config: Config, home_path: Path | None, command: str) -> None:
    version = found["model"]
    profiles = found["profiles"]
    if worse := found["worse_than_current"]:
        say(f"Kept the current decider. {' '.join(worse)} Use --force to replace it anyway.")
    elif version is None:
        say("No model was installed.")
    elif not profiles:
        say(f"Installed model {version}.")
    elif found["read_only_assumed"] and not any(profile["writes"] for profile in profiles):
        say(f"Installed model {version} in shadow, because you have not declared any tool read-only.")
        say(f"If these change nothing, run: {command}")
    elif config.shadow:
        say(f"Installed model {version} in shadow, as {home.yaml} asks.")
    elif all(profile["blocked"] for profile in profiles):
        say(f"Installed model {version}. It answers nothing until what is named above is out of the way.")
    elif found["logs_cut"]:
        say(f"Installed model {version} in shadow: the logs' prompt or tools are cut, so live requests will differ.")
        say("It goes live by itself if new episodes meet the bound.")
    elif not found["live"]:
        say(f"Installed model {version} in shadow. It goes live by itself if new episodes meet the bound.")
    elif not home.models.is_writable:
        say(f"Installed model {version} in the journal, since {home.models.folder} is read-only.")
    elif not any(profile["has_schemas"] for profile in profiles):
        say(f"Installed model {version}. The logs hold no tool schemas, so an agent that sends them starts in shadow.")
        say("Give them with --tools FILE, or it goes live by itself if new episodes meet the bound.")
    else:
        say(f"Installed model {version} in {home.path}. To use it:")
        say("  import jevharness")
        say(f"  client = jevharness.wrap(client{f', home={str(home_path)!r}' if home_path else ''})")


def _ask(suggested: list[str]) -> list[str]:
    say("Only tools that change nothing may be called without the LLM.")
    if suggested:
        say(f"These look read-only: {', '.join(suggested)}")
        if click.confirm("Are they all safe to call at any time?", default=False):
            return exact_patterns(suggested)
    return [click.prompt("Read-only tools, as names or patterns (none: shadow)", default="", show_default=False)]
