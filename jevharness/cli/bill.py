"""Puts `audit`'s findings on the bill into words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.cli.terminal import say, say_table

Json = dict[str, Any]

_PARTS = {
    "tools": "tool definitions",
    "prompt": "system prompt",
    "history": "history",
    "results": "tool results",
    "output": "output and reasoning",
    "round_trips": "round trips",
}
_LEVERS = {"lookups": "local lookups", "narrowing": "narrowing", "together": "both"}


def say_bill(bill: Json, narrowing: Json | None) -> None:
    dollars = bill["dollars_per_1000_episodes"]
    money = "" if dollars is None else f"${dollars:,.2f} per 1,000 episodes, and "
    say()
    say(f"The bill: {money}{bill['seconds_per_episode']} s of waiting for the LLM in each episode.")
    rows = [[label, f"{bill['parts'].get(part, 0)}%", f"{bill['waiting'][part]}%"] for part, label in _PARTS.items()]
    say_table(["goes to", "bill", "waiting"], rows)
    say()
    rows = [[label, *(f"{share}%" for share in bill["levers"][name].values())] for name, label in _LEVERS.items()]
    say_table(["saved by", "bill", "waiting", "LLM calls"], rows)
    if narrowing:
        _say_narrowing(narrowing)
    for fault in bill["cache_faults"]:
        say()
        say(f"Missing the prompt cache costs {fault['bill_saved']}% of the bill. {fault['cause']} {fault['cure']}")
    say()
    for line in _basis(bill["basis"]):
        say(line)
    say()
    if any(fault["bill_saved"] > bill["levers"]["together"]["bill_saved"] for fault in bill["cache_faults"]):
        say("Mending the cache saves more than jevharness would. Do that first, and audit fresh logs.")
    say(f"Recommended: {bill['recommended'] or 'no setting would lower this bill yet.'}")


def _say_narrowing(found: Json) -> None:
    say()
    say(f"Narrowing {found['tools']:,} tools to about {found['tools_listed']}:")
    say(f"  Tools missed       {found['miss_rate']}% after `learn`, {found['miss_rate_without_learning']}% without it")
    say(f"  Hidden calls       {found['hidden_calls']}% more LLM calls, to search for those")


def _basis(basis: Json) -> Iterator[str]:
    assumed = basis["assumed"]
    rates = "input {input:g}, cached {cached:g}, cache write {cache_write:g}, output {output:g}".format(
        **basis["prices"]
    )
    if "prices" in assumed:
        yield f"Prices   assumed, as ratios: {rates}. Give your own under `prices`."
    else:
        others = " Each other LLM has its own." if basis["llms"] > 1 else ""
        yield f"Prices   {basis['llm']}, in dollars for a million tokens: {rates}.{others}"
    if "usage" in assumed:
        yield "Tokens   assumed: 4 characters each, no reasoning, and a prompt cache that works."
    else:
        yield (
            f"Tokens   from the logs: {basis['characters_per_token']} characters each, "
            f"{basis['reasoning_tokens_per_call']:,} of reasoning a call, {basis['cache_hit_rate']}% cache hits."
        )
    rate = f"{basis['conversations_per_hour']:,} conversations an hour share the cache."
    if "traffic" in assumed:
        yield f"Traffic  assumed: {rate} Give your own with --per-hour."
    else:
        yield f"Traffic  {rate}"
    yield "Times    assumed from tokens." if "times" in assumed else "Times    fitted to the logs."
