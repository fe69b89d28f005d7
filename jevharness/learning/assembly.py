"""Everything that `learn` makes from a home and some episodes, joined with what the current model already knows."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jevharness.config import Config, Tools
from jevharness.conversation import Episode, Json
from jevharness.deciders.registry import make_deciders
from jevharness.errors import HomeError
from jevharness.learning.lists import learn_lists
from jevharness.learning.points import learn_points
from jevharness.learning.served import Serve
from jevharness.learning.usage import learn_usage, narrowable
from jevharness.model.stored import Model
from jevharness.retrieval.lists import plan_for
from jevharness.storage import Home
from jevharness.storage.decisions import examples


def learn_the_rest(
    home: Home,
    config: Config,
    episodes: Sequence[Episode],
    current: Model | None,
    alarms: list[Json],
    serve: Serve = list,
) -> Model:
    """The points that have labels, and narrowing. After an alarm, a point learns only from what came since."""
    since = {alarm["scope"]: alarm["since"] for alarm in reversed(alarms)}
    installed = current.points if current else {}
    starts = {name: since.get(point.id, 0) for name, point in installed.items()}
    with home.open_journal() as database:
        recorded = (
            {name: examples(database, name, starts.get(name, 0)) for name in config.points.by_name} if database else {}
        )
    rivals = {name: point for name, point in installed.items() if point.id not in since}
    points = learn_points(recorded, episodes, config, make_deciders(config), rivals)
    usage = learn_usage(narrowable(episodes, config.retrieval), config.retrieval, home.vectors)
    return Model(agents=[], points=points, usage=usage, lists=learn_lists(episodes, config, serve))


def current_model(home: Home) -> Model | None:
    try:
        with home.open_models() as versions:
            return versions.in_use()
    except HomeError:
        return None


def assemble(agents: Model | None, rest: Model, current: Model | None, episodes: Sequence[Episode]) -> Model | None:
    """None if nothing was learned. An agent or point that these logs say nothing about stays as it is."""
    if not (agents or rest.points or rest.usage or rest.lists):
        return None
    kept = current or rest
    if agents:
        conversations = (episode.conversation for episode in episodes)
        prompts = {(asked.agent, asked.system, asked.tools.digest): asked for asked in conversations}
        relearned = [prompt for prompt in prompts.values() if any(agent.wrote(prompt) for agent in agents.agents)]
        others = [agent for agent in kept.agents if not any(map(agent.wrote, relearned))]
        agents = agents.model_copy(update={"agents": [*agents.agents, *others]})
    lists = [*rest.lists, *(plan for plan in kept.lists if not plan_for(rest.lists, plan.catalogue))]
    learned = {"points": kept.points | rest.points, "usage": rest.usage or kept.usage, "lists": lists}
    return (agents or kept).model_copy(update=learned)


def of_other_agents(configured: Tools, declared: Tools, model: Model | None, known: Collection[str]) -> list[str]:
    """The read-only patterns that say nothing about the tools in these logs, and that another agent relies on."""
    others = {tool for agent in (model.agents if model else ()) for tool in agent.decider.tools} - set(known)
    kept = []
    for pattern in configured.read_only:
        alone = Tools(read_only=[pattern])
        if pattern not in declared.read_only and alone.permitted(others) and not alone.permitted(known):
            kept.append(pattern)
    return kept
