"""What more logs, or a looser limit on waste, would let a profile save. From replays that are already made."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.threshold import choose_threshold, pays
from jevharness.config import Calibration
from jevharness.model.stored import CalibratedProfile

SCALES = (2, 4, 10)
LOOSER = (0.1, 0.2)
MIN_GAIN = 0.005


class Prospect(NamedTuple):
    setting: float
    """A number of tasks, or a limit on waste."""
    calls_saved: float


def with_more_tasks(calibrated: CalibratedProfile, wanted: Calibration) -> list[Prospect]:
    """If waste stays as it is. The decider would learn more too, so these are low."""
    tallies = [tally for _, tally in calibrated.logged if pays(tally)]
    prospects = []
    for scale in SCALES:
        proven = (tally for tally in tallies if waste_bound(tally.clusters, wanted.risk, scale) <= wanted.max_waste)
        saved = max((tally.calls_saved for tally in proven), default=0)
        prospects.append(Prospect(scale * calibrated.evidence.tally.tasks, saved))
    return _gains(prospects, calibrated, wanted)


def with_more_waste(calibrated: CalibratedProfile, wanted: Calibration) -> list[Prospect]:
    tallies = dict(calibrated.logged)
    prospects = []
    for limit in (round(wanted.max_waste + more, 2) for more in LOOSER if tallies and wanted.max_waste + more < 1):
        evidence = choose_threshold(tallies.__getitem__, limit, wanted.risk)
        prospects.append(Prospect(limit, evidence.tally.calls_saved if evidence.threshold_pair else 0))
    return _gains(prospects, calibrated, wanted)


def _gains(prospects: Iterable[Prospect], calibrated: CalibratedProfile, wanted: Calibration) -> list[Prospect]:
    best = calibrated.evidence.tally.calls_saved if calibrated.threshold_pair(wanted) else 0
    gains = []
    for prospect in prospects:
        if prospect.calls_saved > best + MIN_GAIN:
            gains.append(prospect)
            best = prospect.calls_saved
    return gains
