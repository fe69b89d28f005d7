"""Where the records stand in the exports of tracing tools and benchmarks."""

from __future__ import annotations

from typing import Any

from jevharness.runtime.json_files import Fields, RecordLayout, Unwrapped

_LISTS = frozenset(
    """data records items results episodes simulations attempts observations traces runs post patch batches
    resourceSpans resource_spans scopeSpans scope_spans instrumentationLibrarySpans spans
    resourceLogs scopeLogs logRecords""".split()
)
_RECORD_KEYS = frozenset({"messages", "message", "request", "run_type", "traj", "history", "attributes"})


class LogLayout(RecordLayout):
    salvages = True

    def unwrap(self, value: Any, envelope: Fields) -> Unwrapped:
        if isinstance(value, list):
            yield from self._unwrap_list(value, envelope)
        elif isinstance(value, dict) and not self.is_record(value):
            yield from self._unwrap_object(value, envelope)
        else:
            yield value, envelope

    def holds_records(self, key: str, earlier: Fields) -> bool:
        return key in _LISTS and not self.is_record(earlier)

    def is_record(self, fields: Fields) -> bool:
        return not _RECORD_KEYS.isdisjoint(fields)

    def _unwrap_list(self, items: list[Any], envelope: Fields) -> Unwrapped:
        if items and isinstance(items[0], dict) and "role" in items[0]:
            yield {"messages": items}, envelope
            return
        for item in items:
            yield from self.unwrap(item, envelope)

    def _unwrap_object(self, fields: Fields, envelope: Fields) -> Unwrapped:
        lists = [items for key, items in fields.items() if key in _LISTS and isinstance(items, list)]
        inner = fields.get("trace") or fields.get("result")
        if lists:
            yield from self.unwrap(lists, fields)
        elif isinstance(inner, dict) and not _LISTS.isdisjoint(inner):
            yield from self.unwrap(inner, fields)
        else:
            yield fields, envelope
