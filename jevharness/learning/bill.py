"""Where an agent's bill and waiting go, and what each lever would save, as plain data."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jevharness.calibration.certify import across_tasks
from jevharness.calibration.costs import CACHE_SECONDS, CostModel
from jevharness.calibration.metering import Metering, each_call, fit_costs, llm_steps
from jevharness.calibration.prices import USUAL_PRICE, cached_price, write_price
from jevharness.calibration.waiting import Waiting, fit_waiting
from jevharness.config import Config
from jevharness.conversation import Episode, Json
from jevharness.learning.caching import cache_faults
from jevharness.learning.findings import percent
from jevharness.learning.list_audit import held_out, unplanned
from jevharness.learning.list_replay import Narrowed, price, whole
from jevharness.learning.lists import MAX_EPISODES, by_catalogue
from jevharness.learning.served import Serve
from jevharness.pipeline.narrowing.shortlist import cap_of

PARTS = ("tools", "prompt", "history", "results", "output")
WORTH_SAYING = 2
"""Percent of the bill."""


class Account(NamedTuple):
    """One LLM's share of the logs."""

    episodes: list[Episode]
    metering: Metering
    waiting: Waiting
    weight: float
    """Makes its input tokens comparable with other LLMs'."""


class _Totals(NamedTuple):
    cost: float
    cost_without_cache: float
    seconds: float
    calls: int


def audit_bill(logged: Sequence[Episode], serve: Serve, config: Config) -> Json:
    """The `bill` and `narrowing` of `audit --json`."""
    episodes = across_tasks([episode for episode in logged if llm_steps(episode)])[:MAX_EPISODES]
    if not episodes:
        return {"bill": None, "narrowing": None}
    accounts = accounts_of(episodes, logged, config)
    main = max(accounts.values(), key=lambda account: len(account.episodes))
    served = serve(episodes)
    narrowed = _narrowed(episodes, config, main.metering)
    has_lookups = any(after is not before for before, after in zip(episodes, served, strict=True))
    together = _narrowed(served, config, main.metering) if has_lookups else narrowed
    now = _totals(whole(episodes), accounts)
    plays = {"lookups": whole(served), "narrowing": narrowed, "together": together}
    totals = {name: _totals(played, accounts) for name, played in plays.items()}
    levers = {name: _saved(now, after) for name, after in totals.items()}
    is_priced = all(account.metering.costs.price for account in accounts.values())
    faults = _faults(accounts.values(), now)
    bill = {
        "episodes": len(episodes),
        "dollars_per_1000_episodes": round(now.cost / 1000 / len(episodes), 2) if is_priced else None,
        "seconds_per_episode": round(now.seconds / len(episodes), 1),
        **_parts(accounts.values()),
        "levers": levers,
        "cache_faults": faults,
        "recommended": _recommended(levers, config, any(one.listed for one in together)),
        "basis": _basis(main, len(accounts)),
    }
    return {"bill": bill, "narrowing": _narrowing(narrowed, now, totals["narrowing"], main.weight, config)}


def accounts_of(episodes: Sequence[Episode], logged: Sequence[Episode], config: Config) -> dict[str, Account]:
    """Traffic is judged from all the logs, since a sample of them looks quieter."""
    meterings = {}
    for llm in {episode.conversation.llm for episode in episodes}:
        meterings[llm] = fit_costs([episode for episode in logged if episode.conversation.llm == llm], config)
    prices = {llm: metering.costs.price for llm, metering in meterings.items()}
    accounts = {}
    for llm, metering in sorted(meterings.items()):
        own = [episode for episode in episodes if episode.conversation.llm == llm]
        known = prices[llm] if all(prices.values()) else None
        accounts[llm] = Account(own, metering, fit_waiting(own, metering.costs), known.input if known else 1)
    return accounts


def _narrowed(served: Sequence[Episode], config: Config, metering: Metering) -> list[Narrowed]:
    played = dict(zip(map(id, served), whole(served), strict=True))
    for group in by_catalogue(served, config):
        played.update(zip(map(id, group), held_out(group, config, metering), strict=True))
    return list(played.values())


def _totals(played: Sequence[Narrowed], accounts: dict[str, Account]) -> _Totals:
    traffic = [one.prefix for one in played]
    cost = without_cache = seconds = 0.0
    for llm, account in accounts.items():
        own = [one._replace(traffic=one.traffic or traffic) for one in played if one.episode.conversation.llm == llm]
        meters = price(own, account.metering.costs)
        cost += account.weight * sum(meter.cost for meter in meters)
        without_cache += account.weight * sum(meter.cost_without_cache for meter in meters)
        per_call, per_token, _ = account.waiting
        seconds += per_token.dollars(sum(meter.cost for meter in price(own, per_token))) or 0
        seconds += per_call * sum(len(one.calls) for one in own)
    return _Totals(cost, without_cache, seconds, sum(len(one.calls) for one in played))


