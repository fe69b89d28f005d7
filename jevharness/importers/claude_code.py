"""Claude Code's session files, and its `--output-format stream-json`."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import Json
from jevharness.formats import ANTHROPIC
from jevharness.importers.sessions import Entry, episodes_of
from jevharness.importers.source import Context, LogFormat, Part, fields_of, id_of
from jevharness.importers.spending import billed_in

_NAME = "Claude Code"
_SESSION = ("sessionId", "session_id")


def _claims(record: Json, context: Context) -> bool:
    if "type" not in record or "messages" in record or "request" in record:
        return False
    if record["type"] in ("summary", "file-history-snapshot") or context.source == _NAME:
        return True
    return "sessionId" in record or ("session_id" in record and record["type"] in ("system", "user", "assistant"))


def _read(record: Json, context: Context) -> Iterator[Part]:
    spoken = record["type"] in ("user", "assistant")
    name = id_of(record, "uuid") or f"@{context.position}"
    # Requests without tools are chores, such as naming the session.
    if record["type"] == "api-request-shape" and record["shape"].get("tools") and context.session:
        agent = ANTHROPIC.parse(record["shape"] | {"messages": []})
        yield Part(context.session, Entry(name, None, system=agent.system, tools=agent.tools))
    if not spoken and "uuid" not in record:
        return
    entry = Entry(name, id_of(record, "parentUuid") if "parentUuid" in record else None)
    if record.get("subtype") == "compact_boundary":
        kept = fields_of(fields_of(record.get("compactMetadata")).get("preservedSegment"))
        entry = Entry(
            name, id_of(record, "logicalParentUuid") or None, compacted=True, first_kept=id_of(kept, "headUuid")
        )
    # Claude Code words its own errors as replies.
    if spoken and not record.get("isApiErrorMessage") and record["message"].get("model") != "<synthetic>":
        message = {"role": record["type"]} | record["message"]
        entry = entry._replace(messages=ANTHROPIC.parse({"messages": [message]}).messages)
        if record["type"] == "assistant":
            entry = entry._replace(
                llm=id_of(message, "model"), reply=id_of(message, "id"), billed=billed_in(message, record)
            )
    helper = id_of(record, "agentId", "parent_tool_use_id") or ("sidechain" if record.get("isSidechain") else "")
    context.session = "/".join(filter(None, (id_of(record, *_SESSION) or context.path, helper)))
    yield Part(context.session, entry)


_CONNECT = (
    "Run `jevharness serve --upstream https://api.anthropic.com`, "
    "and start Claude Code with ANTHROPIC_BASE_URL=http://127.0.0.1:8787. Nothing is routed while its thinking is on."
)
CLAUDE_CODE = LogFormat(_NAME, _claims, _read, episodes_of, _CONNECT)
