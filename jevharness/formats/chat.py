"""OpenAI Chat Completions."""

from __future__ import annotations

import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, TokenUsage, Tool, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import ITEM
from jevharness.formats.format import Format, listed, output_of, plain, read_content, read_tools, reply_id, retold
from jevharness.formats.rules import PLACEHOLDER_SIGNATURE, Repair
from jevharness.formats.streams import Assembler, Frame, Rewrite, Splice, mended, object_in, to_json

_HARMLESS_PARTS = frozenset({"text", "refusal", "image_url", "input_audio", "file", "thinking", "redacted_thinking"})
_ONLY_IN_REPLIES = ("annotations", "channel")


@dataclass(eq=False)
class StreamedCall:
    """A tool call, as far as its deltas have come."""

    index: int | None
    id: str = ""
    kind: str = "function"
    name: str = ""
    arguments: str = ""
    others: Json = field(default_factory=dict)
    """Such as a thought signature."""
    announced: str | None = None
    """The id beside its name, said again after the arguments ended: an echo, or the start of a second such call."""

    @property
    def is_complete(self) -> bool:
        return self.arguments.rstrip().endswith("}") and object_in(self.arguments) is not None

    def whole(self) -> Json:
        inner = {"name": self.name, "input" if self.kind == "custom" else "arguments": mended(self.arguments)}
        return {"id": self.id, "type": self.kind, self.kind: inner} | self.others


def _read_part(part: Json) -> StreamedCall:
    kind = "custom" if part.get("custom") else "function"
    inner = part.get(kind) or {}
    arguments = inner.get("arguments", inner.get("input")) or ""
    index = part.get("index")
    return StreamedCall(
        index=index if isinstance(index, int) else None,
        id=str(part.get("id") or ""),
        kind=kind,
        name=str(inner.get("name") or ""),
        arguments=arguments if isinstance(arguments, str) else to_json(arguments).decode(),
        others={key: value for key, value in part.items() if value and key not in ("index", "id", "type", kind)},
    )


class ChatAssembler(Assembler):
    """Providers repeat, change or leave out a call's id and index, so its name and its JSON have a say too."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._calls: list[StreamedCall] = []
        self._usage: Json | None = None
        self._finish: str | None = None
        self._has_failed = False
        self._has_ended = False

    def add(self, event: Json) -> list[StreamedCall]:
        """The call that each of the event's `tool_calls` belongs to."""
        self._usage = event.get("usage") or self._usage
        self._has_failed |= bool(event.get("error"))
        owners = []
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._finish = choice.get("finish_reason") or self._finish
            delta = choice.get("delta") or {}
            for key, value in delta.items():
                if value and key != "tool_calls":
                    self._message[key] = _extended(key, self._message.get(key), value)
            owners += [self._add_part(part) for part in delta.get("tool_calls") or ()]
        return owners

    def _add_part(self, raw: Json) -> StreamedCall:
        part = _read_part(raw)
        call = self._latest_like(part)
        if call is None or _is_another_tool(call, part, has_id=raw.get("id") is not None):
            self._calls.append(part)
            return part
        if (part.name or part.arguments.lstrip().startswith("{")) and call.kind == "function" and call.is_complete:
            return self._after_complete(call, part)
        call.id = call.id or part.id
        call.name = part.name if part.name.startswith(call.name) else call.name + part.name
        call.arguments += part.arguments
        call.others |= part.others
        if part.kind == "custom":
            call.kind = part.kind
        return call

    def _latest_like(self, part: StreamedCall) -> StreamedCall | None:
        calls = [call for call in reversed(self._calls) if part.index in (None, call.index) or call.index is None]
        if calls:
            return next((call for call in calls if part.id and call.id == part.id), calls[0])
        # Some providers count the deltas, not the calls.
        last = self._calls[-1] if self._calls else None
        if last and part.arguments and not part.name and part.id in ("", last.id) and not last.is_complete:
            return last
        return None

    def _after_complete(self, call: StreamedCall, part: StreamedCall) -> StreamedCall:
        if part.name:
            call.announced = part.id
        is_echo = call.id and call.announced == call.id and canonical(part.arguments) == canonical(call.arguments)
        if is_echo or not part.arguments.strip():
            call.name = call.name or part.name
            call.others |= part.others
            return call
        if call.arguments == "{}" and (call.announced is None or (call.id and call.announced == call.id)):
            # A placeholder, which the real arguments follow.
            call.arguments = part.arguments
            return call
        if call.announced is None:
            return call
        part.id = call.announced
        part.name = call.name
        self._calls.append(part)
        return part

    def end(self) -> None:
        self._has_ended = True

    def whole(self) -> Json | None:
        if self._has_failed or not (self._finish or (self._has_ended and (self._message or self._calls))):
            return None
        message = {key: mended(value) if isinstance(value, str) else value for key, value in self._message.items()}
        if calls := [call.whole() for call in self._calls if call.name]:
            message["tool_calls"] = calls
        finish = self._finish or ("tool_calls" if calls else "stop")
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": self._usage}


