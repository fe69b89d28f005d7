"""Providers' request and response bodies, side by side in a record or in two records with one id."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from jevharness.conversation import Json
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, Part, decoded, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_REQUEST = ("request", "request_body", "requestBody", "req", "body")
_RESPONSE = ("response", "response_body", "responseBody", "res", "completion", "chunks")
_ID = ("request_id", "requestId", "custom_id", "id")


def _inside(value: Any) -> Any:
    """The body, where a log also keeps the URL, status and headers."""
    value = decoded(value)
    if not isinstance(value, dict):
        return value
    status = first_of(value, "status_code", "status")
    if isinstance(status, int) and status >= 400:
        return None
    body = first_of(value, "body", "parsed_body", "json", "chunks", "events")
    return value if body is None else decoded(body)


def _request(record: Json) -> Json:
    request = fields_of(_inside(first_of(record, *_REQUEST))) or record
    responses = "previous_response_id" in request or ("input" in request and "model" in request)
    if "messages" in request or "contents" in request or responses:
        return request
    return {}


def _claims(record: Json, context: Context) -> bool:
    if "messages" in record:
        return any(isinstance(decoded(record.get(key)), dict | list) for key in _RESPONSE)
    return bool(_request(record) or (first_of(record, *_RESPONSE) and id_of(record, *_ID)))


def _read(record: Json, context: Context) -> Iterator[LoggedCall | Part]:
    request = _request(record)
    name = id_of(record, *_ID)
    has_response = any(key in record for key in _RESPONSE)
    response = _inside(first_of(record, *_RESPONSE))
    status = first_of(record, "status_code", "status")
    if isinstance(status, int) and status >= 400:
        response = None
    if name and not (request and has_response):
        yield Part(name, (request, response))
    elif "embedding" not in str(request.get("model")):
        call = parse_exchange(request, response, trace=id_of(record, "trace_id", "session_id", "conversation_id"))
        yield with_spending(call, record)


def _join(name: str, parts: list[Any]) -> Iterator[LoggedCall]:
    requests = [request for request, _ in parts if request]
    responses = [response for request, response in parts if not request]
    if len(requests) == 1:
        # After retries it is the last response that counts.
        responses = responses[-1:]
    for request, response in zip_longest(requests, responses[: len(requests)]):
        yield parse_exchange(request, response)


TRAFFIC = LogFormat(
    "requests and responses (Chat Completions, Responses, Anthropic Messages, Gemini)", _claims, _read, _join
)
