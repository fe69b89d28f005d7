"""`audit`'s ceilings in words, for the terminal and the page alike."""

from __future__ import annotations

import glob
import json
from collections.abc import Collection
from typing import NamedTuple

from jevharness.conversation import Json
from jevharness.importers.reading import SOURCES

WORTH_TRYING = 2
"""Percent of the bill."""
_CONNECT = "Wrap the agent's client with `jevharness.wrap(client)`, or point it at `jevharness serve --upstream URL`."


class Lever(NamedTuple):
    name: str
    ceiling: str
    meaning: str


def levers(ceilings: Json) -> list[Lever]:
    lookups = ceilings["lookups"]
    reads = ceilings["reads"]
    narrowing = ceilings["narrowing"]
    routing = ceilings["routing"]
    meaning = f"If all the {lookups['calls']}% of LLM calls that only use read-only tools were local."
    if not lookups["calls"]:
        meaning = "No LLM call uses only read-only tools."
    if reads["calls"] > lookups["calls"]:
        meaning += (
            f" Counting shell commands, {reads['calls']}% of calls only read, for {reads['bill_saved']}% of the bill,"
            " but a command is never run locally."
        )
    unknown = narrowing["bill_saved"] is None
    return [
        Lever("local lookups", f"{lookups['bill_saved']}%", meaning),
        Lever("narrowing", "unknown" if unknown else f"{narrowing['bill_saved']}%", _narrowing(narrowing)),
        Lever("routing", f"{routing['bill_saved']}%", _routing(routing)),
    ]


def _narrowing(found: Json) -> str:
    if found["bill_saved"] is None:
        return "The logs hold neither the tool definitions nor token counts. Give the definitions with --tools FILE."
    if not found["schemas_logged"]:
        return (
            "If all that was billed but is not in the logs were tool definitions that could go. "
            "Give the definitions with --tools FILE."
        )
    if found["too_few_tools"]:
        return "The tool definitions are too small to narrow."
    meaning = f"If each episode were sent only the {found['tools_used']:g} of {found['tools']:,} tools that it uses."
    if found["mcp_tools"]:
        meaning += f" MCP tools ({found['mcp_tools']:,}) are {found['mcp_bill_saved']} points of that."
    return meaning


def _routing(found: Json) -> str:
    if not found["calls"]:
        return "Only calls that only read are taken to be easy, and there are none."
    cheap = found["cheap_model"] or "a model at a fifth of the price"
    return (
        f"If {cheap} could write the {found['calls']}% of calls that only read, and got just those that pay. "
        f"Sending it all of them saves {found['routing_every_read']}%, or {found['without_cache_loss']}% "
        f"if no cache were lost. jevharness switches only where one call repays the cache: {found['by_the_router']}%."
    )


def with_steps(ceilings: Json | None, formats: Collection[str]) -> Json | None:
    """Adds how to connect the agent that wrote the logs, and to try each lever that may be worth it."""
    if not ceilings:
        return None
    connections = [SOURCES[name].connect for name in formats if SOURCES[name].connect]
    uses_shell = ceilings["reads"]["calls"] > ceilings["lookups"]["calls"]
    steps = _steps(ceilings)
    # The journal has no format, and its agent is connected.
    if steps and formats:
        steps = [*(connections or [_CONNECT]), *steps]
    return ceilings | {"is_coding_agent": bool(connections) or uses_shell, "steps": steps}


def _steps(ceilings: Json) -> list[str]:
    steps = []
    if ceilings["lookups"]["bill_saved"] >= WORTH_TRYING:
        steps.append("Lookups: list the read-only tools under `tools.read_only`, record, and run `jevharness learn`.")
    if (ceilings["narrowing"]["bill_saved"] or 0) >= WORTH_TRYING:
        pinned = json.dumps([*map(glob.escape, ceilings["narrowing"]["staples"])])
        steps.append(
            f"Narrowing: set `retrieval: {{max_tools: auto, pinned: {pinned}}}`, record, and run `jevharness learn`."
        )
    if ceilings["routing"]["by_the_router"] >= WORTH_TRYING:
        steps.append(
            "Routing: set `points.route.cheap_model`, and record. A tenth of the steps also go to that model, at your "
            "cost. If `jevharness learn` finds a threshold, set `points.route.mode: cascade`."
        )
    elif ceilings["routing"]["bill_saved"] >= WORTH_TRYING:
        steps.append(
            "Routing: look for a model whose input costs less than your LLM's cached input. "
            "Name it in `points.route.cheap_model`, and audit again."
        )
    return steps
