"""The opt-in stage that fixes the LLM's tool, or gives it a shortlist for one step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jevharness.calibration.costs import CostModel
from jevharness.calibration.prices import price_of
from jevharness.formats.caveats import needs_provider
from jevharness.formats.format import NAMESPACE, with_tools
from jevharness.pipeline.deciding import Deciding
from jevharness.pipeline.routing import is_cached
from jevharness.pipeline.stages import Outgoing
from jevharness.points.calls import tool_options

PREAMBLE_SIZE = 400
"""What a fixed tool saves: the LLM writes the arguments and nothing before them."""
_HOSTS_WITH_ALLOWED_TOOLS = ("api.openai.com", ".azure.com")


class ToolSteering:
    name = "steering"
    is_optional = True

    def __init__(self, deciding: Deciding) -> None:
        self._deciding = deciding

    def edit(self, outgoing: Outgoing) -> Outgoing:
        point = outgoing.config.points.tool
        is_forcing = point.force and point.mode in ("cascade", "replace")
        if not (is_forcing or point.mode == "assist") or not _is_open_to_steering(outgoing):
            return outgoing
        request = self._forced(outgoing) if is_forcing else self._shortlisted(outgoing)
        if request is None:
            return outgoing
        return replace(outgoing, request=request, is_steered=True)

    def _shortlisted(self, outgoing: Outgoing) -> Mapping[str, Any] | None:
        conversation = outgoing.conversation
        request = outgoing.request
        is_openai = any(host in outgoing.incoming.served_at for host in _HOSTS_WITH_ALLOWED_TOOLS)
        keeps_cache = is_openai and outgoing.format.has_allowed_tools
        # Thinking blocks are bound to the list of tools that they were written under.
        if not keeps_cache and (request.get("thinking") or outgoing.hidden_turns):
            return None
        options = _options(outgoing)
        shortlist = self._deciding.decide(outgoing.incoming.installed, "tool", conversation, options).options
        if len(shortlist) == len(options):
            return None
        if keeps_cache:
            return outgoing.format.allowing(request, shortlist)
        kept = {*shortlist, *(call.name for call in conversation.calls)}
        given = outgoing.format.definitions(request)
        tools = with_tools(given, lambda name, _: name in kept or name not in conversation.tools)
        return outgoing.format.with_definitions(request, tools)

    def _forced(self, outgoing: Outgoing) -> Mapping[str, Any] | None:
        conversation = outgoing.conversation
        demands = outgoing.format.demands(outgoing.request, outgoing.incoming.served_at)
        if demands.refuses_forced_tool or not _forcing_pays(outgoing):
            return None
        name = self._deciding.decide(outgoing.incoming.installed, "tool", conversation, _options(outgoing)).answer
        # A forced write is as final as a local one.
        if not name or not outgoing.config.tools.permitted([name]):
            return None
        habits = outgoing.decision.habits
        if habits and habits.objection_to_tool(name, conversation):
            return None
        return outgoing.format.forcing(outgoing.request, name)


def _is_open_to_steering(outgoing: Outgoing) -> bool:
    conversation = outgoing.conversation
    if not outgoing.may_be_steered or not conversation.tools or conversation.choices is not None:
        return False
    # `tool_choice` has no way to name a tool in a namespace.
    has_namespace = any(NAMESPACE in name for name in conversation.tools)
    return not has_namespace and not any(map(needs_provider, conversation.caveats))


def _options(outgoing: Outgoing) -> dict[str, str]:
    options = tool_options(outgoing.conversation)
    search = outgoing.hidden_turns.search if outgoing.hidden_turns else None
    if search is None:
        return options
    return {name: description for name, description in options.items() if name in search.listed}


def _forcing_pays(outgoing: Outgoing) -> bool:
    """At Anthropic, a change of tool_choice loses the cache of the messages."""
    if outgoing.format.name != "anthropic" or not is_cached(outgoing):
        return True
    costs = CostModel(price_of(outgoing.conversation.llm, outgoing.config.prices))
    characters = sum(message.size for message in outgoing.conversation.messages[:-1])
    lost = (costs.written - costs.cached) * characters / costs.characters_per_token
    return lost <= costs.of_output(PREAMBLE_SIZE)
