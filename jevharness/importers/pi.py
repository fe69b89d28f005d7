"""The pi coding agent's session files."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import BilledCall, Json, Message
from jevharness.formats.format import parse_tools, text_of
from jevharness.importers.bodies import parse_conversation
from jevharness.importers.sessions import Entry, episodes_of
from jevharness.importers.source import Context, LogFormat, Part, fields_of, first_of, id_of
from jevharness.importers.spending import billed_in

_NAME = "pi"
_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheWrite": "cache_creation_input_tokens",
}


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
    message = record.get("message") or {}
    name = id_of(record, "id") or f"@{context.position}"
    entry = Entry(name, parent, _messages(record), id_of(message, "model"))
    if record["type"] == "compaction":
        first_kept = id_of(record, "firstKeptEntryId") or f"@{id_of(record, 'firstKeptEntryIndex')}"
        entry = entry._replace(compacted=True, first_kept=first_kept)
    elif message.get("role") == "system":
        entry = entry._replace(system=_prompt(message), tools=parse_tools(message.get("toolsAdded")))
    elif message.get("role") == "assistant" and entry.messages:
        entry = entry._replace(billed=_billed(message, record))
    yield Part(context.session or context.path, entry)


def _prompt(message: Json) -> str:
    parts = (text_of(message.get("content")), *fields_of(message.get("sections")).values())
    return "\n\n".join(filter(None, parts))


def _billed(message: Json, record: Json) -> BilledCall:
    """pi counts tokens as Anthropic does. A reply has the time of its request, and its entry that of its end."""
    usage = fields_of(message.get("usage"))
    counts = {theirs: usage.get(own) for own, theirs in _USAGE.items()}
    return billed_in({"usage": counts, "start_time": message.get("timestamp"), "end_time": record.get("timestamp")})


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


_CONNECT = (
    "Run `jevharness serve --upstream URL`, and set the provider's baseUrl in pi's models.json to it, "
    "as in docs/reference/adapters.md. For routing across providers, use the extension in adapters/pi."
)
PI = LogFormat(_NAME, _claims, _read, episodes_of, _CONNECT)
