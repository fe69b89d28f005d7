"""Puts what learning found into words."""

from __future__ import annotations

import glob
import shlex
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jevharness.cli.terminal import counted, say, say_table

Json = dict[str, Any]

WIDTH = 120

_OUTCOMES = {
    "reached": "within reach: the decider proposes them, and they are saved as far as the evidence allows",
    "held_back": "held back by a safety rule, such as a state that few tasks showed",
    "unsure": "proposed with too little confidence",
    "unread": "missed by jevharness, although their arguments stand in the conversation; more logs may teach them",
    "repeat": "repeats of an earlier call, which are never made locally",
    "written": "with an argument that jevharness could not find in the conversation, such as a new query",
}


def say_study(found: Json, detail: bool) -> None:
    say(f"Read {counted(found['episodes'], 'episode')}.")
    if set_aside := found["episodes_with_local_steps"]:
        say(f"Set aside {set_aside:,} with local steps: only the LLM's own steps are learned from.")
    if most := found.get("max_waste_lowered_to"):
        say(f"Tasks failed more often with an earlier model, so waste is held to {100 * most:g}%. --force undoes that.")
    if not found["read_only"] and not found["profiles"]:
        say("No tool is read-only, so there is nothing to learn.")
    elif not found["profiles"] and found["more_tasks_needed"]:
        say(f"Too little data to learn from: record about {counted(found['more_tasks_needed'], 'more task')}.")
    elif not found["profiles"]:
        say("Nothing to learn: jevharness found no read-only call here whose arguments it can read or work out.")
    elif found["episodes_not_learned"]:
        say(f"Left out {found['episodes_not_learned']:,} from agents with too few tasks or no lookups.")
    for profile in found["profiles"]:
        say()
        say_profile(profile, detail)
    if len(found["profiles"]) > 1:
        say()
        say(f"Overall: {found['calls_saved']}% of LLM calls saved, {found['wasted']}% of local calls wasted.")


def say_profile(profile: Json, detail: bool) -> None:
    sizes = f"{counted(profile['episodes'], 'episode')} of {counted(profile['tasks'], 'task')}"
    llm = profile["llm"] or "any LLM (the logs name none)"
    say(f"{profile['agent']} on {llm}: {sizes}, each replayed by a model that never saw its task")
    if profile["differs"]:
        say(f"  It differs from the first above in its {' and '.join(profile['differs'])}.")
    if set_aside := profile["slips_set_aside"]:
        say(f"  Its failed episodes leave out lookups, so only what worked is learned; {set_aside:,} were set aside.")
    for name, write in profile["writes"].items():
        verdict = "may be made locally" if write["threshold"] else "left to the LLM"
        say(f"  {name}: {verdict}; at most {write['error_bound']:.1%} wrong, from {counted(write['tasks'], 'task')}")
    if profile["migrated"]:
        say("  An earlier release learned this. It goes live again on new episodes, or run `jevharness learn`.")
        return
    for blocker in profile["blockers"]:
        say(f"  {blocker['name']} keeps {blocker['share']:g}% of these episodes from local steps. {blocker['cure']}")
    if profile["blocked"]:
        say(f"  LLM calls saved    0% now, and about {profile['calls_saved_without_blockers']}% without that")
        return
    if not profile["calibrated"]:
        say(f"  Not enough evidence to answer anything locally. {_shortfall(profile)}")
        if not profile["local_calls"]:
            return
        say("  Unproven estimate:")
    say(f"  LLM calls saved    {profile['calls_saved']}% of {profile['llm_calls']:,}")
    bound = f"at most {profile['waste_bound']}% with {profile['confidence']:g}% confidence"
    bound += f" (limit {profile['max_waste']:g}%)"
    say(f"  Local calls wasted {profile['wasted']}% of {profile['local_calls']:,}; {bound}")
    say(
        f"  Tokens saved       {profile['cost_saved']}% of cost without a prompt cache, "
        f"{profile['cost_saved_with_cache']}% with one"
    )
    _say_dropped("", profile["tuning"])
    if detail:
        _say_prospects(profile)
        say()
        rows = [
            [name, *(f"{value}%" if key == "wasted" else value for key, value in tool.items())]
            for name, tool in profile["tools"].items()
        ]
        say_table(["tool", "in logs", "local", "wasted", "LLM calls saved", "tokens saved", "with cache"], rows)
    lacking = [part for part in ("schemas", "system_prompt") if not profile[f"has_{part}"]]
    if lacking:
        parts = " or ".join(lacking).replace("_", " ")
        say(f"  The logs hold no {parts}. An agent that sends any starts in shadow, and goes live on fresh evidence.")


