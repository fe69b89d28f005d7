"""`jevharness status`."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options
from jevharness.cli.findings import say_points, say_profile
from jevharness.cli.terminal import counted, say, say_json, say_table

if TYPE_CHECKING:
    from jevharness.config import Config
    from jevharness.storage.database import Database

DEMOTED = 3


@click.command()
@options.home
@options.as_json
def status(home_path: Path | None, as_json: bool) -> None:
    """Show the model, any alarms and the journal's counts.

    Exits with 3 if drift has demoted anything.
    """
    found = _status(home_path)
    if as_json:
        say_json(found)
    else:
        _say_status(found)
    if found["alarms"]:
        raise click.exceptions.Exit(DEMOTED)


def _say_status(found: dict[str, Any]) -> None:
    say(f"Home: {found['home']}")
    say(f"Mode: {found['mode']}. {found['why']}")
    for alarm in found["alarms"]:
        say(f"  {alarm['what']}: {alarm['signal']} {alarm['evidence']}")
    if found["alarms"]:
        say("  Once fresh episodes are recorded, run `jevharness learn`. It learns from those since the change.")
    for parts, steps in (found["journal"] or {}).get("changed", {}).items():
        say(f"The {parts} changed since `learn`: {counted(steps, 'step')} in the last day went to the LLM for that.")
        say("  That profile goes live by itself once new episodes meet the bound, or run `jevharness learn`.")
    if found["dropped"]:
        say(f"{found['dropped']:,} entries could not be written to the journal. Check its disk or server.")
    if found["model"]:
        say(f"Model {found['model']}, learned {found['learned_at']}")
        say(f"May call locally: {', '.join(found['read_only']) or 'nothing'}")
    for profile in found["profiles"]:
        say()
        say_profile(profile, detail=False)
    say_points(found["points"])
    say()
    if not (journal := found["journal"]):
        say("The journal is empty. jevharness.wrap(client) records to it.")
        return
    steps = counted(journal["steps"], "step")
    say(f"Journal: {counted(journal['episodes'], 'episode')}, {steps}, {journal['local_steps']:,} answered locally")
    _say_retention(journal["retention"])
    compared = journal["comparison"]
    if calls := compared["measures"].get("llm_calls"):
        against = counted(compared["control_episodes"], "control episode")
        say(f"Measured against {against}: {calls['saved']:.1%} (± {calls['margin']:.1%}) of LLM calls saved")
    if compared["episodes"]:
        say(f"Task success against the control group: {compared['success']['verdict']}")
    if (narrowing := journal["narrowing"])["steps"]:
        say(
            f"Narrowing: in {narrowing['missed']:,} of {counted(narrowing['steps'], 'step')} the LLM needed a tool "
            f"that was not listed; {counted(narrowing['hidden_calls'], 'hidden call')}"
        )
    for llm in journal["refused_by"]:
        say(f"{llm} rejected a local step, and gets none for an hour or until `jevharness learn`.")
    rows = [("wrap()", *count) for count in journal["reasons"].items()]
    for point, reasons in journal["decisions"].items():
        for count in reasons.items():
            rows.append((point, *count))
    say_table(["point", "reason", "times"], rows)


def _say_retention(retention: dict[str, Any]) -> None:
    if retention["days"]:
        say(f"Retention: episodes are deleted after {retention['days']:g} days (journal.retention_days)")
    if retention["deleted"]:
        day = datetime.fromtimestamp(retention["deleted_at"], UTC).date()
        say(f"Retention has deleted {counted(retention['deleted'], 'episode')}, most recently on {day}")


def _retention(database: Database, config: Config) -> dict[str, Any]:
    from jevharness.storage.pruning import retention_summary
    from jevharness.storage.safeguards import retention_days

    days = retention_days(database, config.journal)
    return {"days": days if math.isfinite(days) else 0} | retention_summary(database)


def _status(home_path: Path | None) -> dict[str, Any]:
    from jevharness.config import switch
    from jevharness.learning.findings import points, profiles
    from jevharness.monitoring import drift
    from jevharness.report.live import compare
    from jevharness.storage import Home
    from jevharness.storage.episodes import summary
    from jevharness.storage.unwritten import count_unwritten

    home = Home(home_path)
    config = home.config()
    version = home.models.current()
    model = None if version is None else home.models.load(version)
    described = profiles(model, config)
    known: set[str] = set()
    for agent in model.agents if model else ():
        known.update(agent.decider.tools)
    permitted = config.tools.permitted(known)
    overridden = None not in config.points.overrides
    proven = any((profile["calibrated"] or overridden) and profile["has_schemas"] for profile in described)
    journal = None
    alarms = []
    with home.open_journal() as database:
        if database and model:
            drift.watch(database, model, config.calibration)
        if database:
            journal = summary(database)
            journal["comparison"] = compare(database, config)
            journal["retention"] = _retention(database, config)
            alarms = drift.alarms(database, model)
        dropped = count_unwritten(home, database)
    modes = (
        (bool(alarms), "demoted", "Drift has put the following in shadow."),
        (switch() == "off", "off", "JEVHARNESS=off is set."),
        (not described, "recording", "No decider is installed; run `jevharness learn`."),
        (switch() == "shadow", "shadow", "JEVHARNESS=shadow is set."),
        (config.shadow, "shadow", "The tool or argument point's mode leaves each call to the LLM."),
        (not permitted, "shadow", "No tool that the model knows is declared read-only; run `learn --read-only`."),
        (not proven, "shadow", "No profile meets the bound yet. One goes live by itself when new episodes do."),
        (True, "live", "Sure lookups are answered locally."),
    )
    mode, why = next((mode, why) for holds, mode, why in modes if holds)
    return {
        "home": str(home.path),
        "mode": mode,
        "why": why,
        "config": config.hash,
        "model": version,
        "learned_at": model and datetime.fromtimestamp(model.learned_at, UTC).isoformat(timespec="seconds"),
        "read_only": sorted(permitted),
        "profiles": described,
        "points": points(model),
        "alarms": alarms,
        "dropped": dropped,
        "journal": journal,
    }
