"""The most that each lever could save, whatever a decider can prove. For agents on which `audit` finds little."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from jevharness.calibration.certify import across_tasks
from jevharness.calibration.costs import CostModel
from jevharness.calibration.metering import each_call, llm_steps
from jevharness.calibration.prices import USUAL_PRICE, price_of
from jevharness.config import Config, Price
from jevharness.conversation import Episode, Json, Message
from jevharness.learning.bill import accounts_of
from jevharness.learning.findings import percent
from jevharness.learning.lists import MAX_EPISODES
from jevharness.learning.shell import command_in, only_reads
from jevharness.learning.switching import CHEAP, SKIPPED, STRONG, Pair, SizedCall
from jevharness.pipeline.narrowing.shortlist import may_narrow
from jevharness.pipeline.routing import UNKNOWN_PRICES, switch_pays

MCP_PREFIX = "mcp_"
"""Agents name an MCP server's tools `mcp__server__tool`, or nearly so."""
STAPLE = 0.25
"""A tool that this share of episodes call, such as a shell, is needed whatever the request says."""
ASSUMED_RATIO = UNKNOWN_PRICES[1].input / UNKNOWN_PRICES[0].input


class _Step(NamedTuple):
    call: SizedCall
    is_lookup: bool
    is_read: bool
    """It only reads, by read-only tools or in a shell."""
    cost_by_size: float
    """Of one character of the tool definitions."""


def audit_ceilings(logged: Sequence[Episode], reads: Collection[str], config: Config) -> Json | None:
    """The `ceilings` of `audit --json`, on the episodes that its bill is of."""
    episodes = across_tasks([episode for episode in logged if llm_steps(episode)])[:MAX_EPISODES]
    if not episodes:
        return None
    cheap_model = config.points.route.cheap_model
    cheap = price_of(cheap_model, config.prices)
    accounts = accounts_of(episodes, logged, config).values()
    if not cheap or not cheap.input or not all(account.metering.costs.price for account in accounts):
        cheap = None
    costs: defaultdict[str, float] = defaultdict(float)
    every_step = []
    for account in accounts:
        pair = _pair(account.metering.costs, cheap)
        for episode, steps in _steps(account.episodes, pair.strong, reads):
            every_step += steps
            for name, cost in (_savings(steps, pair) | _unused_tools(episode, steps)).items():
                costs[name] += account.weight * cost
    saved = {name: percent(cost, costs["now"]) for name, cost in costs.items()}
    lookups = percent(sum(step.is_lookup for step in every_step), len(every_step))
    reading = percent(sum(step.is_read for step in every_step), len(every_step))
    return {
        "lookups": {"calls": lookups, "bill_saved": saved["lookups"]},
        "reads": {"calls": reading, "bill_saved": saved["reads"]},
        "narrowing": _narrowing(episodes, saved),
        "routing": {
            "cheap_model": cheap_model if cheap else None,
            "calls": reading,
            "bill_saved": saved["routing"],
            "without_cache_loss": saved["without_cache_loss"],
            "routing_every_read": saved["routing_every_read"],
            "by_the_router": saved["by_the_router"],
        },
    }


def _pair(costs: CostModel, cheap: Price | None) -> Pair:
    if cheap and costs.price and costs.price.input:
        return Pair(costs, replace(costs, price=cheap), cheap.input / costs.price.input)
    return Pair(costs, costs, ASSUMED_RATIO)


def _steps(
    episodes: Sequence[Episode], costs: CostModel, reads: Collection[str]
) -> Iterator[tuple[Episode, list[_Step]]]:
    for _, calls in groupby(each_call(episodes, costs), key=lambda call: id(call[0])):
        steps = []
        for episode, index, meter in calls:
            reply = episode.conversation.messages[index]
            tools_size = episode.conversation.tools.size
            is_lookup = bool(reply.calls) and all(call.name in reads for call in reply.calls)
            cost_by_size = meter.of_span(0, tools_size) / max(tools_size, 1)
            call = SizedCall(meter.prompt, meter.warm, reply.size)
            steps.append(_Step(call, is_lookup, _only_reads(reply, reads), cost_by_size))
        yield episode, steps


def _only_reads(reply: Message, reads: Collection[str]) -> bool:
    return bool(reply.calls) and all(call.name in reads or only_reads(command_in(call)) for call in reply.calls)


def _savings(steps: list[_Step], pair: Pair) -> dict[str, float]:
    """And under "now", what they are part of."""
    calls = [step.call for step in steps]
    is_read = [step.is_read for step in steps]
    now = pair.play(calls, [STRONG] * len(calls))

    def saved(chosen: Iterable[bool], llm: int) -> float:
        return now - pair.play(calls, (llm if is_chosen else STRONG for is_chosen in chosen))

    reading = [step.call for step in steps if step.is_read]
    return {
        "now": now,
        "lookups": saved((step.is_lookup for step in steps), SKIPPED),
        "reads": saved(is_read, SKIPPED),
        "routing": now - pair.cheapest(calls, is_read),
        "without_cache_loss": sum(
            pair.cost_of(STRONG, call, call.warm) - pair.cost_of(CHEAP, call, call.warm) for call in reading
        ),
        "routing_every_read": saved(is_read, CHEAP),
        "by_the_router": saved((step.is_read and _is_routed(step.call, pair) for step in steps), CHEAP),
    }


def _is_routed(call: SizedCall, pair: Pair) -> bool:
    strong = pair.strong.price or USUAL_PRICE
    cheap = pair.cheap.price or USUAL_PRICE
    if cheap == strong:
        cheap = Price(input=strong.input * pair.ratio, output=strong.output * pair.ratio)
    return switch_pays(strong, cheap, call.prompt, is_warm=call.prompt >= pair.strong.min_cached)


def _unused_tools(episode: Episode, steps: list[_Step]) -> dict[str, float]:
    """What is paid for the tools that the episode never called, and for definitions that the logs leave out."""
    tools = episode.conversation.tools
    if not tools.inferred and not may_narrow(tools, "auto"):
        return {"narrowing": 0, "mcp": 0}
    used = {call.name for call in episode.conversation.calls}
    unused = {name: size for name, size in tools.sizes.items() if name not in used}
    cost_by_size = sum(step.cost_by_size for step in steps)
    return {
        "narrowing": cost_by_size * (sum(unused.values()) + (tools.unlogged or 0)),
        "mcp": cost_by_size * sum(size for name, size in unused.items() if name.startswith(MCP_PREFIX)),
    }


def _narrowing(episodes: Sequence[Episode], saved: dict[str, float]) -> Json:
    toolsets = [episode.conversation.tools for episode in episodes]
    is_logged = not any(tools.inferred for tools in toolsets)
    is_known = all(tools.unlogged is not None for tools in toolsets if tools.inferred)
    users = Counter(name for episode in episodes for name in {call.name for call in episode.conversation.calls})
    return {
        "bill_saved": saved["narrowing"] if is_known else None,
        "schemas_logged": is_logged,
        "too_few_tools": is_logged and not any(may_narrow(tools, "auto") for tools in toolsets),
        "tools": max(map(len, toolsets)),
        "tools_used": round(users.total() / len(episodes), 1),
        "staples": sorted(name for name, count in users.items() if count >= STAPLE * len(episodes)),
        "mcp_tools": max(sum(name.startswith(MCP_PREFIX) for name in tools) for tools in toolsets),
        "mcp_bill_saved": saved["mcp"] if is_logged else None,
    }
