"""`jevharness tools`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import say, say_json, say_table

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
@click.option("--specialist", type=Path, metavar="DIR", help="A model from `train retriever`.")
@click.option("--selector", metavar="MODEL", help="A model from `train selector`, to plan and select.")
@options.as_json
def search(
    catalogue: Path,
    query: str,
    k: int,
    embeddings: str | None,
    keywords: bool,
    cache: Path | None,
    specialist: Path | None,
    selector: str | None,
    as_json: bool,
) -> None:
    """Show the plan, candidates and scores for QUERY.

    CATALOGUE is a JSON list of tools in any provider's shape, an MCP tools/list result, or JSON Lines.
    """
    from jevharness.retrieval.files import read_definitions
    from jevharness.retrieval.index import ToolIndex
    from jevharness.retrieval.llm import LLMPlanner, LLMSelector
    from jevharness.retrieval.local import LocalLLM

    if keywords and embeddings:
        raise click.UsageError("Give --keywords or --embeddings, not both.")
    definitions = read_definitions(catalogue)
    llm = LocalLLM(selector) if selector else None
    index = ToolIndex(
        definitions,
        embeddings=embeddings or not keywords,
        cache=cache,
        specialist=specialist,
        planner=LLMPlanner(llm) if llm else None,
        selector=LLMSelector(llm) if llm else None,
    )
    explained = index.explain(query, k)
    if as_json:
        say_json(_as_json(explained, k))
    elif explained.plan:
        _say(explained)
    else:
        say("The query is empty." if index.tools else "The catalogue has no function tools.")


def _as_json(explained: Explanation, k: int) -> dict[str, Any]:
    def scored(pairs: Any) -> list[dict[str, Any]]:
        return [{"name": name, "score": round(score, 4)} for name, score in pairs]

    plan = [step._asdict() | {"candidates": scored(candidates[:k])} for step, candidates in explained.plan]
    return {
        "embeddings": explained.model,
        "plan": plan,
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
