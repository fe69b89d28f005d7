"""Everything that `learn` makes from a home and some episodes, joined with what the current model already knows."""

from __future__ import annotations

from collections.abc import Sequence

from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.deciders.registry import make_deciders
from jevharness.errors import HomeError
from jevharness.home import Home
from jevharness.home.decisions import examples
from jevharness.home.records import open_records
from jevharness.learning.points import learn_points
from jevharness.learning.usage import learn_usage, narrowable
from jevharness.model import Model


def learn_the_rest(home: Home, config: Config, episodes: Sequence[Episode]) -> Model:
    """The points that have labels, and narrowing."""
    recorded = {}
    if home.journal.exists():
        with open_records(home.journal) as records:
            recorded = {name: examples(records, name) for name in config.points.by_name}
    points = learn_points(recorded, episodes, config, make_deciders(config))
    usage = learn_usage(narrowable(episodes, config.retrieval), config.retrieval, home.vectors)
    return Model(agents=[], points=points, usage=usage)


def current_model(home: Home) -> Model | None:
    try:
        version = home.models.current()
        return None if version is None else home.models.load(version)
    except HomeError:
        return None


def assemble(agents: Model | None, rest: Model, current: Model | None) -> Model | None:
    """None if nothing was learned. A part that these logs say nothing about stays as it is."""
    if not (agents or rest.points or rest.usage):
        return None
    kept = current or rest
    return (agents or kept).model_copy(update={"points": kept.points | rest.points, "usage": rest.usage or kept.usage})
