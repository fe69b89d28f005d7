"""Langfuse observations, from a trace's download, the API or a batch export."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.importers.attributes import is_llm_call, reply_in, request_in, settings_in
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, decoded, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_MODEL = ("model", "provided_model_name", "providedModelName")


def _claims(record: Json, context: Context) -> bool:
    is_observation = str(record.get("type")).isupper() and bool(id_of(record, "traceId", "trace_id"))
    return is_observation or _is_generation(record) or _is_trace(record)


def _is_generation(record: Json) -> bool:
    return str(record.get("type")).upper() == "GENERATION"


def _is_trace(record: Json) -> bool:
    return "type" not in record and "bookmarked" in record and "public" in record


def _read(observation: Json, context: Context) -> Iterator[LoggedCall]:
    if _is_trace(observation):
        raise WireError("this is a trace without its LLM calls. Export the table of observations instead")
    metadata = fields_of(observation.get("metadata"))
    attributes = fields_of(metadata.get("attributes"))
    if not _is_generation(observation) or not is_llm_call(attributes):
        return
    request = request_in(attributes) or decoded(observation.get("input"))
    if not request:
        return
    settings: Json = {
        "model": metadata.get("ls_model_name") or first_of(observation, *_MODEL),
        **{key: metadata[key] for key in ("tools", "response_format") if key in metadata},
        **fields_of(first_of(observation, "modelParameters", "model_parameters")),
        **settings_in(attributes),
    }
    if isinstance(request, list) and (tools := [message["content"] for message in request if _is_definition(message)]):
        request = [message for message in request if not _is_definition(message)]
        settings["tools"] = tools
    if observation.get("level") == "ERROR":
        reply = None
    else:
        reply = reply_in(attributes) or observation.get("output")
    trace = id_of(observation, "traceId", "trace_id")
    call = parse_exchange(request, reply, settings, trace, id_of(attributes, "gen_ai.response.id"))
    yield with_spending(call, attributes, observation)


def _is_definition(message: Any) -> bool:
    """The LangChain integration appends each tool's schema to the messages as if it were a result."""
    if not isinstance(message, dict) or message.get("role") != "tool" or message.get("tool_call_id"):
        return False
    content = message.get("content")
    return isinstance(content, dict) and not {"function", "input_schema", "parameters"}.isdisjoint(content)


LANGFUSE = LogFormat("Langfuse", _claims, _read)
