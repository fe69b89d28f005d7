"""OpenAI Responses."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, TokenUsage, Tool, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import ItemCaveats
from jevharness.formats.chaining import Chaining, Link
from jevharness.formats.format import (
    NAMESPACE,
    Format,
    HistoryRun,
    fingerprint,
    listed,
    output_of,
    plain,
    qualified,
    read_content,
    read_tools,
    reply_id,
    retold,
    text_of,
)
from jevharness.formats.streams import Frame, ItemAssembler, ItemSplice, Rewrite, mended

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_SILENCE = Message("assistant")


def items_of(request: Mapping[str, Any]) -> list[Json]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else [*map(plain, listed(given, "input"))]


class ResponseChains(Chaining):
    id_prefix = "resp_"

    def previous(self, request: Mapping[str, Any]) -> str:
        return str(request.get("previous_response_id") or "")

    def is_kept(self, request: Mapping[str, Any]) -> bool:
        return request.get("store") is not False

    def continuing(self, request: Mapping[str, Any], link: Link, items: list[Json]) -> Mapping[str, Any]:
        # The provider looks item ids up, and it has never seen ours.
        sent = [without_id(item) if local_id_in(item) else item for item in (*link.pending, *items)]
        if link.known == self.previous(request) and sent == items_of(request):
            return request
        translated = {**request, "input": sent, "previous_response_id": link.known}
        if not link.known:
            del translated["previous_response_id"]
        return translated


CHAINS = ResponseChains()


def local_response_at(path: str) -> str | None:
    """The id of the local response that a URL or path names."""
    parent, _, response_id = path.partition("?")[0].rpartition("/")
    return response_id if parent.endswith("/responses") and CHAINS.local_name(response_id) else None


def local_id_in(item: Json) -> str | None:
    """The local id in one of our item ids."""
    if "id" not in item:
        return None
    name = str(item["id"]).partition("_")[2]
    return name if is_local_id(name) else None


def read_items(items: Iterable[Json], begun: bool = False) -> tuple[list[str], list[Message], set[str]]:
    """The opening system texts, the messages, and their caveats. `begun` says that other items came before."""
    system: list[str] = []
    messages: list[Message] = []
    caveats = ItemCaveats()
    references = set()
    for item in items:
        kind = item.get("type")
        role = item.get("role") if kind in ("message", None) else None
        if kind in _OUTPUTS:
            text, unread = read_content(item.get("output"))
            messages.append(Message("tool", text, (), str(item.get("call_id") or ""), False, unread))
        elif kind in _CALLS or role == "assistant":
            # One reply is several items.
            last = messages.pop() if messages and messages[-1].role == "assistant" else _SILENCE
            messages.append(_extended(last, item))
            caveats.settle()
        elif role == "user":
            text, unread = read_content(item.get("content"))
            messages.append(Message("user", text, (), "", False, unread))
        elif role in ("system", "developer") and (messages or begun):
            messages.append(Message("system", text_of(item.get("content"))))
        elif role in ("system", "developer"):
            system.append(text_of(item.get("content")))
        elif role:
            raise WireError(f"an item has the role {role!r}; expected system, user or assistant")
        elif kind in ("item_reference", None):
            if not str(item.get("id")).startswith("rs_"):
                references.add("item_reference")
        elif kind != "reasoning":
            caveats.add(kind)
    return system, messages, caveats.names | references


def _extended(reply: Message, item: Json) -> Message:
    if item.get("type") in _CALLS:
        return Message("assistant", reply.text, (*reply.calls, parse_call(item)))
    text = "\n".join(filter(None, (reply.text, text_of(item.get("content")))))
    return Message("assistant", text, reply.calls)


def parse_call(item: Json) -> Call:
    name = qualified(item.get("namespace"), str(item["name"]))
    return Call(str(item.get("call_id") or ""), name, canonical(item.get("arguments", item.get("input"))))


def _with_call(item: Json, call: Call) -> Json:
    namespace, _, name = call.name.rpartition(NAMESPACE)
    item = item | {"name": name, "arguments": call.arguments, "namespace": namespace}
    if not namespace:
        del item["namespace"]
    return item


def _rewritten(item: Json, rewrite: Rewrite) -> Json | None:
    if item.get("type") != "function_call" or not item.get("name"):
        return item
    original = parse_call(item)
    call = rewrite(original)
    if call is None:
        return None
    return item if call == original else _with_call(item, call)


class ResponsesAssembler(ItemAssembler):
    def __init__(self) -> None:
        super().__init__()
        self._response: Json | None = None
        self._indexes: list[object] = []
        self._arguments: list[list[str]] = []

    def add(self, event: Json) -> int | None:
        kind = str(event.get("type"))
        if kind in ("response.completed", "response.incomplete"):
            self._response = event.get("response")
        item = event.get("item") if kind.startswith("response.output_item.") else None
        position = self._position(event.get("output_index"), item.get("id") if item else event.get("item_id"))
        if item and (position is None or _is_another_item(self.items[position], item, kind.endswith(".added"))):
            self.items.append(item)
            self._indexes.append(event.get("output_index"))
            self._arguments.append([])
            return len(self.items) - 1
        if item and position is not None:
            self.items[position] = self.items[position] | item
        if kind == "response.function_call_arguments.delta" and self.items:
            position = len(self.items) - 1 if position is None else position
            self._arguments[position].append(event.get("delta") or "")
        return position

    def _position(self, index: object, item_id: object) -> int | None:
        """Gateways change an item's id from event to event, or give every item the same index."""
        if index is None and not item_id:
            return None
        latest_first = range(len(self.items) - 1, -1, -1)
        at_index = [position for position in latest_first if index in (None, self._indexes[position])]
        named = [position for position in at_index if self.items[position].get("id") == item_id]
        return next(iter(named or at_index), None)

    def item(self, position: int) -> Json:
        item = self.items[position]
        if self._arguments[position] and not item.get("arguments"):
            return item | {"arguments": mended("".join(self._arguments[position]))}
        return item

    def whole(self) -> Json | None:
        if self._response is None:
            return None
        return self._response | {"output": self._response.get("output") or [*map(self.item, range(len(self.items)))]}


