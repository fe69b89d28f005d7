"""Level 1: isolated questions about which tool to call, if any, and with which arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from jevharness.bench.l1_sets import families, read_cases
from jevharness.bench.levels import Item, Scored, argument_item, coverage, method, score_items, summary
from jevharness.config import LEARNED, Config, chain_of
from jevharness.conversation import Json
from jevharness.deciders.question import NONE
from jevharness.errors import LogError
from jevharness.points.calls import tool_options
from jevharness.points.questions import ask


def run_l1(
    paths: Sequence[Path], config: Config, limit: int, order_bias: bool, advance: Callable[[float], None]
) -> Json:
    everything = read_cases(paths)
    cases = [case for case in everything if case.conversation.tools]
    if not cases:
        raise LogError("No question offers a tool, so there is nothing to choose. List some under `tools`.")
    groups = families(cases)
    items: dict[str, list[Item]] = {"tool": [], "argument": []}
    for case, family in zip(cases, groups, strict=True):
        state = case.conversation
        tools = case.conversation.tools
        question, _ = ask("tool", config.points.tool, state, tool_options(case.conversation))
        items["tool"].append(Item(case.source, family, question, tuple(dict.fromkeys(case.gold or [NONE]))))
        for name, parameter, accepted in case.arguments:
            if item := argument_item(case.source, family, state, tools[name], parameter, accepted, config.points):
                items["argument"].append(item)
    scored = {}
    for point, point_items in items.items():
        scored[point] = score_items(point_items, config, limit, order_bias, lambda share: advance(share / 2))
    if not scored["tool"]:
        raise LogError("These are too few different questions to train on some and score the others. Give more.")
    decider = config.points.tool.decider
    notes = [f"{len(cases):,} cases form {len(set(groups)):,} families of near copies. Each stays in one fold."]
    if LEARNED in chain_of(decider):
        notes.append("The learned decider is cross-validated: it never saw a question's label, or a near copy's.")
    notes += method(config)
    if toolless := len(everything) - len(cases):
        notes.append(f"Cases left out because they offer no tool: {toolless:,}.")
    if unlisted := sum(len(case.arguments) for case in cases) - len(items["argument"]):
        notes.append(f"Arguments left out because they have no options, such as lists and objects: {unlisted:,}.")
    tables = {}
    for point in items:
        notes += coverage(point, items[point], scored[point])
        tables[point] = _rows(scored[point])
    return {"decider": decider, "notes": notes, "tables": tables}


def _rows(scored: Sequence[Scored]) -> list[Json]:
    sources = sorted({entry.item.source for entry in scored})
    rows = []
    for name in sources:
        rows.append({"set": name} | summary([entry for entry in scored if entry.item.source == name]))
    if len(rows) > 1:
        return [*rows, {"set": "all"} | summary(scored)]
    return rows
