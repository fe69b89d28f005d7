"""Calibrates a point's deciders together: a temperature for each that takes one, and one threshold for the chain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jevharness.calibration.points import Answered, calibrate_point
from jevharness.calibration.temperature import fit_temperature
from jevharness.config import Calibration
from jevharness.deciders.chain import SURE, Tuning, settled
from jevharness.deciders.question import Probabilities, tempered
from jevharness.deciders.registry import Named
from jevharness.policy.evidence import PointEvidence


class Member(NamedTuple):
    signature: str
    fits_temperature: bool
    answers: Sequence[Probabilities | None]
    """One for each case, from a model that was not trained on its task. None where there is no such answer."""

    @classmethod
    def of(cls, name: str, deciders: Mapping[str, Named], answers: Sequence[Probabilities | None]) -> Member:
        named = deciders.get(name)
        return cls(named.signature, named.fits_temperature, answers) if named else cls(name, False, answers)


def calibrate_chain(
    point: str, cases: Sequence[Answered], members: Sequence[Member], wanted: Calibration
) -> PointEvidence:
    """The bound is on what the chain would have answered at each threshold, so it covers the hard cases that later
    members are left with. A member that adds nothing is dropped; the lengths that are tried share the risk."""
    tuning = Tuning()
    columns = []
    for signature, fits, answers in members:
        if fits:
            labelled = ((answer, case.label) for answer, case in zip(answers, cases, strict=True) if answer)
            tuning.fit(point, signature, fit_temperature(labelled))
        columns.append([answer and tempered(answer, tuning.temperature(point, signature)) for answer in answers])

    def answered(depth: int, sure: float) -> list[Answered]:
        rows = zip(cases, zip(*columns[:depth], strict=True), strict=True)
        return [case._replace(probabilities=settled(answers, sure)) for case, answers in rows if all(answers)]

    whole = answered(len(members), SURE)
    found = []
    for depth in range(1, len(members) + 1):
        if cut := answered(depth, SURE):
            evidence = calibrate_point(
                point, whole or cut, wanted, partial(answered, depth), wanted.risk / len(members)
            )
            evidence.tuning = tuning.cut(depth if evidence.threshold is not None and depth < len(members) else None)
            # A guard and a trigger ask the whole chain.
            found.append(evidence if whole else evidence.model_copy(update={"guard": None, "trigger": None}))
    return max(found, key=lambda chain: chain.delegated)