def _is_another_tool(call: StreamedCall, part: StreamedCall, has_id: bool) -> bool:
    if not part.name or not call.name or part.name == call.name:
        return False
    is_rest_of_name = not call.arguments and (not has_id or (part.id != "" and part.id == call.id))
    return not is_rest_of_name


def _extended(key: str, whole: Any, more: Any) -> Any:
    """Unknown fields are kept too: they carry reasoning and signatures."""
    if isinstance(whole, dict) and isinstance(more, dict):
        return whole | {name: _extended(name, whole.get(name), value) for name, value in more.items() if value}
    if isinstance(whole, str) and isinstance(more, str):
        is_text = key in ("content", "refusal", "arguments") or "reason" in key or "think" in key
        return whole + more if is_text else more
    if isinstance(whole, list) or isinstance(more, list):
        parts = [*_as_parts(whole)]
        for part in _as_parts(more):
            if parts and (joined := _joined_parts(parts[-1], part)):
                parts[-1] = joined
            else:
                parts.append(part)
        return parts
    return more


def _as_parts(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [{"type": "text", "text": value}] if value else []


def _joined_parts(last: Any, part: Any) -> Json | None:
    """A block of reasoning comes in pieces, and its signature, which ends it, is good only for the whole."""
    if not isinstance(last, dict) or not isinstance(part, dict) or last.get("signature"):
        return None
    if (last.get("type"), last.get("index")) != (part.get("type"), part.get("index")):
        return None
    key = next((key for key in ("text", "summary", "thinking") if key in last or key in part), None)
    if key is None:
        return None
    text = last.get(key) or ""
    more = part.get(key) or ""
    if not isinstance(text, str) or not isinstance(more, str):
        return None
    is_said_again = part.get("signature") and more == text
    return last | {name: value for name, value in part.items() if value} | {key: text if is_said_again else text + more}


class ChatSplice(Splice):
    """A call has no last event, so the held ones that the caller may see come at the end of the turn."""

    def __init__(self, held: Collection[str], rewrite: Rewrite, may_reject_ending: bool) -> None:
        self._head: Json = {}
        self._next_index = 0
        super().__init__(held, rewrite, may_reject_ending)

    def _start_turn(self) -> None:
        super()._start_turn()
        self._assembler = ChatAssembler()
        self._unnamed: list[tuple[Frame, list[StreamedCall]]] = []
        """Frames that wait until the name of a call shows whose it is."""
        self._indexes: dict[StreamedCall, int | None] = {}
        """For each call that is passed on, its new index, or None to keep the provider's."""
        self._held_calls: list[StreamedCall] = []

    @property
    def assembler(self) -> ChatAssembler:
        return self._assembler

    def _edit(self, frame: Frame, event: Json) -> list[Frame]:
        self._unnamed.append((frame, self._assembler.add(event)))
        is_waiting = any(self._may_become_held(call) for _, owners in self._unnamed for call in owners)
        return [] if is_waiting else self.flush()

    def _may_become_held(self, call: StreamedCall) -> bool:
        if call in self._indexes or call.name in self.held or not self.held:
            return False
        return not call.name or (not call.arguments and any(name.startswith(call.name) for name in self.held))

    def flush(self) -> list[Frame]:
        waiting = self._unnamed
        self._unnamed = []
        return [shown for frame, owners in waiting for shown in self._pass_on(frame, frame.event or {}, owners)]

    def _pass_on(self, frame: Frame, event: Json, owners: list[StreamedCall]) -> list[Frame]:
        for call in owners:
            self._place(call)
        if not self._head.get("id"):
            self._head = {key: event[key] for key in ("id", "object", "created", "model") if key in event}
        choice = next(iter(event.get("choices") or ()), None)
        is_ending = choice.get("finish_reason") if choice else event.get("usage")
        if not self.is_edited and not (is_ending and self._may_reject_ending):
            return [frame]
        if choice is None:
            if not is_ending:
                return [frame]
            self._ending.append(frame)
            return []
        given = choice.get("delta") or {}
        delta = self._shown_delta(given, owners)
        if not is_ending and delta == given and self._is_first_turn:
            return [frame]
        if is_ending:
            self._ending.append(Frame(event | {"choices": [choice | {"delta": {}}]}) if any(given.values()) else frame)
            event = {key: value for key, value in event.items() if key != "usage"}
        if not any(delta.values()):
            return []
        return [Frame(event | self._head | {"choices": [choice | {"delta": delta, "finish_reason": None}]})]

    def _place(self, call: StreamedCall) -> None:
        if call in self._indexes or call in self._held_calls:
            return
        if call.name in self.held:
            self.is_edited = True
            self._held_calls.append(call)
        elif self.is_edited:
            self._indexes[call] = self._next_index
            self._next_index += 1
        else:
            self._indexes[call] = None
            self._next_index = len(self._indexes) if call.index is None else max(self._next_index, call.index + 1)

    def _shown_delta(self, given: Json, owners: list[StreamedCall]) -> Json:
        delta = dict(given)
        if not self._is_first_turn:
            # Clients join the roles of a stream as they do its text.
            delta.pop("role", None)
        if not owners:
            return delta
        parts = []
        for part, call in zip(delta.pop("tool_calls"), owners, strict=False):
            if call in self._indexes:
                index = self._indexes[call]
                parts.append(part if index is None else part | {"index": index})
        return delta | {"tool_calls": parts} if parts else delta

    def close(self, reply: Json | None) -> list[Frame]:
        if reply is None or not self.is_edited:
            return self._ending
        calls = [shown for call in self._held_calls if (shown := _rewritten(call.whole(), self.rewrite))]
        parts = [call | {"index": index} for index, call in enumerate(calls, self._next_index)]
        late = [self._chunk({"tool_calls": [part]}, None) for part in parts]
        finish = reply["choices"][0]["finish_reason"]
        if not any(frame.event and frame.event.get("choices") for frame in self._ending):
            late.append(self._chunk({}, finish))
        return [*late, *(self._final(frame, finish, reply.get("usage")) for frame in self._ending)]

    def _chunk(self, delta: Json, finish: str | None) -> Frame:
        return Frame(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _final(self, frame: Frame, finish: str, usage: Json | None) -> Frame:
        if not frame.event or not (frame.event.get("choices") or frame.event.get("usage")):
            return frame
        event = frame.event | self._head
        event["choices"] = [choice | {"finish_reason": finish} for choice in event.get("choices") or ()]
        if event.get("usage"):
            event["usage"] = usage
        return Frame(event)


class Chat(Format):
    name = "chat"
    path = "/chat/completions"
    max_tools = 128
    has_allowed_tools = True
    stream_end = b"data: [DONE]\n\n"
    assembler = ChatAssembler
    splice = ChatSplice

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        system = []
        messages: list[Message] = []
        parts: set[str] = set()
        for item in listed(request["messages"], "messages"):
            raw = item if type(item) is dict else plain(item)
            message = _message(raw)
            if message.role == "system" and not messages:
                system.append(message.text)
            else:
                messages.append(message)
            if type(content := raw.get("content")) is list:
                parts.update(str(part.get("type", "text")) for part in content if type(part) is dict)
        tools, tool_caveats = read_tools(request.get("tools"))
        return Conversation(
            messages=tuple(messages),
            system="\n".join(system),
            tools=tools,
            llm=str(request.get("model") or ""),
            output=output_of(request.get("response_format")),
            choices=_choices(request.get("tool_choice")),
            parallel=request.get("parallel_tool_calls") is not False,
            must_call=request.get("tool_choice") not in (None, "auto", "none"),
            caveats=self.caveats(request, served_at, tool_caveats, (ITEM + kind for kind in parts - _HARMLESS_PARTS)),
        )

    def parse_reply(self, body: Json) -> Reply:
        usage = body.get("usage") or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return Reply(
            _message(body["choices"][0]["message"] | {"role": "assistant"}),
            TokenUsage(usage.get("prompt_tokens") or 0, cached or 0, usage.get("completion_tokens") or 0),
        )

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        finish = "tool_calls" if message.calls else "stop"
        return {
            "id": f"chatcmpl-{reply_id(message)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.get("model"),
            "choices": [{"index": 0, "message": render_message(message), "finish_reason": finish, "logprobs": None}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def events(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        choice = body["choices"][0]
        deltas = [
            {"role": "assistant", "content": choice["message"]["content"]},
            *({"tool_calls": [call | {"index": i}]} for i, call in enumerate(choice["message"].get("tool_calls", ()))),
        ]
        events = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        if (request.get("stream_options") or {}).get("include_usage"):
            events.append(head | {"choices": [], "usage": body["usage"]})
        return events

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        choice = request.get("tool_choice")
        return isinstance(choice, dict) and choice.get("type") == "function"

    def forcing(self, request: Mapping[str, Any], name: str) -> Json:
        return {**request, "tool_choice": {"type": "function", "function": {"name": name}}}

    def allowing(self, request: Mapping[str, Any], names: Sequence[str]) -> Json:
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        allowed = {"mode": request.get("tool_choice") or "auto", "tools": tools}
        return {**request, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}

    def repaired(self, request: Mapping[str, Any], repair: Repair) -> Mapping[str, Any]:
        messages = self.history(request)
        repair |= _repair_shown_by(messages)
        if not repair:
            return request
        renamed: dict[str, str] = {}
        position = 0
        for index, message in enumerate(messages):
            calls = [*map(plain, message.get("tool_calls") or ())]
            if calls and is_local_id(str(calls[0].get("id"))):
                if Repair.POSITIONAL_IDS in repair:
                    for number, call in enumerate(calls, position):
                        renamed[call["id"]] = f"functions.{parse_call(call).name}:{number}"
                own = [call | {"id": renamed.get(call["id"], call["id"])} for call in calls]
                messages[index] = _signed(message | {"tool_calls": own}, repair)
            elif message.get("tool_call_id") in renamed:
                messages[index] = message | {"tool_call_id": renamed[message["tool_call_id"]]}
            position += len(calls)
        return {**request, "messages": messages}

    def without_local_steps(self, request: Mapping[str, Any]) -> Json:
        calls: dict[str, Call] = {}
        messages = []
        for message in self.history(request):
            made = map(parse_call, message.get("tool_calls") or ())
            if local := {call.id: call for call in made if is_local_id(call.id)}:
                calls |= local
            elif call := calls.get(message.get("tool_call_id", "")):
                messages.append({"role": "user", "content": retold(call, message.get("content"))})
            else:
                messages.append(message)
        return {**request, "messages": messages}

    def encode_event(self, event: Json) -> bytes:
        return b"data: %s\n\n" % to_json(event)

    def define(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function}

    def replayed(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        message = body["choices"][0]["message"]
        fields = {key: value for key, value in message.items() if value and key not in _ONLY_IN_REPLIES}
        return [{"role": "assistant", "content": None} | fields]

    def results(self, body: Json, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [render_message(Message("tool", text, call_id=call.id)) for call, text in answers]

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json:
        if not item.get("tool_calls"):
            return item
        calls = [shown for raw in item["tool_calls"] if (shown := _rewritten(plain(raw), rewrite))]
        if calls:
            return item | {"tool_calls": calls}
        rest = {key: value for key, value in item.items() if key != "tool_calls"}
        return rest | {"content": item.get("content") or ""}

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        choice = body["choices"][0]
        choice = choice | {"message": self.with_calls(choice["message"], rewrite)}
        if choice.get("finish_reason") == "tool_calls" and not choice["message"].get("tool_calls"):
            choice["finish_reason"] = "stop"
        return body | {"choices": [choice]}


def _repair_shown_by(messages: list[Json]) -> Repair:
    """A gateway can hide a model's name, but its own steps show what it expects to get back."""
    repair = Repair.NONE
    for message in messages:
        if not message.get("tool_calls"):
            continue
        if message.get("reasoning_content"):
            repair |= Repair.REASONING_CONTENT
        if "google" in (plain(message["tool_calls"][0]).get("extra_content") or ()):
            repair |= Repair.THOUGHT_SIGNATURE
    return repair


def _signed(step: Json, repair: Repair) -> Json:
    first, *others = step["tool_calls"]
    if Repair.THOUGHT_SIGNATURE in repair and not first.get("extra_content"):
        signature = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}
        step = step | {"tool_calls": [first | {"extra_content": signature}, *others]}
    if Repair.REASONING_CONTENT in repair and not step.get("reasoning_content"):
        step = step | {"reasoning_content": " "}
    return step


def _rewritten(raw: Json, rewrite: Rewrite) -> Json | None:
    original = parse_call(raw)
    call = rewrite(original)
    if call is None:
        return None
    if call == original:
        return raw
    return raw | {"function": {"name": call.name, "arguments": call.arguments}}


def _message(raw: Json) -> Message:
    role = raw.get("role")
    text, unread = read_content(raw.get("content"))
    if role == "assistant":
        calls = raw.get("tool_calls")
        return Message(role, text, tuple(map(parse_call, listed(calls, "tool_calls"))) if calls else ())
    if role == "user":
        if speaker := raw.get("name"):
            unread = zlib.crc32(str(speaker).encode(errors="replace"), unread)
        return Message(role, text, (), "", False, unread)
    if role in ("tool", "function"):
        return Message("tool", text, (), str(raw.get("tool_call_id") or ""), False, unread)
    if role in ("system", "developer"):
        return Message("system", text)
    raise WireError(f"a message has the role {role!r}; expected system, user, assistant or tool")


def parse_call(item: Any) -> Call:
    raw = plain(item)
    function = plain(raw.get("function") or raw.get("custom") or {})
    if not isinstance(name := function.get("name"), str):
        raise WireError('a tool call has no "function" with a "name"')
    return Call(str(raw.get("id") or ""), name, canonical(function.get("arguments", function.get("input"))))


def _choices(choice: Any) -> frozenset[str] | None:
    if not choice or choice in ("auto", "required"):
        return None
    if not isinstance(choice, dict):
        return frozenset()
    named = choice["allowed_tools"]["tools"] if choice.get("type") == "allowed_tools" else [choice]
    return frozenset(tool["function"]["name"] for tool in listed(named, "tool_choice") if "function" in tool)


def render_message(message: Message) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if not message.calls:
        return {"role": message.role, "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    return {"role": "assistant", "content": message.text or None, "tool_calls": calls}


CHAT = Chat()
