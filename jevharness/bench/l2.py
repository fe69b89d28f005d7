"""Level 2: the states of recorded episodes. Answers are scored but not applied, so every state is the agent's own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from jevharness.bench import l2_lookups
from jevharness.bench.levels import Item, argument_item, coverage, method, score_items, summary
from jevharness.config import LEARNED, Config, Points, chain_of
from jevharness.conversation import Episode, Json
from jevharness.deciders.question import NONE
from jevharness.errors import LogError
from jevharness.points.calls import tool_options
from jevharness.points.questions import ask


def run_l2(
    recorded: Sequence[Episode],
    reads: Collection[str],
    config: Config,
    limit: int,
    order_bias: bool,
    advance: Callable[[float], None],
) -> Json:
    episodes = []
    for episode in recorded:
        if episode.steps and episode.conversation.tools and not episode.has_local_steps:
            episodes.append(episode)
    if not episodes:
        raise LogError("These logs hold no episode in which an LLM had tools and took every step. Name other logs.")
    items: list[Item] = []
    for episode in episodes:
        items += _items(episode, config.points)
    decider = config.points.tool.decider
    tasks = len({episode.task for episode in episodes})
    notes = [f"{len(episodes):,} episodes of {tasks:,} tasks. The right answer is what the recorded agent did."]
    if set_aside := len(recorded) - len(episodes):
        notes.append(f"Episodes set aside, for having local steps, no steps or no tools: {set_aside:,}.")
    if LEARNED in chain_of(decider):
        notes.append("The learned decider is cross-validated: it never saw the task that it is asked about.")
    notes += method(config)
    rows = []
    for point in ("tool", "argument"):
        asked = [item for item in items if item.question.point == point]
        scored = score_items(asked, config, limit, order_bias, lambda share: advance(share / 3))
        rows += [{"point": point} | summary(scored)] if scored else []
        notes += coverage(point, asked, scored)
    if not rows:
        raise LogError("These logs hold too few tasks to train on some and score the others. Record more.")
    lookups = l2_lookups.score_lookups(episodes, reads, config, limit, lambda share: advance(share / 3))
    notes.append(l2_lookups.method(config) if lookups else "No tool is read-only, so no lookup was scored.")
    return {"decider": decider, "notes": notes, "tables": {"questions": rows, "lookups": lookups}}


def _items(episode: Episode, points: Points) -> Iterator[Item]:
    whole = episode.conversation
    for step in episode.steps:
        state = whole.before(step)
        calls = whole.messages[step].calls
        question, _ = ask("tool", points.tool, state, tool_options(whole))
        chosen = dict.fromkeys([call.name for call in calls] or [NONE])
        yield Item("", episode.task, question, tuple(name for name in chosen if name in question.options))
        for call in calls:
            for parameter, value in call.parsed.items() if call.name in whole.tools else ():
                if item := argument_item("", episode.task, state, whole.tools[call.name], parameter, [value], points):
                    yield item
