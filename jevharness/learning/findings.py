"""A model's evidence as plain data, for `audit`, `learn` and `status` to print."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

from jevharness.calibration.prospects import Prospect, with_more_tasks, with_more_waste
from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.model.stored import Agent, CalibratedProfile, Model
from jevharness.policy.evidence import Tally


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) if whole else 0.0


def mean_percent(shares: Iterable[float]) -> float | None:
    """None if there are none."""
    return round(100 * fmean(listed), 1) if (listed := list(shares)) else None


def profiles(model: Model | None, config: Config) -> list[Json]:
    if model is None:
        return []
    return [
        {
            "agent": model.label(agent),
            "differs": _differences(model, agent, calibrated),
            "slips_set_aside": agent.slips.set_aside if agent.slips else 0,
            **_profile(calibrated, config),
        }
        for agent in model.agents
        for calibrated in agent.profiles
    ]


def _differences(model: Model, agent: Agent, calibrated: CalibratedProfile) -> list[str]:
    """From the agent's first profile, or for that one, from the first agent's."""
    first = (model.agents[0] if calibrated is agent.profiles[0] else agent).profiles[0].profile
    profile = calibrated.profile
    alike = {
        "LLM": profile.llm == first.llm,
        "tools": profile.definitions == first.definitions or agent.profiles[0] is not calibrated,
        "system prompt": profile.prompt.outline == first.prompt.outline,
        "output format": profile.output == first.output,
    }
    return [part for part, same in alike.items() if not same]


def points(model: Model | None) -> Json:
    return {
        name: point.evidence.model_dump() | {"decider": point.decider}
        for name, point in (model.points if model else {}).items()
    }


def overall(model: Model | None, config: Config) -> Json:
    """Profiles that do not meet the bound save nothing."""
    profiles = [calibrated for agent in (model.agents if model else ()) for calibrated in agent.profiles]
    return _figures(
        [
            (
                calibrated.evidence.tally,
                _served(calibrated, config) if calibrated.threshold_pair(config.calibration) else 0,
            )
            for calibrated in profiles
        ]
    )


def _served(calibrated: CalibratedProfile, config: Config) -> float:
    """The share of its episodes that the rules of serving let have local steps."""
    return max(0, round(1 - sum(calibrated.profile.blockers(config.providers).values()), 6))


def _figures(tallies: Sequence[tuple[Tally, float]]) -> Json:
    """Each tally comes with the share of its savings that count."""

    def total(name: str) -> float:
        return float(sum(getattr(tally, name) for tally, _ in tallies))

    def counted(name: str) -> float:
        return float(sum(getattr(tally, name) * share for tally, share in tallies))

    tokens = counted("cost_alone") - counted("cost")
    cached = counted("cached_cost_alone") - counted("cached_cost")
    return {
        "llm_calls": round(total("steps")),
        "calls_saved": percent(counted("steps") - counted("llm_calls"), total("steps")),
        "local_calls": round(counted("local_calls")),
        "wasted": percent(counted("wasted"), counted("local_calls")),
        "tokens_saved": round(tokens),
        "cost_saved": percent(tokens, total("cost_alone")),
        "tokens_saved_with_cache": round(cached),
        "cost_saved_with_cache": percent(cached, total("cached_cost_alone")),
    }


def _prospects(setting: str, prospects: list[Prospect]) -> list[Json]:
    return [{setting: prospect.setting, "calls_saved": percent(prospect.calls_saved, 1)} for prospect in prospects]


def _profile(calibrated: CalibratedProfile, config: Config) -> Json:
    evidence = calibrated.evidence
    tally = evidence.tally
    threshold_pair = calibrated.threshold_pair(config.calibration)
    served = _served(calibrated, config)
    blockers = calibrated.profile.blockers(config.providers)
    return {
        "llm": calibrated.profile.llm or None,
        "episodes": tally.episodes,
        "tasks": tally.tasks,
        "calibrated": threshold_pair is not None,
        "blocked": not served,
        "blockers": [
            {"name": blocker.name, "share": percent(share, 1), "cure": blocker.cure}
            for blocker, share in blockers.items()
        ],
        "calls_saved_without_blockers": percent(tally.calls_saved, 1),
        "threshold": threshold_pair and threshold_pair._asdict(),
        "tuning": evidence.tuning.model_dump(),
        "waste_bound": percent(evidence.bound, 1),
        "max_waste": percent(config.calibration.max_waste, 1),
        "confidence": percent(1 - evidence.risk, 1),
        "more_tasks_needed": evidence.more_tasks,
        "with_more_tasks": _prospects("tasks", with_more_tasks(calibrated, config.calibration)),
        "with_more_waste": _prospects("max_waste", with_more_waste(calibrated, config.calibration)),
        "writes": {name: write.model_dump(exclude={"familiar"}) for name, write in calibrated.writes.items()},
        "has_schemas": bool(calibrated.profile.definitions or not calibrated.profile.tools),
        "has_system_prompt": bool(calibrated.profile.prompt.fixed or calibrated.profile.prompt.gaps),
        "migrated": calibrated.migrated,
        **_figures([(tally, served)]),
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
