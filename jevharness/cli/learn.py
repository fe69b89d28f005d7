"""`jevharness learn`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.findings import exact_patterns, learn_command, say_points, say_study, study
from jevharness.cli.terminal import say, say_json


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@options.read_only
@options.tools
@options.home
@click.option("--force", is_flag=True, help="Install even if the current model does better.")
@options.as_json
def learn(
    logs: tuple[Path, ...],
    read_only: tuple[str, ...],
    tools: Path | None,
    home_path: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Train, calibrate and install a model.

    Without LOGS, the journal is read. --read-only replaces tools.read_only in the home's jevharness.yaml.
    """
    from jevharness.config import Tools
    from jevharness.learning.assembly import assemble, current_model, learn_the_rest, of_other_agents
    from jevharness.learning.comparison import regressions
    from jevharness.learning.findings import points
    from jevharness.learning.suggestions import suggest_read_only, tools_in
    from jevharness.monitoring import drift
    from jevharness.storage import Home
    from jevharness.storage.state import forget_refusals

    home = Home(home_path)
    config = home.config()
    current = current_model(home)
    with home.open_journal() as database:
        alarms = drift.alarms(database, current) if database else []
    # What the agent did before it drifted would teach the old behaviour again.
    since = min((alarm["since"] for alarm in alarms if " " in alarm["scope"]), default=0)
    loaded = options.load_episodes(logs, tools, home, since)
    home.create()
    known, suggested = tools_in(loaded.episodes), suggest_read_only(loaded.episodes)
    declared = options.declared(read_only, config)
    undecided = not read_only and not declared.read_only
    if undecided and known and sys.stdin.isatty() and not as_json:
        declared = Tools(read_only=_ask(suggested))
    undecided = undecided and not declared.read_only
    for pattern in declared.read_only:
        if not Tools(read_only=[pattern]).permitted(known):
            say(f"No tool in the logs matches {pattern!r}.", error=True)

    agents, found = study(loaded, suggested if undecided else declared.permitted(known), config)
    rest = learn_the_rest(home, config, loaded.episodes, None if force else current, alarms)
    demoted = {alarm["scope"] for alarm in alarms}
    worse = (
        [*regressions(agents, current, loaded.episodes, config, demoted)] if agents and current and not force else []
    )
    model = assemble(None if worse else agents, rest, current, loaded.episodes)
    found |= {"points": points(rest), "worse_than_current": worse}
    declared = Tools(read_only=[*declared.read_only, *of_other_agents(config.tools, declared, model, known)])
    if declared.read_only != config.tools.read_only or not home.yaml.exists():
        home.set_read_only(declared.read_only)
    version = home.models.install(model) if model else None
    with home.open_journal() as database:
        if database and agents:
            forget_refusals(database)
    writes = any(each["threshold"] for profile in found["profiles"] for each in profile["writes"].values())
    proven = any(profile["calibrated"] for profile in found["profiles"])
    blocked = all(profile["blocked"] for profile in found["profiles"])
    live = not config.shadow and not blocked and (writes or (proven and not undecided))
    if as_json:
        say_json(found | {"model": version, "live": live, "read_only_assumed": undecided})
        return
    if loaded.episodes or not rest.points:
        say_study(found, detail=False)
    say_points(found["points"])
    say()
    if withdrawn := [pattern for pattern in config.tools.read_only if pattern not in declared.read_only]:
        say(f"Removed from tools.read_only: {', '.join(withdrawn)}")
    if rest.usage:
        say("Learned which tools are needed together, for narrowing: jevharness.wrap(client, max_tools=20)")
    if worse:
        say(f"Kept the current decider. {' '.join(worse)} Use --force to replace it anyway.")
    elif version is None:
        say("No model was installed.")
    elif not found["profiles"]:
        say(f"Installed model {version}.")
    elif undecided and not any(profile["writes"] for profile in found["profiles"]):
        say(f"Installed model {version} in shadow, because you have not declared any tool read-only.")
        say(f"If these change nothing, run: {learn_command(logs, exact_patterns(suggested), tools, home_path)}")
    elif config.shadow:
        say(f"Installed model {version} in shadow, as {home.yaml} asks.")
    elif blocked:
        say(f"Installed model {version}. It answers nothing until what is named above is out of the way.")
    elif not live:
        say(f"Installed model {version} in shadow. It goes live by itself if new episodes meet the bound.")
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
