"""Narrowing in Responses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import Any

from jevharness.conversation import Call, Json, Tool, canonical
from jevharness.formats.responses import item_events, items_of, read_items
from jevharness.pipeline.narrowing.editor import Editor, Rewrite, Splice


def _rewritten(item: Json, rewrite: Rewrite) -> Json | None:
    if item.get("type") != "function_call":
        return item
    call = rewrite(original := Call(item["call_id"], item["name"], canonical(item.get("arguments"))))
    return call and (item if call == original else item | {"name": call.name, "arguments": call.arguments})


class ResponsesSplice(Splice):
    def __init__(self, hidden: Sequence[str], rewrite: Rewrite) -> None:
        super().__init__(hidden, rewrite)
        self._numbers, self._next_place = count(), count()
        self._places: dict[int, int | None] = {}
        self._items: list[Json] = []
        self._id = self._ending = ""

    def feed(self, event: Json) -> list[Json]:
        return self._numbered(self._shown(event))

    def _shown(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete"):
            self._ending = kind
            return []
        if kind in ("response.created", "response.in_progress", "response.queued"):
            self._id = self._id or event["response"]["id"]
            return [] if self._ending else [event]
        if (index := event.get("output_index")) is None:
            return [event]
        if kind == "response.output_item.added":
            self._places[index] = None if event["item"].get("name") in self.hidden else next(self._next_place)
        place = self._places.get(index)
        if kind == "response.output_item.done" and (item := _rewritten(event["item"], self.rewrite)):
            self._items.append(item)
            if place is None:
                return [*item_events(item, next(self._next_place))]
        return [] if place is None else [event | {"output_index": place}]

    def close(self, reply: Json) -> list[Json]:
        # Clients take the id from either end of a stream, so it stays that of the first turn.
        reply |= {"id": self._id or reply["id"], "output": self._items or reply["output"]}
        return self._numbered([{"type": self._ending, "response": reply}])

    def _numbered(self, events: list[Json]) -> list[Json]:
        return [event | {"sequence_number": next(self._numbers)} for event in events]


class ResponsesEditor(Editor):
    field = "input"
    splice = ResponsesSplice

    def define(self, tool: Tool) -> Json:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", **function, "strict": False}

    def turn(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        items: list[Json] = body["output"]
        if request.get("store") is not False or all(
            i.get("encrypted_content") for i in items if i["type"] == "reasoning"
        ):
            return items
        # The provider kept nothing under these ids, and a call with an id needs its reasoning beside it.
        return [{k: v for k, v in item.items() if k != "id"} for item in items if item["type"] != "reasoning"]

    def results(self, texts: Mapping[str, str]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text in texts.items()]

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json | None:
        return _rewritten(item, rewrite)

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        return body | {"output": [shown for item in body["output"] if (shown := _rewritten(item, rewrite))]}

    def history(self, request: Mapping[str, Any]) -> list[Json]:
        return items_of(request)

    def turns(self, history: list[Json]) -> Iterator[tuple[bool, list[Json]]]:
        def from_caller(item: Json) -> bool:
            return item.get("role") == "user" or str(item.get("type")).endswith("call_output")

        for is_callers, run in groupby(history, from_caller):
            items = list(run)
            yield not is_callers and bool(read_items(items)[1]), items

    def replacing(self, shown: list[Json], actual: list[Json]) -> list[Json]:
        return [*(item for item in shown if item.get("role") in ("system", "developer")), *actual]
