"""`jevharness tools`."""

from __future__ import annotations

import gzip
import json
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import say, say_json, say_table
from jevharness.errors import JevharnessError

if TYPE_CHECKING:
    from jevharness.retrieval.index import Explanation

SHOWN = 5


@click.group()
def tools() -> None:
    """Search a catalogue of tools."""


@tools.command()
@click.argument("catalogue", type=Path)
@click.argument("query")
@click.option("-k", type=click.IntRange(min=1), default=15, show_default=True, help="How many tools to rank.")
@click.option("--embeddings", metavar="MODEL", help="A hub name or a folder, in place of the default model.")
@click.option("--keywords", is_flag=True, help="Use no embeddings.")
@click.option("--cache", type=Path, metavar="DIR", help="Where vectors are saved. Default: the user's cache folder.")
@options.as_json
def search(
    catalogue: Path, query: str, k: int, embeddings: str | None, keywords: bool, cache: Path | None, as_json: bool
) -> None:
    """Show the plan, candidates and scores for QUERY.

    CATALOGUE is a JSON list of tools in any provider's shape, an MCP tools/list result, or JSON Lines.
    """
    from jevharness.retrieval.index import ToolIndex

    if keywords and embeddings:
        raise click.UsageError("Give --keywords or --embeddings, not both.")
    index = ToolIndex(_read(catalogue), embeddings=embeddings or not keywords, cache=cache)
    explained = index.explain(query, k)
    if as_json:
        say_json(_as_json(explained, k))
    elif explained.plan:
        _say(explained)
    else:
        say("The query is empty." if index.tools else "The catalogue has no function tools.")


def _read(path: Path) -> Any:
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        found = _parse(content)
    except (ValueError, EOFError, RecursionError, zlib.error) as error:
        raise JevharnessError(f"{path} is neither JSON nor JSON Lines ({error}). Give a list of tools.") from None
    for wrapper in ("result", "tools"):
        found = found.get(wrapper, found) if isinstance(found, dict) else found
    return [found] if isinstance(found, dict) else found


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content.strip() or b"[]")
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        return [json.loads(line) for line in content.splitlines() if line.strip()]


def _as_json(explained: Explanation, k: int) -> dict[str, Any]:
    def scored(pairs: Any) -> list[dict[str, Any]]:
        return [{"name": name, "score": round(score, 4)} for name, score in pairs]

    return {
        "embeddings": explained.model,
        "plan": [step._asdict() | {"candidates": scored(candidates[:k])} for step, candidates in explained.plan],
        "ranking": scored(explained.ranking.items()),
        "selected": explained.selected,
    }


def _say(explained: Explanation) -> None:
    say(f"Searched by keywords and {explained.model}." if explained.model else "Searched by keywords.")
    for number, (step, candidates) in enumerate(explained.plan, 1):
        say()
        say(f"Step {number} ({step.kind}): {step.text}")
        if candidates:
            say_table(["candidate", "score"], [(name, f"{score:.2f}") for name, score in candidates[:SHOWN]])
        else:
            say("  Nothing matches.")
    say()
    say("Ranking")
    say_table(["tool", "score"], [(name, f"{score:.3f}") for name, score in explained.ranking.items()])
    say()
    say(f"Selected: {', '.join(explained.selected)}")
