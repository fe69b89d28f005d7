"""`jevharness audit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import gate, options
from jevharness.cli.bill import say_bill
from jevharness.cli.findings import exact_patterns, learn_command, say_ceilings, say_coverage, say_study
from jevharness.cli.terminal import progress, say, say_json
from jevharness.cli.verify import Verifier, say_verified, verify_options

if TYPE_CHECKING:
    from jevharness.config import MaxTools


@click.command()
@click.argument("logs", nargs=-1, type=Path)
@options.read_only
@options.tools
@options.max_tools("The narrowing to try. Default: auto.")
@click.option("--per-hour", type=click.FloatRange(0), metavar="N", help="Conversations an hour, which share the cache.")
@click.option(
    "--html",
    type=Path,
    metavar="FILE",
    is_flag=False,
    flag_value="jevharness-audit.html",
    help="Also write one HTML page.",
)
@verify_options
@gate.min_saved
@options.home
@options.as_json
def audit(
    logs: tuple[Path, ...],
    read_only: tuple[str, ...],
    tools: Path | None,
    max_tools: MaxTools,
    per_hour: float | None,
    html: Path | None,
    min_saved: float | None,
    home_path: Path | None,
    as_json: bool,
    verify: bool,
    **for_verify: Any,
) -> None:
    """Show what could be saved. Installs nothing.

    Without LOGS, the journal is read.
    """
    from jevharness.learning.bill import audit_bill
    from jevharness.learning.ceilings import audit_ceilings
    from jevharness.learning.study import study
    from jevharness.learning.suggestions import suggest_read_only, tools_in
    from jevharness.report.ceilings import with_steps
    from jevharness.storage import Home

    if not verify and (for_verify["llm"] or for_verify["base_url"]):
        raise click.UsageError("--llm and --base-url are for --verify.")
    home = Home(home_path, None if per_hour is None else {"conversations_per_hour": per_hour}, max_tools)
    config = home.config()
    loaded = options.load_episodes(logs, tools, home)
    suggested = suggest_read_only(loaded.episodes)
    declared = options.declared(read_only, config)
    assumed = not read_only and not declared.read_only
    reads = suggested if assumed else declared.permitted(tools_in(loaded.episodes))
    verifier = Verifier.of(loaded.episodes, config, for_verify) if verify else None
    with progress("Learning") as advance:
        model, found, serve = study(loaded, reads, config, advance, detail=True)
    found |= audit_bill(loaded.episodes, serve, config)
    found["ceilings"] = with_steps(audit_ceilings(loaded.episodes, reads, config), loaded.formats)
    found["verified"] = verifier and verifier.run(reads, serve, bool(found["narrowing"]), config)
    patterns = exact_patterns(suggested) if assumed else declared.read_only
    command = learn_command(logs, patterns, tools, home_path) if model or found["narrowing"] else None
    if html:
        from jevharness.report.page import EPISODES_SHOWN, write_page
        from jevharness.report.stories import imagined

        stories = imagined(loaded.episodes[-EPISODES_SHOWN:], model, config) if model else []
        write_page(html, model, config, stories, None, found)
        say(f"Wrote {html}. It quotes conversations.", error=True)
    if as_json:
        say_json(found | {"read_only_assumed": assumed, "looks_read_only": suggested, "next_command": command})
    else:
        _say_audit(found, suggested, assumed, command)
    if found["verified"] and found["verified"]["stopped"]:
        raise click.ClickException(found["verified"]["stopped"])
    gate.enforce(found, min_saved)


def _say_audit(found: dict[str, Any], suggested: list[str], assumed: bool, command: str | None) -> None:
    say_study(found, detail=True)
    if found["read_only"]:
        say()
        say_coverage(found["coverage"])
    if found["bill"]:
        say_bill(found["bill"], found["narrowing"])
    if found["ceilings"] and (found["ceilings"]["is_coding_agent"] or not found["bill"]["recommended"]):
        say()
        say_ceilings(found["ceilings"])
    if found["verified"]:
        say()
        say_verified(found["verified"])
    say()
    say(f"Tools that look read-only: {', '.join(suggested) or 'none'}")
    if assumed and suggested:
        say("That is a guess from names and descriptions, and this audit assumed it. Check it before you go on.")
    if command:
        say(f"Next: {command}")
    elif found["ceilings"] and found["ceilings"]["is_coding_agent"]:
        # A coding agent has no client to wrap, and a shell cannot be declared read-only.
        return
    elif found["read_only"]:
        say("Next: wrap your client with jevharness.wrap(client) to record episodes, then run: jevharness audit")
    else:
        say("Next: name the tools that change nothing: jevharness audit LOGS --read-only 'get_*,find_*'")
