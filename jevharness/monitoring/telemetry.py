"""A span and a count for each decision, through OpenTelemetry's API. They go nowhere unless the host sets up an SDK."""

from __future__ import annotations

import time

from opentelemetry import metrics, trace

_tracer = trace.get_tracer("jevharness")
_meter = metrics.get_meter("jevharness")
_decisions = _meter.create_counter("jevharness.decisions", "{decision}", "Decisions, by point and reason.")
_durations = _meter.create_histogram("jevharness.decision.duration", "s", "The time that decisions took.")


def report(point: str, reason: str, milliseconds: float, details: dict[str, str | float | bool]) -> None:
    """Nothing that a user wrote belongs in `details`."""
    attributes = {"jevharness.point": point, "jevharness.reason": reason}
    started = time.time_ns() - round(milliseconds * 1e6)
    _tracer.start_span(f"decide {point}", start_time=started, attributes={**attributes, **details}).end()
    _decisions.add(1, attributes)
    _durations.record(milliseconds / 1000, attributes)
