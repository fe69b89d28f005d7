"""How far each point that has labels is from acting, so that `learn` and `status` give one account."""

from __future__ import annotations

from jevharness.calibration.threshold import fewest_tasks
from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.model.stored import Model
from jevharness.storage.database import Database


def readiness(database: Database | None, model: Model | None, config: Config) -> dict[str, Json]:
    query = """SELECT point, count(DISTINCT coalesce(name, history, id))
               FROM decisions JOIN labels ON id = decision GROUP BY point"""
    recorded = dict(database.all(query)) if database else {}
    wanted = config.calibration
    found = {}
    for name, point in config.points.by_name.items():
        learned = model.points.get(name) if model else None
        if not learned and name not in recorded:
            continue
        mode = "cascade" if point.mode in ("shadow", "replace", "assist") else point.mode
        is_proven = learned is not None and learned.evidence.threshold_for(mode) is not None
        tasks = recorded.get(name) or (learned.evidence.tasks if learned else 0)
        fewest = fewest_tasks(wanted.max_write_error if name == "terminate" else wanted.max_error, wanted.risk)
        needs_no_proof = point.override is not None or point.mode == "assist"
        found[name] = {
            "mode": point.mode,
            "tasks": tasks,
            "calibrated": is_proven,
            "live": point.mode != "shadow" and (is_proven or needs_no_proof),
            "more_tasks_needed": fewest - tasks if tasks < fewest and not is_proven else None,
            "has_new_tasks": not learned or tasks > learned.evidence.tasks,
        }
    return found


def account_of_point(name: str, point: Json) -> str:
    if point["live"]:
        return f"{name} is live, in {point['mode']} mode."
    if point["calibrated"]:
        return f"{name} meets the bound, and is in shadow until you set points.{name}.mode."
    start = f"{name} has no threshold yet, with labels from {point['tasks']:,} of its tasks"
    if point["more_tasks_needed"]:
        return f"{start}. Record at least {point['more_tasks_needed']:,} more tasks, then run `jevharness learn`."
    if point["has_new_tasks"]:
        return f"{start}. That may be enough: run `jevharness learn`."
    return f"{start}. Too few of its answers are sure and right; more tasks may change that."
