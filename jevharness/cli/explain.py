"""`jevharness explain`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import say, say_json
from jevharness.errors import HomeError

LISTED = 20
Json = dict[str, Any]


@click.command()
@click.argument("episode", required=False)
@options.home
@options.as_json
def explain(episode: str | None, home_path: Path | None, as_json: bool) -> None:
    """Show what was decided at each step, and why.

    EPISODE is an id, a name, a local call's id, or "last". Without it, the latest episodes are listed.
    """
    from jevharness.report import stories
    from jevharness.storage import Home

    with options.journal_of(Home(home_path)) as database:
        if episode in (None, "last"):
            found = stories.recorded(database, 1 if episode else LISTED)
        else:
            by_call = "SELECT episode FROM steps WHERE local_ids LIKE ?"
            pattern = f"%{episode}%" if len(episode) == 9 and episode.isalnum() else ""
            found = stories.recorded(
                database, LISTED, f"id = ? OR episodes.name = ? OR id IN ({by_call})", episode, episode, pattern
            )
            if not found and (decided := stories.decisions(database, episode)):
                found = [{"id": "", "name": episode, "llm": "", "messages": [], "decisions": decided}]
    if episode and not found:
        raise HomeError(f"The journal has no episode {episode!r}. `jevharness explain` lists the latest.")
    if as_json:
        say_json(found)
        return
    for story in found:
        if episode:
            _say_story(story)
        else:
            counts = f"{story['local_steps']:>2} of {story['steps']:>2} steps local"
            say(f"{story['id']}  {counts}  {story['name']} {story['opening']}")


def _say_story(story: Json) -> None:
    title = ["Episode", story["id"], story["name"], story["llm"]]
    if story.get("agent"):
        title.append(f"(agent {story['agent']})")
    if story.get("control"):
        title.append("(control group)")
    say(" ".join(filter(None, title)))
    for message in story["messages"]:
        if step := message["step"]:
            say()
            line = f"{'LOCAL' if step['local'] else 'LLM'} [{step['reason']}] {step['why']}"
            if step["error"]:
                line += f" ({step['error']})"
            say(line)
            for proposal in step["proposals"]:
                say(f"  candidate {proposal['name']}({json.dumps(proposal['arguments'], ensure_ascii=False)})")
                sure = f"tool {proposal['tool_confidence']:.2f}, arguments {proposal['argument_confidence']:.2f}"
                say(f"    {sure}: {proposal['why']}")
                for name, source in proposal["sources"].items():
                    say(f"    {name} from {source}")
        for line in filter(None, (" ".join(message["text"].split())[:200], *message["calls"])):
            say(f"  {message['role']}: {line}")
    for decision in story["decisions"]:
        chances = ", ".join(f"{option} {chance:.2f}" for option, chance in decision["probabilities"].items())
        say(f"{decision['point']} in {decision['mode']} [{decision['reason']}] {decision['why']}: {chances}")
