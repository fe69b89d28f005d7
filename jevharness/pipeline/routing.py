"""The opt-in stage that sends an easy step to a cheaper model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import orjson

from jevharness.calibration.costs import MIN_CACHED_TOKENS, CostModel, Meter
from jevharness.calibration.prices import CHARACTERS_PER_TOKEN, price_of
from jevharness.config import Price
from jevharness.conversation import Json
from jevharness.formats.caveats import THREAD, needs_provider
from jevharness.formats.rules import Repair
from jevharness.pipeline.deciding import Deciding
from jevharness.pipeline.stages import Outgoing, ShadowSample

REPLY_SIZE = 800
UNKNOWN_PRICES = Price(input=5, output=20), Price(input=1, output=4)
"""Only their ratio matters."""


class Routing:
    name = "routing"
    is_optional = True

    def __init__(self, deciding: Deciding) -> None:
        self._deciding = deciding

    def edit(self, outgoing: Outgoing) -> Outgoing:
        point = outgoing.config.points.route
        conversation = outgoing.conversation
        if not point.cheap_model or point.cheap_model == conversation.llm or not outgoing.may_be_steered:
            return outgoing
        switched = {**outgoing.request, "model": point.cheap_model}
        if not _may_switch(outgoing, switched) or (point.mode != "shadow" and not _switch_pays(outgoing)):
            return outgoing
        decision = self._deciding.decide(outgoing.incoming.installed, "route", conversation)
        if decision.answer:
            return replace(outgoing, request=switched, is_steered=True, routed_to=point.cheap_model)
        if not decision.sampled or outgoing.hidden_turns or any(map(needs_provider, conversation.caveats)):
            return outgoing
        unstreamed = {key: value for key, value in switched.items() if not key.startswith("stream")}
        label = partial(self._deciding.label, decision.id, "right")
        return replace(outgoing, sample=ShadowSample(unstreamed, label))


def _may_switch(outgoing: Outgoing, switched: Json) -> bool:
    # Another model cannot read this one's thinking, and drops it without a word.
    if outgoing.request.get("thinking") or THREAD in outgoing.conversation.caveats:
        return False
    # A model that demands signatures would refuse the calls of one that gives none.
    served_at = outgoing.incoming.served_at
    strong = outgoing.format.demands(outgoing.request, served_at).repair
    cheap = outgoing.format.demands(switched, served_at).repair
    return Repair.THOUGHT_SIGNATURE not in strong ^ cheap


def _switch_pays(outgoing: Outgoing) -> bool:
    """From the request alone, so that replicas agree: the strong model is taken to hold the cache, and to be back."""
    config = outgoing.config
    strong = price_of(outgoing.conversation.llm, config.prices)
    cheap = price_of(config.points.route.cheap_model, config.prices)
    if not strong or not cheap:
        strong, cheap = UNKNOWN_PRICES
    return switch_pays(strong, cheap, outgoing.conversation.size, is_cached(outgoing))


def switch_pays(strong: Price, cheap: Price, size: int, is_warm: bool) -> bool:
    # What is new in this prompt, the strong model pays for either now or in its next one.
    return _dollars(cheap, size, is_warm=False) < _dollars(strong, size, is_warm)


def _dollars(price: Price, size: int, is_warm: bool) -> float:
    costs = CostModel(price, hit_rate=float(is_warm))
    meter = Meter(costs, size, warm=size)
    meter.call(REPLY_SIZE)
    return costs.dollars(meter.cost) or 0


def is_cached(outgoing: Outgoing) -> bool:
    conversation = outgoing.conversation
    if conversation.size / CHARACTERS_PER_TOKEN < MIN_CACHED_TOKENS:
        return False
    # Claude caches only where the request says so. The others do it by themselves.
    if outgoing.format.name != "anthropic" and "claude" not in conversation.llm:
        return True
    return b'"cache_control"' in orjson.dumps(dict(outgoing.request), default=repr)
