"""Picks among the whole catalogue, a few recurring lists and a list for each conversation, by what each would cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from jevharness.calibration.bound import ratio_margin
from jevharness.calibration.certify import across_tasks
from jevharness.calibration.costs import BLOCK, BUSY, CostModel
from jevharness.calibration.metering import Metering, fit_costs, llm_steps
from jevharness.config import Config
from jevharness.conversation import Episode, Toolset
from jevharness.learning.forecasting import NeedExample, fit_forecast, shared_by_tasks
from jevharness.learning.list_replay import SEARCH_SIZE, Narrowed, narrow, price, whole
from jevharness.learning.served import Serve
from jevharness.learning.suggestions import tools_in
from jevharness.pipeline.narrowing.pair import found_at_once
from jevharness.pipeline.narrowing.picker import ListPicker
from jevharness.pipeline.narrowing.shortlist import (
    cap_of,
    may_narrow,
    must_pay,
    opening_text,
    pinned_in,
    turn_text,
    users_turn,
)
from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.forecast import RANKED, Clues, terms_of
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.lists import (
    SAME_CATALOGUE,
    ListPlan,
    ListRule,
    RecurringList,
    ToolPrices,
)
from jevharness.text.privacy import MIN_TASKS

MIN_TASKS_FOR_PLAN = 10
MAX_EPISODES = 400
MAX_STEPS = 1500
"""Replaying the lookups is most of the time that this takes."""
MIN_SAMPLE = 50
MAX_TURNS = 1200
LIST_COUNTS = (1, 3, 6, 12, 0)
"""0 is a list for each conversation."""
CAUTIONS = (0.6, 1, 1.6, 2.5, 4, 8)
"""What the price of a miss is multiplied by, to find a rule that searches seldom enough."""
MAX_SEARCHES = 0.06
"""Of the agent's LLM calls."""
TIME_WEIGHT = 0.5
"""A point more of LLM calls must buy this many points of the bill, beyond paying for itself."""
MIN_WORTH = 0.02
WARM_NEIGHBOURS = 5
"""With about this many conversations in a lifetime of the cache, a list that recurs is found there."""
MAX_RANKING = 200
ROUNDS = 8


class ListTrial(NamedTuple):
    rule: ListRule
    worth: float
    """The share of the bill saved, less the time lost, in the worst case that the logs leave open."""
    margin: float
    searches: float


def learn_lists(episodes: Sequence[Episode], config: Config, serve: Serve = list) -> list[ListPlan]:
    """From the episodes as they would be served, since a tool that is called locally need not be listed."""
    plans = []
    for group in by_catalogue(episodes, config):
        if plan := fit_lists(serve(_sample(group)), config, fit_costs(group, config)):
            plans.append(plan)
    return plans


def _sample(episodes: Sequence[Episode]) -> list[Episode]:
    sample = across_tasks(episodes)[:MAX_EPISODES]
    steps = accumulate(len(episode.steps) for episode in sample)
    return sample[: max(sum(total <= MAX_STEPS for total in steps), MIN_SAMPLE)]


def by_catalogue(episodes: Sequence[Episode], config: Config) -> list[list[Episode]]:
    """The episodes whose tools could be narrowed, in groups with much the same tools."""
    alike = defaultdict(list)
    for episode in episodes:
        tools = episode.conversation.tools
        if not tools.inferred and llm_steps(episode):
            alike[frozenset(tools)].append(episode)
    groups: dict[frozenset[str], list[Episode]] = {}
    for names in sorted(alike, key=lambda names: (-len(names), sorted(names))):
        fitting = (known for known in groups if len(names & known) >= SAME_CATALOGUE * len(names) > 0)
        groups.setdefault(next(fitting, names), []).extend(alike[names])
    most = config.retrieval.max_tools or "auto"
    return [group for group in groups.values() if may_narrow(group[0].conversation.tools, most)]


def fit_lists(episodes: Sequence[Episode], config: Config, metering: Metering) -> ListPlan | None:
    if len({episode.task for episode in episodes}) < MIN_TASKS_FOR_PLAN:
        return None
    known = tools_in(episodes)
    common = shared_by_tasks((episode.task, episode.conversation.tools) for episode in episodes)
    if not (catalogue := Toolset(tool for name, tool in known.items() if name in common)):
        return None
    search = _RuleSearch(episodes, catalogue, config, metering)
    trials = list(search.trials())
    best = max(trials, key=lambda trial: (-max(trial.searches, MAX_SEARCHES), trial.worth))
    is_quick = best.searches <= MAX_SEARCHES or must_pay(episodes[0].conversation)
    pays = is_quick and best.worth > max(MIN_WORTH, best.margin)
    return ListPlan(catalogue=list(catalogue), opening=search.opening, turn=search.turn, rule=best.rule, pays=pays)