def _saved(before: _Totals, after: _Totals) -> Json:
    return {
        "bill_saved": percent(before.cost - after.cost, before.cost),
        "waiting_saved": percent(before.seconds - after.seconds, before.seconds),
        "calls_saved": percent(before.calls - after.calls, before.calls),
    }


def _by_part(episodes: Sequence[Episode], costs: CostModel) -> dict[str, float]:
    parts = dict.fromkeys(PARTS, 0.0)
    for episode, step, meter in each_call(episodes, costs):
        conversation = episode.conversation
        fixed = conversation.tools.size + len(conversation.system)
        parts["tools"] += meter.of_span(0, conversation.tools.size)
        parts["prompt"] += meter.of_span(conversation.tools.size, fixed)
        # From the end, since a compaction leaves only the last messages.
        end = meter.prompt
        for message in reversed(conversation.messages[:step]):
            if end <= fixed:
                break
            start = max(fixed, end - message.size)
            parts["results" if message.role == "tool" else "history"] += meter.of_span(start, end)
            end = start
        parts["output"] += costs.of_output(conversation.messages[step].size)
    return parts


def _parts(accounts: Iterable[Account]) -> Json:
    bill: defaultdict[str, float] = defaultdict(float)
    waiting: defaultdict[str, float] = defaultdict(float)
    for account in accounts:
        for part, cost in _by_part(account.episodes, account.metering.costs).items():
            bill[part] += account.weight * cost
        for part, cost in _by_part(account.episodes, account.waiting.per_token).items():
            waiting[part] += account.waiting.per_token.dollars(cost) or 0
        calls = sum(len(llm_steps(episode)) for episode in account.episodes)
        waiting["round_trips"] += account.waiting.per_call * calls
    return {
        "parts": {part: percent(cost, sum(bill.values())) for part, cost in bill.items()},
        "waiting": {part: percent(seconds, sum(waiting.values())) for part, seconds in waiting.items()},
    }


def _faults(accounts: Iterable[Account], now: _Totals) -> list[Json]:
    costs: defaultdict[str, float] = defaultdict(float)
    described: dict[str, Json] = {}
    for account in accounts:
        for fault in cache_faults(account.episodes, account.metering):
            costs[fault.name] += account.weight * fault.cost
            described[fault.name] = {"name": fault.name, "cause": fault.cause, "cure": fault.cure}
    faults = [described[name] | {"bill_saved": percent(cost, now.cost)} for name, cost in Counter(costs).most_common()]
    return [fault for fault in faults if fault["bill_saved"] >= WORTH_SAYING]


def _recommended(levers: Json, config: Config, is_narrowed: bool) -> str | None:
    if is_narrowed and levers["together"]["bill_saved"] > levers["lookups"]["bill_saved"]:
        most = cap_of(config.retrieval.max_tools) or '"auto"'
        return f"jevharness.wrap(client, max_tools={most})"
    return "jevharness.wrap(client)" if levers["lookups"]["calls_saved"] > 0 else None


def _basis(account: Account, llms: int) -> Json:
    metering = account.metering
    costs = metering.costs
    rates = costs.price or USUAL_PRICE
    known = {
        "prices": costs.price is not None,
        "usage": metering.has_usage,
        "traffic": metering.has_traffic,
        "times": account.waiting.is_measured,
    }
    return {
        "llm": metering.llm or None,
        "llms": llms,
        "prices": rates.model_dump() | {"cached": cached_price(rates), "cache_write": write_price(rates)},
        "characters_per_token": round(costs.characters_per_token, 2),
        "reasoning_tokens_per_call": round(costs.reasoning_tokens),
        "cache_hit_rate": percent(costs.hit_rate, 1),
        "conversations_per_hour": round(costs.neighbours * 3600 / CACHE_SECONDS),
        "assumed": [name for name, is_known in known.items() if not is_known],
    }


def _narrowing(narrowed: list[Narrowed], now: _Totals, after: _Totals, weight: float, config: Config) -> Json | None:
    listed = [one for one in narrowed if one.listed]
    if not listed:
        return None
    needed = sum(len({call.name for call in one.episode.conversation.calls}) for one in listed)
    before_learning = unplanned([one.episode for one in listed], config, always=True)
    return {
        "tools": max(len(one.episode.conversation.tools) for one in listed),
        "max_tools": config.retrieval.max_tools or "auto",
        "tools_listed": round(sum(len(one.listed or ()) for one in listed) / len(listed)),
        "miss_rate": percent(sum(one.missed for one in listed), needed),
        "miss_rate_without_learning": percent(sum(one.missed for one in before_learning), needed),
        "hidden_calls": percent(after.calls - now.calls, now.calls),
        "tokens_saved": round((now.cost_without_cache - after.cost_without_cache) / (weight or 1)),
        "cost_saved": percent(now.cost_without_cache - after.cost_without_cache, now.cost_without_cache),
        "tokens_saved_with_cache": round((now.cost - after.cost) / (weight or 1)),
        "cost_saved_with_cache": percent(now.cost - after.cost, now.cost),
    }