def _say_prospects(profile: Json) -> None:
    for prospect in profile["with_more_tasks"]:
        say(f"  With about {prospect['tasks']:,} tasks like these, it would save {prospect['calls_saved']}% or more")
    for prospect in profile["with_more_waste"]:
        say(f"  With calibration.max_waste: {prospect['max_waste']}, it would save {prospect['calls_saved']}%")
    if not profile["with_more_tasks"] and not profile["with_more_waste"]:
        say("  A higher max_waste would prove no more. More logs would help only by teaching the decider.")


def say_coverage(coverage: Json) -> None:
    say(f"{coverage['lookups']}% of LLM calls are lookups: they call only read-only tools.")
    for outcome, meaning in _OUTCOMES.items():
        if coverage[outcome]:
            say(f"  {coverage[outcome]:5}%  {meaning}")


def say_ceilings(ceilings: Json) -> None:
    from jevharness.report.ceilings import levers

    say("Ceilings: the most of the bill that each lever could save here, with a decider that is never wrong.")
    for lever in levers(ceilings):
        _say_hanging(f"  {lever.name:13} {lever.ceiling:>7}  ", lever.meaning)
    if not ceilings["steps"]:
        say("None of them is worth trying on this agent.")
        return
    say("To try them, with settings in .jevharness/jevharness.yaml:")
    for number, step in enumerate(ceilings["steps"], 1):
        _say_hanging(f"  {number}. ", step)


def _say_hanging(label: str, text: str) -> None:
    indent = " " * len(label)
    for line in textwrap.wrap(text, WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False):
        say(line)


def say_points(points: Json) -> None:
    def gate(found: Json | None) -> str:
        return f"{found['j']:.2f}" if found else "-"

    rows = [
        [
            name,
            point["examples"],
            f"{point['accuracy']:.1%}",
            f"{point['delegated']:.1%}",
            gate(point["guard"]),
            gate(point["trigger"]),
        ]
        for name, point in points.items()
    ]
    if rows:
        say()
        say_table(
            ["point", "labels", "held-out accuracy", "taken in cascade", "guard TPR - FPR", "trigger TPR - FPR"], rows
        )
    for name, point in points.items():
        _say_dropped(f" at {name}", point["tuning"])


def _say_dropped(where: str, tuning: Json) -> None:
    if depth := tuning["depth"]:
        say(f"  The chain{where} stops after {counted(depth, 'decider')}: the rest showed no gain within the bound.")


def _shortfall(profile: Json) -> str:
    if more := profile["more_tasks_needed"]:
        return f"Record about {counted(more, 'more task')}."
    if not profile["local_calls"]:
        return "The decider is not sure of any lookup."
    if profile["waste_bound"] <= profile["max_waste"]:
        return "Local calls would add more cost or turns than they save."
    return "Too many local calls would be wasted, and more logs like these are unlikely to change that."


def learn_command(logs: Iterable[Path], patterns: Iterable[str], tools: Path | None, home: Path | None) -> str:
    words = ["jevharness", "learn", *map(str, logs), "--read-only", ",".join(patterns)]
    for option, value in (("--tools", tools), ("--home", home)):
        words += [option, str(value)] if value else []
    return shlex.join(words)


def exact_patterns(names: Iterable[str]) -> list[str]:
    """A name from the logs must not turn into a pattern that covers other tools."""
    return [glob.escape(name) for name in sorted(names) if not any(char == "," or char.isspace() for char in name)]
