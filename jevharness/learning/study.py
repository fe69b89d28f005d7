"""The learning that `audit` and `learn` share, with what it found as plain data."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection

from jevharness.calibration.threshold import fewest_tasks
from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.importers import Logs
from jevharness.learning import findings
from jevharness.learning.coverage import coverage
from jevharness.learning.learn import learn
from jevharness.learning.served import Serving
from jevharness.model.stored import Model


def study(
    logs: Logs, reads: Collection[str], config: Config, advance: Callable[[float], None], detail: bool = False
) -> tuple[Model | None, Json, Serving]:
    """The model, what was found, and a way to replay episodes with its lookups."""
    # Learning keeps millions of small objects, and looking for cycles among them at the usual rate costs a tenth of it.
    gc.set_threshold(50_000)
    learned = learn(logs.episodes, reads, config, advance)
    usable = [episode for episode in logs.episodes if not episode.has_local_steps]
    # Some waste is normal, and then it takes about three times the tasks that a spotless record does.
    wanted = 3 * fewest_tasks(config.calibration.max_waste, config.calibration.risk)
    missing = wanted - len({episode.task for episode in usable})
    profiles = findings.profiles(learned.model, config)
    for profile in profiles:
        if not profile["calibrated"] and profile["more_tasks_needed"] is None and profile["tasks"] < wanted:
            profile["more_tasks_needed"] = wanted - profile["tasks"]
    found = {
        "episodes": learned.episodes,
        "skipped_lines": logs.skipped,
        "episodes_with_local_steps": learned.with_local_steps,
        "episodes_not_learned": learned.unlearned,
        "more_tasks_needed": profiles[0]["more_tasks_needed"] if profiles else missing if missing > 0 else None,
        "read_only": sorted(reads),
        **findings.overall(learned.model, config),
        "profiles": profiles,
        **({"coverage": coverage(usable, reads, learned.held_out)} if detail else {}),
    }
    return learned.model, found, Serving(learned.held_out, reads, config)
