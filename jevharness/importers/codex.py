"""Codex's rollouts: the Responses items of a session, between its events."""

from __future__ import annotations

from collections.abc import Iterator

from jevharness.conversation import BilledCall, Episode, Json, Message
from jevharness.formats.responses import read_items
from jevharness.importers.sessions import Entry, episodes_of
from jevharness.importers.source import Context, LogFormat, Part, fields_of, id_of
from jevharness.importers.spending import billed_in

_NAME = "Codex"
_KINDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_UNREADABLE_SUMMARY = Message("user", "[compaction]")
"""OpenAI's servers encrypt theirs."""


def _claims(record: Json, context: Context) -> bool:
    return "payload" in record and "type" in record and (record["type"] in _KINDS or context.source == _NAME)


def _read(record: Json, context: Context) -> Iterator[Part]:
    """Each part is a kind and what matters of it, so that a broken record costs only itself."""
    payload = fields_of(record["payload"])
    kind = payload.get("type") if record["type"] == "event_msg" else record["type"]
    value: object
    if kind == "session_meta":
        # A fork repeats its parent's opening after its own.
        if context.session and context.position == 1:
            context.position = 0
            return
        context.session = id_of(payload, "id")
        context.position = 0
        instructions = fields_of(payload.get("base_instructions")).get("text")
        value = str(instructions or ""), id_of(payload, "forked_from_id")
    elif kind == "response_item":
        value = _messages([payload])
    elif kind == "compacted":
        value = str(payload.get("message") or ""), _messages(payload.get("replacement_history") or [])
    elif kind == "token_count" and (info := payload.get("info")):
        value = info.get("total_token_usage"), billed_in({"usage": info.get("last_token_usage")}, record)
    elif kind == "turn_context":
        value = id_of(payload, "model")
    elif kind == "thread_rolled_back":
        value = int(payload["num_turns"])
    elif kind == "task_started":
        value = None
    else:
        return
    # The same rollout may be read twice, as when it was also archived.
    yield Part(context.session or context.path, ((context.position, id_of(record, "timestamp")), kind, value))


def _messages(items: list[Json]) -> tuple[Message, ...]:
    return tuple(read_items(map(_as_function_call, items), begun=True)[1])


def _as_function_call(item: Json) -> Json:
    if item.get("type") != "local_shell_call":
        return item
    return item | {"type": "function_call", "name": "local_shell", "arguments": item.get("action")}


class _Rollout:
    """Numbers the entries, and finds where one reply ends and the next begins."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.task = ""
        self._prompts: list[str] = []
        self._llm = ""
        self._parent = "start"
        self._turns: list[str] = []
        self._reply = ""
        self._unbilled: int | None = None
        self._early_bill: BilledCall | None = None
        self._total: object = None
        self._has_begun = False

    def prompted(self) -> list[Entry]:
        return [Entry("start", None, system="\n".join(filter(None, dict.fromkeys(self._prompts)))), *self.entries]

    def on_session_meta(self, opening: tuple[str, str]) -> None:
        instructions, self.task = opening
        self._prompts.append(instructions)

    def on_turn_context(self, llm: str) -> None:
        self._llm = llm

    def on_task_started(self, _: None) -> None:
        self._turns.append(self._parent)
        self._reply = ""

    def on_thread_rolled_back(self, turns: int) -> None:
        if turns > 0 and self._turns:
            self._parent = self._turns[-turns:][0]
            del self._turns[-turns:]

    def on_response_item(self, messages: tuple[Message, ...]) -> None:
        for message in messages:
            if message.role == "system" and not self._has_begun:
                self._prompts.append(message.text)
                continue
            self._has_begun = True
            if message.role == "assistant":
                self._add_piece(message)
                continue
            self._reply = ""
            if message.role == "user":
                self._early_bill = None
            self._add(Entry("", None, (message,)))

    def on_token_count(self, counts: tuple[object, BilledCall]) -> None:
        """A count is repeated until the next call. Some versions log it after its reply, and some before."""
        total, billed = counts
        if total == self._total or not billed.usage.prompt:
            return
        self._total = total
        if self._unbilled is None:
            self._early_bill = billed
            return
        self.entries[self._unbilled] = self.entries[self._unbilled]._replace(billed=billed)
        self._unbilled = None
        self._reply = ""

    def on_compacted(self, compaction: tuple[str, tuple[Message, ...]]) -> None:
        summary, replacement = compaction
        if self.entries and _wrote(self.entries[-1], summary):
            self._parent = self.entries.pop().parent or ""
        # The instructions that it repeats are in the prompt already.
        said = tuple(message for message in replacement if message.role == "user")
        said = said or ((Message("user", summary),) if summary else (_UNREADABLE_SUMMARY,))
        self._add(Entry("", None, said, compacted=True))
        self._reply = ""
        self._unbilled = None
        self._early_bill = None

    def _add_piece(self, message: Message) -> None:
        billed = None
        if not self._reply:
            self._reply = str(len(self.entries))
            billed = self._early_bill
            self._early_bill = None
            self._unbilled = None if billed else len(self.entries)
        self._add(Entry("", None, (message,), self._llm, self._reply, billed=billed))

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry._replace(id=str(len(self.entries)), parent=self._parent))
        self._parent = self.entries[-1].id


def _wrote(entry: Entry, summary: str) -> bool:
    """The reply that is the summary is no step of the agent's."""
    message = entry.messages[0]
    return message.role == "assistant" and bool(message.text) and summary.endswith(message.text)


def _join(session: str, parts: list[tuple[object, str, object]]) -> Iterator[Episode]:
    rollout = _Rollout()
    for kind, value in {place: (kind, value) for place, kind, value in parts}.values():
        getattr(rollout, f"on_{kind}")(value)
    return episodes_of(session, rollout.prompted(), rollout.task)


_CONNECT = (
    "Run `jevharness serve --upstream https://api.openai.com/v1`, "
    "and give Codex a model provider whose base_url is http://127.0.0.1:8787/v1, as in docs/reference/adapters.md."
)
CODEX = LogFormat(_NAME, _claims, _read, _join, _CONNECT)
