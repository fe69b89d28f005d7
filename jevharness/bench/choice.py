"""The published two-stage choice: each delegation alone, then those that pass together, on new tasks."""

from __future__ import annotations

from collections.abc import Sequence

from jevharness.bench.gym import FINAL, Gym
from jevharness.bench.paired import holm
from jevharness.conversation import Json
from jevharness.gym.catalogue import ASK, TERMINATE, WRITES

LOOKUPS = "lookups"
DELEGATIONS = {LOOKUPS: (), "writes": WRITES, "asking": (ASK,), "terminate": (TERMINATE,)}


def choose(gym: Gym, train: int, tasks: int) -> Json:
    """`config` is the winning one, or None if nothing passed both stages."""
    # Fails now, rather than after the runs, if its library is missing.
    holm([1])
    learned = gym.learn(train, gym.config(writes=FINAL))

    def config(names: Sequence[str]) -> Json:
        writes: list[str] = []
        for name in names:
            writes += DELEGATIONS[name]
        return gym.config(LOOKUPS in names, writes)

    alone = {name: gym.compare("base", "choose", tasks, learned, config([name])) for name in DELEGATIONS}
    for found, passed in zip(alone.values(), holm([found["p_value"] for found in alone.values()]), strict=True):
        found["non_inferior"] = passed
    chosen = [name for name, found in alone.items() if found["non_inferior"] and found["calls_saved"] > 0]
    if chosen:
        together = gym.compare("base", "confirm", tasks, learned, config(chosen))
    else:
        together = None
    confirmed = together and together["non_inferior"]
    return {"alone": alone, "chosen": chosen, "together": together, "config": config(chosen) if confirmed else None}