def _is_another_item(known: Json, item: Json, is_added: bool) -> bool:
    if known.get("type") != item.get("type"):
        return True
    if known.get("name") and item.get("name") and known["name"] != item["name"]:
        return True
    return is_added and item != known


class ResponsesSplice(ItemSplice):
    index_field = "output_index"
    last_event = "response.output_item.done"

    def __init__(self, held: Collection[str], rewrite: Rewrite, may_reject_ending: bool) -> None:
        self._id = ""
        self._next_number = 0
        self._earlier: list[Json] = []
        """What the caller was shown of hidden turns."""
        super().__init__(held, rewrite, may_reject_ending)

    def _start_turn(self) -> None:
        super()._start_turn()
        self._assembler = ResponsesAssembler()

    @property
    def assembler(self) -> ResponsesAssembler:
        return self._assembler

    def next_turn(self) -> None:
        self._earlier += map(self._assembler.item, self._indexes)
        super().next_turn()

    def _edit(self, frame: Frame, event: Json) -> list[Frame]:
        if (position := self._assembler.add(event)) is not None:
            return self._numbered(self._edit_item(frame, event, position))
        kind = event.get("type")
        if kind in _ENDINGS:
            return self._end_turn(frame)
        if kind in _OPENINGS and not self._is_first_turn:
            return []
        if kind in _OPENINGS:
            self._id = self._id or (event.get("response") or {}).get("id", "")
        return self._numbered([frame])

    def _is_held(self, item: Json) -> bool:
        return item.get("type") == "function_call" and (not item.get("name") or parse_call(item).name in self.held)

    def _rewritten(self, item: Json) -> Json | None:
        return _rewritten(item, self.rewrite)

    def _events(self, item: Json, index: int) -> Iterable[Json]:
        return item_events(item, index)

    def close(self, reply: Json | None) -> list[Frame]:
        frames = self._settle_all() if reply else []
        final: Json = {}
        if reply:
            # A gateway may stream no items, and give them all with its last event.
            given = self._assembler.whole() or reply
            self.is_edited |= reply["output"] != given["output"]
            final = reply | {"output": [*self._earlier, *reply["output"]]}
        if self._id:
            # Clients take the id from either end of a stream, so it stays that of the first turn.
            final["id"] = self._id
        for frame in self._ending:
            if self.is_edited and frame.event and "response" in frame.event:
                frame = Frame(frame.event | {"response": frame.event["response"] | final})
            frames.append(frame)
        return self._numbered(frames)

    def _numbered(self, frames: list[Frame]) -> list[Frame]:
        numbered = []
        for frame in frames:
            number = frame.event.get("sequence_number") if frame.event else None
            is_out_of_order = isinstance(number, int) and number < self._next_number
            if frame.event and self.is_edited and (frame.raw is None or is_out_of_order):
                number = self._next_number
                frame = Frame(frame.event | {"sequence_number": number})
            if isinstance(number, int):
                self._next_number = number + 1
            numbered.append(frame)
        return numbered


