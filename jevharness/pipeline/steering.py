"""Opt-in changes to a request that does go to the LLM: a fixed tool, a shortlist, or a cheaper model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson

from jevharness.calibration.prices import CACHED_PRICE, CHARACTERS_PER_TOKEN, OUTPUT_PRICE, cached_price, price_of
from jevharness.config import Config, Price
from jevharness.conversation import Conversation
from jevharness.formats.caveats import needs_provider
from jevharness.formats.format import parse_tool
from jevharness.formats.rules import demands
from jevharness.pipeline.deciding import Deciding
from jevharness.pipeline.verdict import Verdict
from jevharness.points.calls import tool_options
from jevharness.points.modes import Decision
from jevharness.policy.habits import Habits
from jevharness.storage.installation import Installation

REPLY_TOKENS = 200
PREAMBLE_TOKENS = 100
"""What a fixed tool saves: the LLM writes the arguments and nothing before them."""
MIN_CACHED_TOKENS = 1024
UNKNOWN_PRICES = Price(input=5, output=20), Price(input=1, output=4)
"""Only their ratio matters."""


def steer_tools(
    deciding: Deciding, installed: Installation, verdict: Verdict, conversation: Conversation, habits: Habits
) -> bool:
    """True if the request was changed."""
    config, format, request, served_at = installed.config, verdict.format, verdict.request, verdict.served_at
    point = config.points.tool
    wanted = point.mode == "assist" or (point.force and point.mode in ("cascade", "replace"))
    if (
        not wanted
        or not conversation.tools
        or conversation.choices is not None
        or any(map(needs_provider, conversation.caveats))
    ):
        return False
    options = _options(verdict, conversation)
    if point.mode == "assist":
        keeps_cache = format.name != "anthropic" and any(host in served_at for host in ("api.openai.com", ".azure.com"))
        # Thinking blocks are bound to the list of tools that they were written under.
        if not keeps_cache and (request.get("thinking") or verdict.exchange):
            return False
        shortlist = deciding.decide(installed, "tool", conversation, options).options
        if len(shortlist) == len(options):
            return False
        verdict.request = format.allowing(request, shortlist) if keeps_cache else _cut(request, conversation, shortlist)
        return True
    # At Anthropic, a change of tool_choice loses the cache of the messages.
    lost = (
        (1 - CACHED_PRICE) * _tokens(conversation.messages[:-1])
        if format.name == "anthropic" and _is_cached(verdict, conversation)
        else 0
    )
    if demands(request, f"{served_at} {format.name}").refuses_forced_tool or lost > OUTPUT_PRICE * PREAMBLE_TOKENS:
        return False
    name = deciding.decide(installed, "tool", conversation, options).answer
    # A forced write is as final as a local one.
    if not name or not config.tools.permitted([name]) or habits.objection_to_tool(name, conversation):
        return False
    verdict.request = format.forcing(request, name)
    return True


def _options(verdict: Verdict, conversation: Conversation) -> dict[str, str]:
    listed = verdict.exchange and verdict.exchange.reach and verdict.exchange.reach.listed
    return {name: note for name, note in tool_options(conversation).items() if not listed or name in listed}


def _cut(request: Mapping[str, Any], conversation: Conversation, shortlist: list[str]) -> Mapping[str, Any]:
    kept = {*shortlist, *(call.name for call in conversation.calls)}
    return {**request, "tools": [raw for raw in request["tools"] if not (tool := parse_tool(raw)) or tool.name in kept]}


def route(deciding: Deciding, installed: Installation, verdict: Verdict, conversation: Conversation) -> Decision | None:
    """None where a switch would not pay, however easy the step."""
    point = installed.config.points.route
    # Another model cannot read this one's thinking, and drops it without a word.
    if not point.cheap_model or point.cheap_model == conversation.llm or verdict.request.get("thinking"):
        return None
    if point.mode != "shadow" and not _switch_pays(verdict, conversation, installed.config):
        return None
    return deciding.decide(installed, "route", conversation)


def _switch_pays(verdict: Verdict, conversation: Conversation, config: Config) -> bool:
    """From the request alone, so that replicas agree: the strong model is taken to hold the cache, and to be back."""
    strong, cheap = (price_of(llm, config.prices) for llm in (conversation.llm, config.points.route.cheap_model))
    if not strong or not cheap:
        strong, cheap = UNKNOWN_PRICES
    # What is new in this prompt, the strong model pays for either now or in its next one.
    staying = cached_price(strong) if _is_cached(verdict, conversation) else strong.input
    return conversation.size / CHARACTERS_PER_TOKEN * (cheap.input - staying) < REPLY_TOKENS * (
        strong.output - cheap.output
    )


def _is_cached(verdict: Verdict, conversation: Conversation) -> bool:
    if conversation.size / CHARACTERS_PER_TOKEN < MIN_CACHED_TOKENS:
        return False
    # Claude caches only where the request says so. The others do it by themselves.
    marks_needed = verdict.format.name == "anthropic" or "claude" in conversation.llm
    return not marks_needed or b'"cache_control"' in orjson.dumps(dict(verdict.request), default=repr)


def _tokens(messages: Any) -> float:
    return float(sum(message.size for message in messages) / CHARACTERS_PER_TOKEN)
