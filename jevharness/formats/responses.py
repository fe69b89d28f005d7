"""OpenAI Responses."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jevharness.conversation import Call, Conversation, Json, Message, Reply, Usage, canonical, is_local_id
from jevharness.errors import WireError
from jevharness.formats.caveats import ItemCaveats
from jevharness.formats.format import (
    Format,
    fingerprint,
    listed,
    output_of,
    plain,
    read_tools,
    reply_id,
    retold,
    text_of,
)

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_SILENCE = Message("assistant")


def items_of(request: Mapping[str, Any]) -> list[Json]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else [*map(plain, listed(given, "input"))]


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
            messages.append(Message("tool", text_of(item.get("output")), (), str(item.get("call_id") or "")))
        elif kind in _CALLS or role == "assistant":
            # One reply is several items.
            last = messages.pop() if messages and messages[-1].role == "assistant" else _SILENCE
            messages.append(_extended(last, item))
            caveats.settle()
        elif role == "user":
            messages.append(Message("user", text_of(item.get("content"))))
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
    return Call(str(item["call_id"]), str(item["name"]), canonical(item.get("arguments", item.get("input"))))


class Responses(Format):
    name = "responses"
    path = "/responses"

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
            Usage(usage.get("input_tokens") or 0, cached or 0, usage.get("output_tokens") or 0),
            str(body.get("id") or ""),
        )

    def collect(self, events: Iterable[Json]) -> Json | None:
        items = []
        for event in events:
            if event.get("type") == "response.output_item.done":
                items.append(event["item"])
            elif event.get("type") in ("response.completed", "response.incomplete"):
                return {**event["response"], "output": event["response"].get("output") or items}
        return None

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        name = reply_id(message)
        text = {"type": "output_text", "text": message.text, "annotations": []}
        said = {"type": "message", "id": f"msg_{name}", "role": "assistant", "status": "completed", "content": [text]}
        # Some frameworks lose a streamed call's arguments unless its item has an id.
        output = [
            {
                "type": "function_call",
                "id": f"fc_{call.id}",
                "call_id": call.id,
                "name": call.name,
                "arguments": call.arguments,
                "status": "completed",
            }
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
                calls[item["call_id"]] = Call(item["call_id"], item["name"], item["arguments"])
            else:
                items.append({"role": "user", "content": retold(calls.get(item["call_id"]), item.get("output"))})
        return {**request, "input": items}


def item_events(item: Json, index: int) -> Iterator[Json]:
    at = {"output_index": index}
    within = at | {"item_id": item["id"]}
    blank: Json = {"content": []} if "content" in item else {"arguments": ""}
    yield {"type": "response.output_item.added", **at, "item": item | blank | {"status": "in_progress"}}
    if "content" in item:
        (part,), within = item["content"], within | {"content_index": 0}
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
