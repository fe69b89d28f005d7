"""Episodes as narrowing would serve them, before `learn` and after it, for `audit` to price."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from jevharness.calibration.metering import Metering
from jevharness.config import Config
from jevharness.conversation import Conversation, Episode, folds_of
from jevharness.learning.list_replay import Narrowed, narrow
from jevharness.learning.lists import fit_lists
from jevharness.pipeline.narrowing.planned import PlannedLists
from jevharness.pipeline.narrowing.shortlist import (
    USUAL_LIST,
    cap_of,
    choose,
    may_narrow,
    must_pay,
    opening,
    pinned_in,
)
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.lists import (
    ListPlan,
)

FOLDS = 3


def held_out(episodes: Sequence[Episode], config: Config, metering: Metering) -> list[Narrowed]:
    """Each episode as it would be served after learning from other tasks, the choice of a rule included."""
    fold_of = folds_of((episode.task for episode in episodes), FOLDS)
    played: dict[int, Narrowed] = {}
    for fold in range(FOLDS):
        plan = fit_lists([episode for episode in episodes if fold_of[episode.task] != fold], config, metering)
        served = _as_planned(episodes, plan, config) if plan else unplanned(episodes, config)
        # In life one plan serves all the traffic, so the folds' lists must not crowd each other out of the cache.
        traffic = [one.prefix for one in served]
        for one in served:
            if fold_of[one.episode.task] == fold:
                played[id(one.episode)] = one._replace(traffic=traffic)
    return [played[id(episode)] for episode in episodes]


def _as_planned(episodes: Sequence[Episode], plan: ListPlan, config: Config) -> list[Narrowed]:
    settings = config.retrieval
    cap = cap_of(settings.max_tools)
    served: dict[str, PlannedLists] = {}
    played = []
    for episode in episodes:
        conversation = episode.conversation
        tools = conversation.tools
        if not (plan.pays or cap) or not may_narrow(tools, settings.max_tools or "auto"):
            played.append(narrow(episode))
            continue
        if tools.digest not in served:
            served[tools.digest] = PlannedLists(plan, tools, pinned_in(tools, settings.pinned), cap)
        lists = served[tools.digest]
        played.append(narrow(episode, lists.pick(conversation), partial(_announced, lists, conversation)))
    return played


def _announced(lists: PlannedLists, conversation: Conversation, step: int, shown: Collection[str]) -> list[str]:
    return lists.announce(conversation.before(step), shown)


def unplanned(episodes: Sequence[Episode], config: Config, always: bool = False) -> list[Narrowed]:
    """As they are served before `learn`; with `always`, even where `auto` would then send every tool."""
    settings = config.retrieval
    cap = cap_of(settings.max_tools)
    indexes: dict[str, ToolIndex] = {}
    played = []
    for episode in episodes:
        tools = episode.conversation.tools
        listed = None
        if may_narrow(tools, settings.max_tools or "auto") and (always or cap or must_pay(episode.conversation)):
            if tools.digest not in indexes:
                indexes[tools.digest] = ToolIndex(tools, embeddings=settings.embeddings)
                indexes[tools.digest].wait()
            start = opening(episode.conversation)
            listed = choose(start, cap or USUAL_LIST, settings.pinned, indexes[tools.digest].shortlist)
        played.append(narrow(episode, listed))
    return played