class Responses(Format):
    name = "responses"
    path = "/responses"
    history_paths = ("/responses/input_tokens", "/responses/compact")
    history_field = "input"
    has_allowed_tools = True
    text_part = "input_text"
    assembler = ResponsesAssembler
    splice = ResponsesSplice

    def chaining(self, request: Mapping[str, Any]) -> Chaining:
        return CHAINS

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        """Only what the request itself holds: `chains` adds what `previous_response_id` stands for."""
        system, messages, item_caveats = read_items(items_of(request), bool(request.get("previous_response_id")))
        stored_prompt = request.get("prompt") and f"[prompt {fingerprint(request['prompt'])}]"
        tools, tool_caveats = read_tools(request.get("tools"))
        return Conversation(
            messages=tuple(messages),
            system="\n".join(filter(None, (stored_prompt, text_of(request.get("instructions")), *system))),
            tools=tools,
            llm=str(request.get("model") or ""),
            output=output_of((request.get("text") or {}).get("format")),
            choices=_choices(request.get("tool_choice")),
            parallel=request.get("parallel_tool_calls") is not False,
            must_call=request.get("tool_choice") not in (None, "auto", "none"),
            caveats=self.caveats(request, served_at, tool_caveats, item_caveats),
        )

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        choice = request.get("tool_choice")
        return isinstance(choice, dict) and choice.get("type") == "function"

    def forcing(self, request: Mapping[str, Any], name: str) -> Json:
        return {**request, "tool_choice": {"type": "function", "name": name}}

    def allowing(self, request: Mapping[str, Any], names: Sequence[str]) -> Json:
        tools = [{"type": "function", "name": name} for name in names]
        mode = request.get("tool_choice") or "auto"
        return {**request, "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": tools}}

    def parse_reply(self, body: Json) -> Reply:
        _, messages, _ = read_items(map(plain, body["output"]))
        usage = body.get("usage") or {}
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        return Reply(
            messages[-1] if messages else Message("assistant"),
            TokenUsage(usage.get("input_tokens") or 0, cached or 0, usage.get("output_tokens") or 0),
            str(body.get("id") or ""),
        )

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        name = reply_id(message)
        text = {"type": "output_text", "text": message.text, "annotations": []}
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed", "content": [text]}
        # Some frameworks lose a streamed call's arguments unless its item has an id.
        output = [
            _with_call(
                {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "status": "completed"}, call
            )
            for call in message.calls
        ]
        return {
            "id": f"resp_{name}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "model": request.get("model"),
            "output": output or [said],
            "previous_response_id": request.get("previous_response_id"),
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }

    def events(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        opening: Json = body | {"status": "in_progress", "output": [], "usage": None}
        events = [
            *({"type": kind, "response": opening} for kind in ("response.created", "response.in_progress")),
            *(event for index, item in enumerate(body["output"]) for event in item_events(item, index)),
            {"type": "response.completed", "response": body},
        ]
        return [event | {"sequence_number": number} for number, event in enumerate(events)]

    def without_local_steps(self, request: Mapping[str, Any]) -> Json:
        calls: dict[str, Call] = {}
        items = []
        for item in items_of(request):
            if not _is_local(item):
                items.append(item)
            elif item["type"] in _CALLS:
                calls[item["call_id"]] = parse_call(item)
            else:
                items.append({"role": "user", "content": retold(calls.get(item["call_id"]), item.get("output"))})
        return {**request, "input": items}

    def define(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **function, "strict": False}

    def history(self, request: Mapping[str, Any]) -> list[Json]:
        return items_of(request)

    def runs(self, history: list[Json]) -> Iterator[HistoryRun]:
        for from_caller, run in groupby(history, _is_from_caller):
            items = list(run)
            has_reply = any(item.get("type") in _CALLS or item.get("role") == "assistant" for item in items)
            yield HistoryRun(items, has_reply and not from_caller)

    def replayed(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        items: list[Json] = body["output"]
        reasoning = [item for item in items if item["type"] == "reasoning"]
        if request.get("store") is not False or all(item.get("encrypted_content") for item in reasoning):
            return items
        # The provider kept nothing under these ids, and a call with an id needs its reasoning beside it.
        # Open models give their reasoning as text, and read it back.
        kept = [item for item in items if item["type"] != "reasoning" or item.get("content")]
        return [item if item["type"] == "reasoning" else without_id(item) for item in kept]

    def results(self, body: Json, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call.id, "output": text} for call, text in answers]

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json | None:
        return _rewritten(item, rewrite)

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        return body | {"output": [shown for item in body["output"] if (shown := _rewritten(item, rewrite))]}


def without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}


def _is_from_caller(item: Json) -> bool:
    return item.get("role") in ("user", "system", "developer") or item.get("type") in _OUTPUTS


def item_events(item: Json, index: int) -> Iterator[Json]:
    at = {"output_index": index}
    within = at | {"item_id": item.get("id", "")}
    blank: Json = {"content": []} if "content" in item else {"arguments": ""}
    yield {"type": "response.output_item.added", **at, "item": item | blank | {"status": "in_progress"}}
    if "content" in item:
        (part,) = item["content"]
        within |= {"content_index": 0}
        yield {"type": "response.content_part.added", **within, "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", **within, "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", **within, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **within, "part": part}
    else:
        yield {"type": "response.function_call_arguments.delta", **within, "delta": item["arguments"]}
        done = {"name": item["name"], "arguments": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **within, **done}
    yield {"type": "response.output_item.done", **at, "item": item}


def _is_local(item: Json) -> bool:
    return is_local_id(str(item.get("call_id")))


def _choices(choice: Any) -> frozenset[str] | None:
    if not choice or choice in ("auto", "required"):
        return None
    if not isinstance(choice, dict):
        return frozenset()
    named = listed(choice["tools"], "tool_choice") if choice.get("type") == "allowed_tools" else [choice]
    return frozenset(tool["name"] for tool in named if tool.get("type") == "function")


RESPONSES = Responses()