def _needed(episode: Episode, start: int = 0, end: int | None = None) -> set[str]:
    messages = episode.conversation.messages[start:end]
    return {call.name for message in messages if not message.local for call in message.calls}


def _turns(episode: Episode) -> Iterator[tuple[int, set[str]]]:
    """The LLM's first step after each message of the user's, with the tools that the LLM calls before the next."""
    messages = episode.conversation.messages
    for step in sorted(llm_steps(episode)):
        if users_turn(episode.conversation.before(step)) is not None:
            end = next((index for index in range(step, len(messages)) if messages[index].role == "user"), None)
            yield step, _needed(episode, step, end)


def _expected(
    picker: ListPicker, turns: Mapping[int, Floats], columns: list[int], step: int, shown: Collection[str]
) -> list[str]:
    return picker.announce(_at(turns[step], columns), shown) if step in turns else []


def _at(chances: Floats, columns: list[int]) -> Floats:
    """Column -1 is for a tool that too few tasks were offered."""
    return np.append(chances, 0)[columns]


def _cases(metering: Metering, config: Config) -> list[CostModel]:
    """A list must pay in each. The first has the best cache that the logs leave open, and lists are made for it."""
    costs = metering.costs
    best = costs if metering.has_usage else costs.with_usual_prices()
    if config.conversations_per_hour is None:
        # Logs may be a sample, and traffic grows.
        best = replace(best, neighbours=max(BUSY, costs.neighbours))
    cases = [best, costs]
    if not metering.has_traffic:
        cases.append(replace(best, neighbours=0))
    return list(dict.fromkeys(cases))


