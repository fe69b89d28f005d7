"""LangSmith runs, whole or as the separate records that create and update them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.importers.bodies import parse_exchange
from jevharness.importers.source import Context, LogFormat, LoggedCall, Part, decoded, fields_of, first_of, id_of
from jevharness.importers.spending import with_spending

_KEPT = ("run_type", "inputs", "outputs", "error", "extra", "trace_id", "start_time", "end_time")


def _claims(record: Json, context: Context) -> bool:
    is_update = "id" in record and "end_time" in record and ("outputs" in record or "error" in record)
    return "run_type" in record or "dotted_order" in record or is_update


def _is_llm(run: Json) -> bool:
    return str(run.get("run_type")).lower() == "llm"


def _read(run: Json, context: Context) -> Iterator[LoggedCall | Part]:
    if _is_llm(run) and run.get("inputs") and (run.get("outputs") or not run.get("id")):
        yield _exchange(run)
    elif _is_llm(run) or run.get("run_type") is None:
        yield Part(id_of(run, "id"), {key: run[key] for key in _KEPT if run.get(key)})
    for child in run.get("child_runs") or ():
        yield from _read(child, context)


def _join(name: str, parts: list[Any]) -> Iterator[LoggedCall]:
    run: Json = {}
    extra: Json = {}
    for part in parts:
        run |= part
        # An update may repeat only some of what the run began with.
        extra |= fields_of(part.get("extra"))
    run["extra"] = extra
    if _is_llm(run) and run.get("inputs"):
        yield _exchange(run)


def _exchange(run: Json) -> LoggedCall:
    inputs = fields_of(run.get("inputs"))
    outputs = fields_of(run.get("outputs"))
    if isinstance(decoded(run.get("outputs") or None), str):
        raise WireError('"outputs" is text, not JSON. Export the runs whole, not their previews')
    extra = fields_of(run.get("extra"))
    invocation = fields_of(extra.get("invocation_params"))
    metadata = fields_of(extra.get("metadata"))
    settings = invocation | {"model": first_of(invocation, "model", "model_name") or metadata.get("ls_model_name")}
    # LangChain logs a batch of one.
    if (messages := inputs.get("messages")) and isinstance(messages[0], list) and isinstance(messages[0][0], dict):
        inputs = inputs | {"messages": messages[0]}
    elif "prompts" in inputs:
        inputs = {"input": inputs["prompts"][0]}
    reply = None if run.get("error") else _reply(outputs)
    call = parse_exchange(inputs, reply, settings, id_of(run, "trace_id", "id"))
    return with_spending(call, outputs, fields_of(fields_of(reply).get("kwargs")), run)


def _reply(outputs: Json) -> Any:
    if generations := outputs.get("generations"):
        first = generations[0][0] if isinstance(generations[0], list) else generations[0]
        return first.get("message") or first.get("text")
    # A value that is no dict is logged under a key of its own.
    if outputs.keys() - {"usage_metadata"} in ({"output"}, {"outputs"}, {"message"}, {"messages"}):
        return first_of(outputs, "output", "outputs", "message", "messages")
    return outputs


LANGSMITH = LogFormat("LangSmith", _claims, _read, _join)
