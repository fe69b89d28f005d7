"""One HTML page, with no script and nothing fetched."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from jevharness.calibration.prices import price_of
from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.learning import findings
from jevharness.model.stored import CalibratedProfile, Model
from jevharness.report import charts
from jevharness.report.ceilings import levers
from jevharness.report.charts import Axis, Chart
from jevharness.report.rendering import render
from jevharness.report.stories import MAX_MESSAGES

EPISODES_SHOWN = 20


def write_page(
    path: Path,
    model: Model | None,
    config: Config,
    stories: Sequence[Json],
    live: Json | None,
    audited: Json | None = None,
) -> None:
    """`live` is what the journal measured, and `audited` what an audit found."""
    audited = audited or {}
    ceilings = audited.get("ceilings")
    calibrated_profiles = []
    for agent in model.agents if model else ():
        calibrated_profiles.extend(agent.profiles)
    profiles = [
        described | _drawn(calibrated, config)
        for described, calibrated in zip(findings.profiles(model, config), calibrated_profiles, strict=True)
    ]
    render(
        path,
        "page.html",
        profiles=profiles,
        points=findings.points(model),
        narrowing=audited.get("narrowing"),
        bill=audited.get("bill"),
        verified=audited.get("verified"),
        ceilings=ceilings and {"levers": levers(ceilings), "steps": ceilings["steps"]},
        live=live,
        timeline=live and _timeline(live),
        stories=stories,
        most_messages=MAX_MESSAGES,
        frame=charts,
    )


def _drawn(calibrated: CalibratedProfile, config: Config) -> Json:
    evidence = calibrated.evidence
    tally = calibrated.evidence.tally
    limit = config.calibration.max_waste
    curve = []
    for point in evidence.curve:
        other = point.threshold_pair.other or "routine calls only"
        label = f"Threshold {point.threshold_pair.routine}, {other}: {point.calls_saved:.1%} saved"
        curve.append((point.waste, point.calls_saved, label))
    saved = Axis.covering("LLM calls saved", [point.calls_saved for point in evidence.curve])
    chosen = next(
        (i for i, point in enumerate(evidence.curve) if point.threshold_pair == evidence.threshold_pair), None
    )
    wasted = Axis.covering("Local calls wasted", [limit, *(point.waste for point in evidence.curve)])
    bins = []
    for bucket in evidence.reliability:
        bins.append((bucket.confidence, bucket.useful, f"{bucket.calls:,} calls: {bucket.useful:.0%} useful"))
    price = price_of(calibrated.profile.llm, config.prices)
    per_thousand = 1000 / max(tally.episodes, 1)
    dollars = price and price.input / 1e6 * per_thousand
    return {
        "margins": tally.margins,
        "calls_per_thousand": (tally.steps - tally.llm_calls) * per_thousand,
        "dollars": dollars
        and (dollars * (tally.cost_alone - tally.cost), dollars * (tally.cached_cost_alone - tally.cached_cost)),
        "curve": Chart(wasted, saved, curve, chosen, [(limit, 0, limit, saved.high, "limit")]),
        "reliability": Chart(
            Axis("Confidence", 0, 1), Axis("Calls that were useful", 0, 1), bins, None, [(0, 0, 1, 1, "")]
        ),
    }


def _timeline(live: Json) -> Chart | None:
    if len(periods := live["over_time"]) < 2:
        return None
    times = [event["at"] for event in (*periods, *live["alarms"])]
    first = min(times)
    last = max(times)
    if last - first > 3 * 86_400:
        form = "%d %b"
    elif last - first > 300:
        form = "%H:%M"
    else:
        form = "%H:%M:%S"
    across = Axis("Time (UTC)", first, last, lambda at: datetime.fromtimestamp(at, UTC).strftime(form), 3)
    up = Axis.covering("Steps answered locally", [period["local"] for period in periods])
    points = []
    for period in periods:
        points.append((period["at"], period["local"], f"{period['local']:.0%} of {period['steps']:,} steps"))
    alarms = [(alarm["at"], 0, alarm["at"], up.high, "alarm") for alarm in live["alarms"]]
    return Chart(across, up, points, None, alarms)
