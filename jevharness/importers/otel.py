"""OpenTelemetry spans, as OTLP, Tempo, Jaeger, Phoenix and the SDK's console exporter write them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.conversation import Json
from jevharness.importers.attributes import is_llm_call, reply_in, request_in, settings_in
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, decoded, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_SPAN_ID = ("spanId", "span_id", "spanID", "context.span_id")
_CHOICE = "gen_ai.choice"
_NAMESPACES = ("gen_ai", "llm", "input", "output", "openinference", "ai")


def _claims(record: Json, context: Context) -> bool:
    if "messages" in record or "request" in record:
        return False
    return any(key in record for key in _SPAN_ID) or "span_id" in fields_of(record.get("context"))


def _read(span: Json, context: Context) -> Iterator[LoggedCall]:
    attributes = _attributes(span)
    events = [(str(event.get("name")), _attributes(event)) for event in span.get("events") or ()]
    for _, details in events:
        attributes = details | attributes
    if not is_llm_call(attributes):
        return
    told = [_event_message(name, fields) for name, fields in events if _is_message(name)]
    if request := request_in(attributes) or told:
        choices = (decoded(fields.get("message")) or _event_body(fields) for name, fields in events if name == _CHOICE)
        reply = reply_in(attributes) or next(choices, None)
        trace = id_of(span | fields_of(span.get("context")), "traceId", "trace_id", "traceID", "context.trace_id")
        call = parse_exchange(request, reply, settings_in(attributes), trace, id_of(attributes, "gen_ai.response.id"))
        yield with_spending(call, attributes, span)


def _is_message(event: str) -> bool:
    return event.startswith("gen_ai.") and event.endswith(".message")


def _event_body(fields: Json) -> Json:
    body = fields_of(fields.get("gen_ai.event.content")) or fields
    return fields_of(body.get("message")) or body


def _event_message(name: str, fields: Json) -> Json:
    body = _event_body(fields)
    return {"role": name.split(".")[1], "tool_call_id": body.get("id"), **body}


def _attributes(span: Json) -> Json:
    given = decoded(first_of(span, "attributes", "span_attributes", "tags"))
    if isinstance(given, list):
        return {attribute["key"]: _value(attribute.get("value")) for attribute in given}
    columns = {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
    flat: Json = {}
    for key, value in (given or columns).items():
        flat.update(_flattened(key, value))
    return flat


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Phoenix nests what the conventions spell with dots."""
    if isinstance(value, dict) and key.startswith(_NAMESPACES) and not key.endswith(("schema", "parameters", "value")):
        for name, item in value.items():
            yield from _flattened(f"{key}.{name}", item)
    elif isinstance(value, list) and key.startswith("llm."):
        for index, item in enumerate(value):
            yield from _flattened(f"{key}.{index}", item)
    elif value is not None:
        yield key, value


def _value(value: Any) -> Any:
    """OTLP wraps each value in the name of its type."""
    if not isinstance(value, dict) or not value:
        return value or None
    kind, inner = next(iter(value.items()))
    if kind in ("arrayValue", "array_value"):
        return [*map(_value, inner.get("values", ()))]
    if kind in ("kvlistValue", "kvlist_value"):
        return {attribute["key"]: _value(attribute.get("value")) for attribute in inner.get("values", ())}
    if kind in ("intValue", "int_value"):
        return int(inner)
    return inner


OTEL = LogFormat("OpenTelemetry (GenAI, OpenLLMetry, OpenInference, Vercel AI SDK)", _claims, _read)
