"""Plays recorded episodes back with local steps on, to count what they would save and waste.

A local call changes the states after it, so each threshold needs its own replay. A call is useful if the recorded
agent made it before its next write. The LLM is assumed not to repeat a lookup whose result it already has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from jevharness.calibration.bound import ratio_margin
from jevharness.calibration.costs import USUAL_COSTS, CostModel, Meter, warm_sizes
from jevharness.calibration.metering import llm_steps, prefix_of
from jevharness.conversation import Call, CallKey, Episode, Message, new_local_id
from jevharness.deciders import Decider, Proposal
from jevharness.policy.evidence import Tally, ThresholdPair, ToolTally
from jevharness.policy.rules import Policy, Thresholds, obstacle, rule

_BY_TASK = ("local_calls", "wasted", "steps", "llm_calls", "cost_alone", "cost", "cached_cost_alone", "cached_cost")
_LOCAL_ID = new_local_id()


class Replay:
    def __init__(
        self,
        episodes: Sequence[Episode],
        decider_for: Callable[[Episode], Decider],
        reads: Collection[str],
        costs: CostModel = USUAL_COSTS,
    ) -> None:
        results = {
            call.key: episode.conversation.messages[index]
            for episode in episodes
            for index, call in episode.conversation.answers.items()
        }
        self._recordings = [
            _Recording(episode, decider_for(episode), reads, results, costs, warm)
            for episode, warm in zip(episodes, warm_sizes([*map(prefix_of, episodes)], costs), strict=True)
        ]

    def at(self, pair: ThresholdPair, policy: Policy) -> Tally:
        return self.at_each([pair], policy)[0]

    def at_each(self, pairs: Sequence[ThresholdPair], policy: Policy) -> list[Tally]:
        """An episode is played at every threshold before the next, while the decider still holds its reading of it."""
        counters = [(replace(policy, thresholds=Thresholds(pair)), _Counter()) for pair in pairs]
        for recording in self._recordings:
            for pair, counter in counters:
                counter.add(recording, pair)
        return [counter.total() for _, counter in counters]

    def histories(self, pair: ThresholdPair, policy: Policy) -> list[list[Message]]:
        """The messages of each episode as it would have gone. A result that nobody knows is blank."""
        policy = replace(policy, thresholds=Thresholds(pair))
        return [recording.play(policy, Tally(), defaultdict(ToolTally)) for recording in self._recordings]

    def as_served(self, pair: ThresholdPair, policy: Policy) -> list[Episode]:
        """The episodes as they would have gone, less the wasted calls whose results nobody knows."""
        served = []
        for recording, played in zip(self._recordings, self.histories(pair, policy), strict=True):
            history: list[Message] = []
            for message in played:
                if not (message.call_id.startswith(_LOCAL_ID) and message.text.isspace()):
                    history.append(message)
                    continue
                at = max(index for index, message in enumerate(history) if message.calls)
                calls = tuple(call for call in history[at].calls if call.id != message.call_id)
                history[at : at + 1] = [history[at]._replace(calls=calls)] if calls else []
            episode = recording.episode
            if any(message.local for message in history):
                conversation = episode.conversation.with_messages(history)
                episode = replace(episode, conversation=conversation, task_id=episode.task, views={})
            served.append(episode)
        return served


class _Counter:
    """Adds up one threshold's episodes, by task as well, since the bounds are on tasks."""

    def __init__(self) -> None:
        self._tally = Tally()
        self._tools: defaultdict[str, ToolTally] = defaultdict(ToolTally)
        self._tasks: defaultdict[str, list[float]] = defaultdict(lambda: [0] * len(_BY_TASK))

    def add(self, recording: _Recording, policy: Policy) -> None:
        tally = self._tally
        totals = self._tasks[recording.episode.task]
        before = [getattr(tally, name) for name in _BY_TASK]
        recording.play(policy, tally, self._tools)
        totals[:] = (t + getattr(tally, name) - b for t, name, b in zip(totals, _BY_TASK, before, strict=True))
        tally.outcomes.append((tally.wasted > before[1], recording.episode.success))

    def total(self) -> Tally:
        tally = self._tally
        tasks = self._tasks.values()
        tally.tools = dict(sorted(self._tools.items()))
        tally.tasks = len(tasks)
        tally.episodes = len(tally.outcomes)
        tally.clusters = sorted((int(calls), int(wasted)) for calls, wasted, *_ in tasks)
        tally.doubt = sum(1 - confidence for confidence, _ in tally.calls)
        calls, cost, cached = (ratio_margin([(row[i], row[i + 1]) for row in tasks]) for i in (2, 4, 6))
        tally.margins = calls, cost, cached
        return tally


