"""The OpenAI Agents SDK's traces, as its spans' `export()` gives them in Python and `toJSON()` in JavaScript."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_PLACEHOLDER_IDS = ("__fake_id__", "FAKE_ID")
_ONLY_AN_ID = (
    "the SDK exports only the id of a Responses call. "
    "Have your trace processor add the span's `input` and `response`, as in docs/reference/logs.md"
)


def _read(record: Json, context: Context) -> Iterator[LoggedCall]:
    data = fields_of(record.get("span_data"))
    if data.get("type") == "generation":
        request = data.get("input")
        reply = data.get("output")
        # A whole response stands in a list of one.
        if reply and isinstance(reply, list) and not {"choices", "output"}.isdisjoint(reply[0]):
            reply = reply[0]
    elif data.get("type") == "response":
        request = first_of(data, "input", "_input")
        reply = first_of(data, "response", "_response")
        if not request and not record.get("error"):
            raise WireError(_ONLY_AN_ID)
    else:
        return
    if not request:
        return
    settings = {key: data.get(key) for key in ("model", "tools")}
    call = parse_exchange(request, None if record.get("error") else reply, settings, id_of(record, "trace_id"))
    if call.id in _PLACEHOLDER_IDS:
        call = call._replace(id="")
    yield with_spending(call, data, record)


AGENTS_SDK = LogFormat("OpenAI Agents SDK", lambda record, _: record.get("object") in ("trace", "trace.span"), _read)
