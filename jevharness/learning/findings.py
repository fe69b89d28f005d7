"""A model's evidence as plain data, for `audit`, `learn` and `status` to print."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.model.stored import Model, Standing
from jevharness.policy.evidence import Tally


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) if whole else 0.0


def mean_percent(shares: Iterable[float]) -> float | None:
    """None if there are none."""
    return round(100 * fmean(listed), 1) if (listed := list(shares)) else None


def profiles(model: Model | None, config: Config) -> list[Json]:
    return [_profile(standing, config) for agent in (model.agents if model else ()) for standing in agent.standings]


def points(model: Model | None) -> Json:
    return {
        name: point.evidence.model_dump() | {"decider": point.decider}
        for name, point in (model.points if model else {}).items()
    }


def overall(model: Model | None, config: Config) -> Json:
    """Profiles that do not meet the bound save nothing."""
    standings = [standing for agent in (model.agents if model else ()) for standing in agent.standings]
    proven = [standing.evidence.tally for standing in standings if standing.rung(config.calibration)]
    return _figures(proven, [standing.evidence.tally for standing in standings])


def _figures(counted: Sequence[Tally], everything: Sequence[Tally]) -> Json:
    steps, local_calls = sum(tally.steps for tally in everything), sum(tally.local_calls for tally in counted)
    tokens = sum(tally.cost_alone - tally.cost for tally in counted)
    cached = sum(tally.cached_cost_alone - tally.cached_cost for tally in counted)
    return {
        "llm_calls": steps,
        "calls_saved": percent(sum(tally.steps - tally.llm_calls for tally in counted), steps),
        "local_calls": local_calls,
        "wasted": percent(sum(tally.wasted for tally in counted), local_calls),
        "tokens_saved": round(tokens),
        "cost_saved": percent(tokens, sum(tally.cost_alone for tally in everything)),
        "tokens_saved_with_cache": round(cached),
        "cost_saved_with_cache": percent(cached, sum(tally.cached_cost_alone for tally in everything)),
    }


def _profile(standing: Standing, config: Config) -> Json:
    evidence, tally = standing.evidence, standing.evidence.tally
    rung = standing.rung(config.calibration)
    return {
        "llm": standing.profile.llm or None,
        "episodes": tally.episodes,
        "tasks": tally.tasks,
        "calibrated": rung is not None,
        "threshold": rung and rung._asdict(),
        "tuning": evidence.tuning.model_dump(),
        "waste_bound": percent(evidence.bound, 1),
        "max_waste": percent(config.calibration.max_waste, 1),
        "confidence": percent(1 - evidence.risk, 1),
        "more_tasks_needed": evidence.more_tasks,
        "writes": {name: each.model_dump(exclude={"familiar"}) for name, each in standing.licences.items()},
        "has_schemas": bool(standing.profile.toolsets),
        "has_system_prompt": bool(standing.profile.prompt.runs),
        **_figures([tally], [tally]),
        "tools": {
            name: {
                "agent_calls": tool.agent_calls,
                "local_calls": tool.local_calls,
                "wasted": percent(tool.wasted, tool.local_calls),
                "llm_calls_saved": round(tool.llm_calls_saved),
                "tokens_saved": round(tool.tokens_saved),
                "tokens_saved_with_cache": round(tool.cached_tokens_saved),
            }
            for name, tool in tally.tools.items()
        },
    }