class _Recording:
    def __init__(
        self,
        episode: Episode,
        decider: Decider,
        reads: Collection[str],
        known: dict[CallKey, Message],
        costs: CostModel,
        warm: float,
    ) -> None:
        self.episode = episode
        self._decider = decider
        self._reads = reads
        self._known = known
        self._whole = whole = episode.conversation
        self._new_meter = partial(Meter, costs, len(whole.system) + whole.tools.size, warm)
        self._proposals: dict[int, Sequence[Proposal]] = {}
        self._alone = meter = self._new_meter()
        self._prices: dict[int, tuple[float, float]] = {}
        """What skipping each LLM call would save, without a cache and with one."""
        # A local step that the episode already has stays as it is.
        steps = llm_steps(episode)
        for index, message in enumerate(whole.messages):
            if index in steps:
                output = costs.of_output(message.size)
                tokens = meter.prompt / costs.characters_per_token
                # The next LLM call still pays in full for the new part of the skipped call's prompt.
                self._prices[index] = tokens + output, costs.cached * tokens + output
                meter.call(message.size)
            meter.prompt += message.size

    def _writes(self, message: Message) -> bool:
        return any(call.name not in self._reads for call in message.calls)

    def _result_ahead(self, step: int, key: CallKey) -> int | None:
        messages = self._whole.messages
        answers = self._whole.answers
        for index in range(step, len(messages)):
            if self._writes(messages[index]):
                break
            if index in answers and answers[index].key == key:
                return index
        return None

    def _accepted(self, history: list[Message], policy: Policy) -> Sequence[Proposal]:
        state = self._whole.with_messages(history)
        if obstacle(state, policy):
            return ()
        view = self.episode.view_after(history)
        # The journal keeps a call that is out of sight from being repeated.
        made = {call.key for call in state.calls} if view else set()
        if view:
            state = state.with_messages(view.of(history))
        # Most states recur at every threshold.
        known = hash(state.messages)
        if known not in self._proposals:
            self._proposals[known] = self._decider.propose(state)
        accepted = rule(state, self._proposals[known], policy).accepted
        return accepted if made.isdisjoint(proposal.key for proposal in accepted) else ()

    def _ends_turn(self, step: int, key: CallKey) -> bool:
        """The agent's last step made this call and saw no result, as when it hands off."""
        messages = self._whole.messages
        return step == len(messages) - 1 and any(call.key == key for call in messages[step].calls)

    def play(self, policy: Policy, tally: Tally, tools: defaultdict[str, ToolTally]) -> list[Message]:
        messages = self._whole.messages
        answers = self._whole.answers
        history: list[Message] = []
        fetched: set[CallKey] = set()
        skipped: set[Call] = set()
        meter = self._new_meter()
        asking = True
        for index, message in enumerate(messages):
            added = len(history)
            if index in self._prices:
                while asking and (accepted := self._accepted(history, policy)):
                    history += self._local_step(index, accepted, fetched, tally, tools)
                    fetched.update(proposal.key for proposal in accepted)
                    if any(self._ends_turn(index, proposal.key) for proposal in accepted):
                        break
                meter.prompt += sum(message.size for message in history[added:])
                added = len(history)
                if self._writes(message):
                    fetched.clear()
                skipped = {call for call in message.calls if call.key in fetched}
                fetched -= {call.key for call in skipped}
                for call in message.calls:
                    if call.name in self._reads:
                        tools[call.name].agent_calls += 1
                # Once the LLM is asked, it goes on to its first step that local calls have not covered.
                asking = not message.calls or len(skipped) < len(set(message.calls))
                if asking:
                    history.append(message._replace(calls=tuple(c for c in message.calls if c not in skipped)))
                    meter.call(history[-1].size)
                    tally.llm_calls += 1
                    tally.turns += 1
                else:
                    self._credit(index, tools)
            elif answers.get(index) not in skipped:
                history.append(message)
            meter.prompt += sum(message.size for message in history[added:])
        tally.steps += len(self._prices)
        tally.cost += meter.cost_without_cache
        tally.cached_cost += meter.cost
        tally.cost_alone += self._alone.cost_without_cache
        tally.cached_cost_alone += self._alone.cost
        return history

    def _local_step(
        self,
        step: int,
        accepted: Sequence[Proposal],
        fetched: set[CallKey],
        tally: Tally,
        tools: defaultdict[str, ToolTally],
    ) -> list[Message]:
        calls = [Call(_LOCAL_ID + "+" * i, *proposal.key) for i, proposal in enumerate(accepted)]
        results = []
        for call, proposal in zip(calls, accepted, strict=True):
            ahead = self._result_ahead(step, call.key)
            is_useful = ahead is not None or self._ends_turn(step, call.key)
            tally.calls.append((proposal.confidence, is_useful))
            for counter in (tally, tools[call.name]):
                counter.local_calls += 1
                counter.wasted += not is_useful
            if ahead is None:
                result = self._known.get(call.key) or self._unrecorded(call.name)
            else:
                result = self._whole.messages[ahead]
                tools[call.name].early += self._spoke_before(step, ahead, fetched)
            results.append(result._replace(call_id=call.id))
        tally.turns += 1
        return [Message("assistant", calls=tuple(calls)), *results]

    def _spoke_before(self, step: int, result: int, fetched: set[CallKey]) -> bool:
        """Whether the user spoke between the results that we already have and this one, in the recording."""
        for index in range(result - 1, step - 1, -1):
            if (call := self._whole.answers.get(index)) and call.key in fetched:
                return False
            if self._whole.messages[index].role == "user":
                return True
        return False

    def _unrecorded(self, tool: str) -> Message:
        """Nobody knows what this call would return. It gives no values, and costs what the tool's results do.

        It is no failure, which would end a search through records that in life goes on wasting calls.
        """
        sizes = [
            len(self._whole.messages[index].text) for index, call in self._whole.answers.items() if call.name == tool
        ]
        return Message("tool", " " * max(sizes, default=500))

    def _credit(self, step: int, tools: defaultdict[str, ToolTally]) -> None:
        calls = self._whole.messages[step].calls
        cost, cached_cost = self._prices[step]
        for call in calls:
            tools[call.name].llm_calls_saved += 1 / len(calls)
            tools[call.name].tokens_saved += cost / len(calls)
            tools[call.name].cached_tokens_saved += cached_cost / len(calls)
