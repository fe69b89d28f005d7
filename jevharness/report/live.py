"""What the journal measured: episodes with jevharness against those of the control group, and delegation over time."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import NormalDist, fmean, variance
from typing import Any

from jevharness.calibration.costs import billed_dollars
from jevharness.calibration.prices import price_of
from jevharness.config import Config
from jevharness.conversation import Json, TokenUsage
from jevharness.monitoring.baseline import ALLOWED_LOSS
from jevharness.storage.database import Database

MIN_EPISODES = 5
MAX_UNTRACED = 0.02
"""Of episodes. Each such part leaves another episode short of its steps, so more would bias every figure."""
MAX_WITHOUT_USAGE = 0.02
"""Of LLM calls, which would count as free."""
PERIODS = 24
STEPS_A_PERIOD = 50
MEASURES = ("llm_calls", "seconds", "cost", "cost_without_cache")


def compare(database: Database, config: Config) -> Json:
    """An episode is drawn by its name, or else at its first tool call. With neither, it is in neither group."""
    episodes: dict[str, Json] = {}
    unpriced = set()
    without_usage = 0
    for row in database.named(
        """SELECT episode, episodes.control, success, untraced, steps.llm, count(*) AS steps,
                  sum(1 - local + hidden_calls) AS calls, sum(decide_ms + coalesce(llm_ms, 0)) AS ms,
                  sum(prompt_tokens) AS prompt, sum(cached_tokens) AS cached, sum(completion_tokens) AS completion,
                  count(CASE WHEN local = 0 AND prompt_tokens = 0 THEN steps.reply END) AS without_usage
           FROM steps JOIN episodes ON episodes.id = episode LEFT JOIN outcomes ON outcomes.name = episodes.name
           WHERE live = 1 AND (
               untraced = 1 OR episodes.name IS NOT NULL OR episode IN (SELECT episode FROM steps WHERE calls > 0))
           GROUP BY 1, 2, 3, 4, 5"""
    ):
        total = episodes.setdefault(row["episode"], dict.fromkeys(MEASURES, 0.0) | row)
        total["llm_calls"] += int(row["calls"])
        total["seconds"] += row["ms"] / 1000
        without_usage += row["without_usage"]
        usage = TokenUsage(int(row["prompt"]), int(row["cached"]), int(row["completion"]))
        if price := price_of(row["llm"], config.prices):
            total["cost_without_cache"] += billed_dollars(usage._replace(cached=0), price)
            total["cost"] += billed_dollars(usage, price)
        else:
            unpriced.add(row["llm"])
    traced = [episode for episode in episodes.values() if not episode["untraced"]]
    untraced = len(episodes) - len(traced)
    is_measurable = untraced <= MAX_UNTRACED * len(episodes)
    control = [episode for episode in traced if episode["control"]]
    treated = [episode for episode in traced if not episode["control"]]
    lacks_usage = without_usage > MAX_WITHOUT_USAGE * sum(episode["llm_calls"] for episode in episodes.values())
    priced = not unpriced and not lacks_usage and any(_column(control, "cost"))
    measures = {}
    if is_measurable and min(len(control), len(treated)) >= MIN_EPISODES:
        for name in MEASURES if priced else MEASURES[:2]:
            measures[name] = _saving(_column(control, name), _column(treated, name))
    return {
        "episodes": len(treated),
        "control_episodes": len(control),
        "unpriced": sorted(unpriced),
        "lacks_usage": lacks_usage,
        "untraced": untraced,
        "measurable": is_measurable,
        "measures": measures,
        "success": _success(_column(control, "success"), _column(treated, "success")),
    }


def _saving(control: list[float], treated: list[float]) -> Json:
    """Means for an episode, and a 95% interval for the share saved (the delta method on their ratio)."""
    from scipy.special import stdtrit

    alone = fmean(control)
    assisted = fmean(treated)
    ratio = assisted / alone if alone else 1
    spread = math.sqrt(variance(treated) / len(treated) + ratio**2 * variance(control) / len(control)) / (alone or 1)
    margin = float(stdtrit(min(len(control), len(treated)) - 1, 0.975)) * spread
    return {
        "control": alone,
        "jevharness": assisted,
        "saved": 1 - ratio,
        "margin": margin,
        "total": (alone - assisted) * len(treated),
    }


def _wilson(outcomes: list[int]) -> tuple[float, float, float]:
    z = NormalDist().inv_cdf(0.95)
    size = len(outcomes)
    rate = fmean(outcomes)
    centre = rate + z * z / (2 * size)
    half = z * math.sqrt(rate * (1 - rate) / size + z * z / (4 * size**2))
    return rate, (centre - half) / (1 + z * z / size), (centre + half) / (1 + z * z / size)


def _success(control: list[int], treated: list[int]) -> Json:
    """Newcombe's interval for the difference, one-sided at 5% on each side."""
    found: Json = {"outcomes": len(treated), "control_outcomes": len(control), "verdict": "too early to say"}
    if not control or not treated:
        return found
    alone, alone_low, alone_high = _wilson(control)
    rate, low, high = _wilson(treated)
    least = rate - alone - math.hypot(rate - low, alone_high - alone)
    most = rate - alone + math.hypot(high - rate, alone - alone_low)
    if least > 0:
        verdict = "better"
    elif least > -ALLOWED_LOSS:
        verdict = "non-inferior"
    elif most < -ALLOWED_LOSS:
        verdict = "worse"
    else:
        verdict = found["verdict"]
    return found | {"control": alone, "jevharness": rate, "low": least, "high": most, "verdict": verdict}


def over_time(database: Database) -> list[Json]:
    """The share of steps that were local, in equal periods."""
    first, last, total = database.all("SELECT min(at), max(at), count(*) FROM steps")[0]
    if first is None or last == first:
        return []
    width = (last - first) / min(PERIODS, max(2, total // STEPS_A_PERIOD)) * 1.0001
    periods: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
    for at, local in database.run("SELECT at, local FROM steps"):
        counts = periods[int((at - first) / width)]
        counts[0] += 1
        counts[1] += local
    shares = []
    for period, (steps, local_steps) in sorted(periods.items()):
        shares.append({"at": first + (period + 0.5) * width, "steps": steps, "local": local_steps / steps})
    return shares


def _column(episodes: list[Json], name: str) -> list[Any]:
    return [episode[name] for episode in episodes if episode[name] is not None]