class _RuleSearch:
    def __init__(self, episodes: Sequence[Episode], catalogue: Toolset, config: Config, metering: Metering) -> None:
        self._episodes = episodes
        self._catalogue = catalogue
        self._settings = config.retrieval
        self._sizes = np.array(list(catalogue.sizes.values()), float)
        self._positions = {name: position for position, name in enumerate(catalogue)}
        self._cases = _cases(metering, config)
        self._whole = whole(episodes)
        self._alone = [[meter.cost for meter in price(self._whole, costs)] for costs in self._cases]
        self._forecast()

    def _forecast(self) -> None:
        index = ToolIndex(self._catalogue, embeddings=False)
        index.wait()

        @cache
        def clues(text: str) -> Clues:
            return Clues(terms_of(text), index.needs(text, RANKED))

        episodes = self._episodes
        openings = [NeedExample(one.task, clues(opening_text(one.conversation)), _needed(one)) for one in episodes]
        self.opening, self._chances = fit_forecast(openings, self._positions)
        steps = [(number, *turn) for number, episode in enumerate(episodes) for turn in _turns(episode)][:MAX_TURNS]
        turns = []
        for number, step, needed in steps:
            episode = episodes[number]
            turns.append(NeedExample(episode.task, clues(turn_text(episode.conversation.before(step))), needed))
        self.turn, chances = fit_forecast(turns or openings, self._positions)
        self._turn_chances: list[dict[int, Floats]] = [{} for _ in episodes]
        for (number, step, _), row in zip(steps, chances, strict=False):
            self._turn_chances[number][step] = row

    def trials(self) -> Iterator[ListTrial]:
        for count in LIST_COUNTS:
            if count * MIN_TASKS > len({episode.task for episode in self._episodes}):
                continue
            for caution in CAUTIONS:
                prices = self._prices(caution, is_shared=count > 0)
                trial = self._trial(ListRule(prices=prices, lists=self._cluster(prices, count) if count else []))
                yield trial
                if trial.searches <= MAX_SEARCHES / 2:
                    break

    def _prices(self, caution: float, is_shared: bool) -> ToolPrices:
        """In new input characters."""
        costs = self._cases[0]
        calls = fmean(len(one.calls) for one in self._whole)
        mean_call = fmean(self._alone[0]) / calls * costs.characters_per_token
        announced = costs.written + costs.cached * (calls - 1) * 0.75
        prompt = fmean(one.tools_size / 2 + len(one.episode.conversation.system) for one in self._whole)
        results = found_at_once(len(self._catalogue)) * self._sizes.mean()
        search = costs.cached * prompt + costs.of_output(SEARCH_SIZE) * costs.characters_per_token
        warm = min(1, costs.neighbours / WARM_NEIGHBOURS) if is_shared else 0
        first_call = warm * costs.cached + (1 - warm) * costs.written
        # The prompt follows the tools, so the list need not reach the cache's minimum alone.
        system = median(len(episode.conversation.system) for episode in self._episodes)
        return ToolPrices(
            miss=round(caution * (search + results * announced + TIME_WEIGHT * mean_call)),
            listed=round(max(first_call + costs.cached * (calls - 1), 0.01), 3),
            announced=round(announced, 3),
            min_size=round(costs.min_cached + BLOCK - system) if warm and costs.cached < 1 else 0,
        )

    def _cluster(self, prices: ToolPrices, count: int) -> list[RecurringList]:
        """Lloyd's algorithm on the forecasts, so that a list covers what cannot be told apart from the opening."""
        rent = self._sizes * prices.listed
        left_out = np.minimum(self._chances * prices.miss, self._sizes * prices.announced)
        gains = left_out - rent
        members = [gains.mean(axis=0) > 0]
        best_alone = gains.clip(0).sum(axis=1)
        groups = np.zeros(len(gains), int)
        while len(members) < count:
            # The next list is that of the conversation whose own list would help the others most.
            so_far = (gains @ np.array(members).T).max(axis=1)
            seeds = gains[np.argsort(so_far - best_alone, kind="stable")[:100]] > 0
            helps = (gains @ seeds.T - so_far[:, None]).clip(0).sum(axis=0)
            members.append(seeds[helps.argmax()])
        for _ in range(ROUNDS):
            groups = (gains @ np.array(members).T).argmax(axis=1)
            members = [gains[groups == group].mean(axis=0) > 0 for group in self._common(groups)] or members[:1]
        groups = (gains @ np.array(members).T).argmax(axis=1)
        names = list(self._catalogue)
        lists = []
        for rows in [groups == group for group in self._common(groups)] or [groups >= 0]:
            worth = left_out[rows].mean(axis=0) / rent
            ranking = [names[position] for position in np.argsort(-worth, kind="stable")[:MAX_RANKING]]
            lists.append(RecurringList(ranking=ranking, length=int((worth > 1).sum())))
        return lists

    def _common(self, groups: np.ndarray) -> list[int]:
        tasks = (episode.task for episode in self._episodes)
        return list(shared_by_tasks((task, [int(group)]) for task, group in zip(tasks, groups, strict=True)))

    def _trial(self, rule: ListRule) -> ListTrial:
        pickers: dict[int, tuple[ListPicker, list[int]]] = {}
        played = []
        for episode, chances, turns in zip(self._episodes, self._chances, self._turn_chances, strict=True):
            tools = episode.conversation.tools
            if (key := hash(tuple(tools))) not in pickers:
                kept = pinned_in(tools, self._settings.pinned)
                picker = ListPicker(rule, tools, kept, cap_of(self._settings.max_tools))
                pickers[key] = picker, [self._positions.get(name, -1) for name in tools]
            picker, columns = pickers[key]
            listed = (
                picker.pick(_at(chances, columns)) if may_narrow(tools, self._settings.max_tools or "auto") else None
            )
            played.append(narrow(episode, listed, partial(_expected, picker, turns, columns)))
        searches = sum(one.searches for one in played) / sum(len(one.episode.steps) for one in played)
        saved, margin = min(self._saved(played, case) for case in range(len(self._cases)))
        return ListTrial(rule, saved - TIME_WEIGHT * searches, margin, searches)

    def _saved(self, played: list[Narrowed], case: int) -> tuple[float, float]:
        tasks: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for one, alone, meter in zip(played, self._alone[case], price(played, self._cases[case]), strict=True):
            tasks[one.episode.task] += alone, meter.cost
        alone, narrowed = sum(tasks.values(), np.zeros(2))
        return float(1 - narrowed / alone), ratio_margin([(before, after) for before, after in tasks.values()])
