"""`jevharness status`."""

from __future__ import annotations

import math
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import gate, options
from jevharness.cli.findings import say_points, say_profile
from jevharness.cli.terminal import counted, say, say_json, say_table

if TYPE_CHECKING:
    from jevharness.config import Config
    from jevharness.model.stored import Model
    from jevharness.storage import Home
    from jevharness.storage.database import Database


@click.command()
@options.home
@options.as_json
def status(home_path: Path | None, as_json: bool) -> None:
    """Show the model, any alarms and the journal's counts.

    Exits with 3 if drift has demoted anything, or a live agent has stopped saving.
    """
    found = _status(home_path)
    if as_json:
        say_json(found)
    else:
        _say_status(found)
    if found["alarms"] or found["stopped"]:
        raise click.exceptions.Exit(gate.NOT_SAVING)


def _say_status(found: dict[str, Any]) -> None:
    from jevharness.learning.readiness import account_of_point

    say(f"Home: {found['home']}")
    say(f"Mode: {found['mode']}. {found['why']}")
    for alarm in found["alarms"]:
        say(f"  {alarm['what']}: {alarm['signal']} {alarm['evidence']}")
    if found["alarms"]:
        say("  Once fresh episodes are recorded, run `jevharness learn`. It learns from those since the change.")
    for stoppage in found["stopped"]:
        say(f"  No local step in the last {counted(stoppage['episodes'], 'episode')}: {stoppage['cause']}.")
        say(f"  {stoppage['cure']}")
    for parts, steps in (found["journal"] or {}).get("changed", {}).items():
        say(f"The {parts} changed since `learn`: {counted(steps, 'step')} in the last day went to the LLM for that.")
        if not found["stopped"] and not found["installation_error"]:
            say("  That profile goes live by itself if new episodes meet the bound, or run `jevharness learn`.")
    if found["installation_error"]:
        say(f"A new model could not be installed: {found['installation_error']}")
    if learning := found["learning"]:
        say(f"Learning by itself, {'failing' if learning['failures'] else 'last time'}: {learning['result']}")
    if found["dropped"]:
        say(f"{found['dropped']:,} entries could not be written to the journal. Check its disk or server.")
    if found["model"]:
        say(f"Model {found['model']}, learned {found['learned_at']}")
        say(f"May call locally: {', '.join(found['read_only']) or 'nothing'}")
    for profile in found["profiles"]:
        say()
        say_profile(profile, detail=False)
    say_points(found["points"])
    for name, point in found["readiness"].items():
        say(account_of_point(name, point))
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
    if not compared["measurable"]:
        say(
            f"Savings cannot be measured: {counted(compared['untraced'], 'later part')} of trimmed conversations "
            "could not be traced to their beginning. Name each conversation with `harness.episode(name)`."
        )
    if compared["episodes"]:
        _say_success(compared["success"])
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


def _say_success(success: dict[str, Any]) -> None:
    change = ""
    if "control" in success:
        change = f" ({success['jevharness']:.1%} against {success['control']:.1%})"
    say(f"Task success against the control group: {success['verdict']}{change}")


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
    from jevharness.learning.findings import points, profiles
    from jevharness.learning.readiness import readiness
    from jevharness.storage import Home
    from jevharness.storage.declarations import declared_tools
    from jevharness.storage.unwritten import count_unwritten
    from jevharness.storage.versions import Versions

    home = Home(home_path)
    config = home.config()
    if (base := home.models.current()) is not None:
        # Damage here comes first, since it stops the agent even if the journal is sound.
        home.models.load(base)
    with home.open_journal() as database:
        versions = Versions(home.models, database)
        model = versions.in_use()
        tools = declared_tools(database, config)
        known = {tool for agent in model.agents for tool in agent.decider.tools} if model else set()
        found: dict[str, Any] = {
            "home": str(home.path),
            "config": config.hash,
            "model": versions.current(),
            "learned_at": model and datetime.fromtimestamp(model.learned_at, UTC).isoformat(timespec="seconds"),
            "read_only": sorted(tools.permitted(known)),
            "profiles": profiles(model, config),
            "points": points(model),
            "readiness": readiness(database, model, config),
            "dropped": count_unwritten(home, database),
            "alarms": [],
            "stopped": [],
            "installation_error": None,
            "learning": None,
            "journal": None,
        }
        if database:
            found |= _from_journal(database, home, model, found["model"], config.with_tools(tools))
    can_record = database is not None or not home.path.exists() or os.access(home.path, os.W_OK)
    found["mode"], found["why"] = _mode(found, config, can_record)
    return found


def _from_journal(
    database: Database, home: Home, model: Model | None, version: int | None, config: Config
) -> dict[str, Any]:
    from jevharness.monitoring import drift
    from jevharness.monitoring.installing import installation_error
    from jevharness.monitoring.schedule import find_attempts
    from jevharness.monitoring.stoppage import find_stoppages
    from jevharness.report.live import compare
    from jevharness.storage.episodes import summary

    stopped = []
    if model:
        drift.watch(database, model, config.calibration)
        stopped = find_stoppages(database, model, version or 0, config) if model.agents else []
    journal = summary(database)
    journal["comparison"] = compare(database, config)
    journal["retention"] = _retention(database, config)
    attempts = find_attempts(home, config, database)
    return {
        "journal": journal,
        "alarms": drift.alarms(database, model),
        "stopped": [stoppage._asdict() for stoppage in stopped],
        "installation_error": installation_error(database, model.habits_from if model else 0),
        "learning": attempts._asdict() if attempts.result else None,
    }


def _mode(found: dict[str, Any], config: Config, can_record: bool) -> tuple[str, str]:
    from jevharness.config import switch

    profiles = found["profiles"]
    if found["alarms"]:
        return "demoted", "Drift has put the following in shadow."
    if found["stopped"]:
        return "stopped", "The agent has stopped saving calls."
    if switch() == "off":
        return "off", "JEVHARNESS=off is set."
    if not profiles and not found["points"]:
        cure = "." if found["learning"] or found["readiness"] else "; run `jevharness learn`."
        return "recording", f"No decider is installed{cure}"
    if switch() == "shadow":
        return "shadow", "JEVHARNESS=shadow is set."
    if not profiles:
        is_live = any(point["live"] for point in found["readiness"].values())
        return "live" if is_live else "shadow", f"The model has no lookups, and answers {', '.join(found['points'])}."
    if config.shadow:
        return "shadow", "The tool or argument point's mode leaves each call to the LLM."
    if all(profile["blocked"] for profile in profiles):
        blocker = profiles[0]["blockers"][0]
        return "blocked", f"{blocker['name']} keeps the learned requests from local steps. {blocker['cure']}"
    if not found["read_only"]:
        return "shadow", "No tool that the model knows is declared read-only; run `learn --read-only`."
    is_overridden = None not in config.points.overrides
    usable = (profile for profile in profiles if profile["has_schemas"] and not profile["blocked"])
    if any(profile["calibrated"] or is_overridden for profile in usable):
        return "live", "Sure lookups are answered locally."
    if not can_record:
        return "shadow", "No profile meets the bound, and a read-only home records nothing. Set JEVHARNESS_JOURNAL."
    if found["installation_error"]:
        return "shadow", "No profile meets the bound yet."
    return "shadow", "No profile meets the bound yet. One goes live by itself when new episodes do."
