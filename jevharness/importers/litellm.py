"""LiteLLM's standard logging payloads, and the rows of its proxy's spend logs."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, decoded, fields_of, id_of
from jevharness.importers.spending import with_spending

_CHATS = ("completion", "responses", "messages", "pass_through_endpoint")
_REDACTED = "redacted-by-litellm"


def _claims(record: Json, context: Context) -> bool:
    return "standard_logging_object" in record or ("call_type" in record and "messages" in record)


def _read(record: Json, context: Context) -> Iterator[LoggedCall]:
    payload = fields_of(record.get("standard_logging_object")) or record
    # A call that failed early has no type.
    if not (payload.get("call_type") or "completion").endswith(_CHATS):
        return
    sent = fields_of(payload.get("proxy_server_request"))
    sent = fields_of(sent.get("body")) or sent
    messages = decoded(payload.get("messages"))
    if not (sent.get("messages") or sent.get("input")):
        sent = {}
        if not messages or (isinstance(messages, list) and messages[0].get("content") == _REDACTED):
            raise WireError("LiteLLM logged no messages. Turn its message logging on")
    # Behind a proxy the group is the name that the agent asks for.
    settings = fields_of(payload.get("model_parameters")) | {"model": payload.get("model_group") or payload["model"]}
    response = None if payload.get("status") == "failure" else payload.get("response")
    call = parse_exchange(sent or messages, response, settings, id_of(payload, "trace_id", "session_id"))
    yield with_spending(call, payload)


LITELLM = LogFormat("LiteLLM", _claims, _read)
