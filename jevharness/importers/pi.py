"""The pi coding agent's session files."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import Json, Message
from jevharness.formats.format import text_of
from jevharness.importers.bodies import parse_conversation
from jevharness.importers.sessions import Entry, episodes_of
from jevharness.importers.source import Context, LogFormat, Part, first_of, id_of

_NAME = "pi"


def _claims(record: Json, context: Context) -> bool:
    kind = record.get("type")
    if kind is None or "sessionId" in record or "messages" in record:
        return False
    opens = (kind == "session" and "cwd" in record) or (kind == "message" and isinstance(record.get("message"), dict))
    return opens or kind in ("model_change", "thinking_level_change") or context.source == _NAME


def _read(record: Json, context: Context) -> Iterator[Part]:
    if record["type"] == "session":
        context.session = id_of(record, "id")
        context.position = 0
        return
    parent = id_of(record, "parentId") if "parentId" in record else None
    llm = id_of(record.get("message") or {}, "model")
    name = id_of(record, "id") or f"@{context.position}"
    entry = Entry(name, parent, _messages(record), llm, compacted=record["type"] == "compaction")
    yield Part(context.session or context.path, entry)


def _messages(record: Json) -> tuple[Message, ...]:
    if record["type"] in ("compaction", "branch_summary", "custom_message"):
        return (Message("user", text_of(first_of(record, "summary", "content"))),)
    if record["type"] != "message":
        return ()
    message = record["message"]
    # The calls of an unfinished reply were never run.
    if message.get("stopReason") in ("aborted", "error") or message.get("excludeFromContext"):
        return ()
    if message["role"] in ("user", "assistant", "toolResult", "system"):
        return parse_conversation({"messages": [message]}).messages
    # What the user ran in the shell, or an extension added, reaches the LLM as the user's words.
    said = (text_of(message.get(key)) for key in ("command", "output", "summary", "content"))
    return (Message("user", "\n".join(filter(None, said))),)


PI = LogFormat(_NAME, _claims, _read, episodes_of)
