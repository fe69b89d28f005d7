"""Gemini's generateContent, on the Gemini API and on Vertex.

Its URL holds the model and says whether to stream. Here a request has those as `model` and `stream`, like any other.
Google reads each field in camel case and in snake case, and its own SDK mixes the two.

Calls often come without ids, Vertex refuses ids, and LangChain drops them from a history. So a call's id here is
derived from its name and arguments, and a local call is also marked by its signature, which callers must send back.
"""

from __future__ import annotations

import re
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from jevharness.conversation import (
    Call,
    Conversation,
    Json,
    Message,
    Reply,
    TokenUsage,
    Tool,
    canonical,
    derived_local_id,
    digest,
    is_local_id,
)
from jevharness.errors import WireError
from jevharness.formats.caveats import ItemCaveats
from jevharness.formats.format import Format, HistoryRun, fingerprint, listed, plain, read_tools, reply_id, retold
from jevharness.formats.rules import PLACEHOLDER_SIGNATURE, Repair
from jevharness.formats.streams import Assembler, Frame, Rewrite, Splice, mended, to_json

LOCAL_SIGNATURE = "context_engineering_is_the_way_to_go"
"""The rarer of the two that Google documents for calls which its model did not write."""
ID_DIGITS = 7
"""Too few to pass for a random id, which would be taken to tell conversations apart."""

_ENDPOINT = re.compile(r"(?P<collection>[^/]+)/(?P<model>[^/]+)(?::|%3[Aa])(?P<method>streamG|g)enerateContent/?$")
_IN_URL = ("model", "stream")
_RESULT_ENVELOPES = frozenset({"output", "result", "content", "return_value"})
"""A result must be an object, so Google's SDK and the frameworks put any other value under one of these."""
_HARMLESS_PART_FIELDS = frozenset(
    """text thought thought_signature function_call function_response inline_data file_data video_metadata
    media_resolution part_metadata""".split()
)
_COMMON_NAMES = {"candidate_count": "n", "response_logprobs": "logprobs", "response_modalities": "modalities"}
_SCHEMA_NAMES = {"ref": "$ref", "defs": "$defs"}
_COUNTS = frozenset({"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"})
_SILENCE: Json = {"text": ""}
"""The SDK's chats forget a turn in which any content has no parts."""


@lru_cache(maxsize=512)
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _camel_case(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


def _get(fields: Mapping[str, Any], name: str) -> Any:
    return fields[name] if name in fields else fields.get(_snake_case(name))


def _object(fields: Mapping[str, Any], name: str) -> Json:
    return plain(_get(fields, name) or {})


def _without(fields: Mapping[str, Any], *names: str) -> Json:
    dropped = {*names, *map(_snake_case, names)}
    return {key: value for key, value in fields.items() if key not in dropped}


def _with(fields: Mapping[str, Any], name: str, value: Any) -> Json:
    return _without(fields, name) | {name: value}


def _many(value: Any, field: str) -> Sequence[Any]:
    """Google takes one value in place of a list."""
    return [value] if isinstance(value, dict | str) or hasattr(value, "model_dump") else listed(value, field)


def parts_of(content: Json) -> list[Json]:
    parts = _many(content.get("parts"), "parts")
    return [{"text": part} if isinstance(part, str) else plain(part) for part in parts]


def _content(given: Any) -> Json:
    return {"role": "user", "parts": [{"text": given}]} if isinstance(given, str) else plain(given)


def _is_reply(content: Json) -> bool:
    return content.get("role") == "model"


def _candidate(body: Json) -> Json:
    candidates = map(plain, listed(body.get("candidates"), "candidates"))
    return next((candidate for candidate in candidates if not candidate.get("index")), {})


def _reply_parts(body: Json) -> list[Json]:
    return parts_of(_object(_candidate(body), "content"))


def _with_reply_parts(body: Json, parts: list[Json]) -> Json:
    return body | {"candidates": [_candidate(body) | {"content": {"role": "model", "parts": parts or [_SILENCE]}}]}


def _signature(part: Json) -> str:
    """In one spelling: it is bytes, which clients write in either alphabet of base64."""
    signature = _get(part, "thoughtSignature") or ""
    if isinstance(signature, bytes):
        signature = urlsafe_b64encode(signature).decode()
    return str(signature).replace("/", "_").replace("+", "-").rstrip("=")


def is_local_part(part: Json) -> bool:
    return _signature(part) == LOCAL_SIGNATURE or is_local_id(str(_object(part, "functionCall").get("id")))


def derived_call(name: str, arguments: str, is_local: bool) -> Call:
    if is_local:
        return Call(derived_local_id(name, arguments), name, arguments)
    return Call(f"call_{digest(name, arguments)[:ID_DIGITS]}", name, arguments)


def call_in(part: Json) -> Call | None:
    function = _object(part, "functionCall")
    if not function.get("name"):
        return None
    return derived_call(str(function["name"]), canonical(function.get("args")), is_local_part(part))


def result_text(response: Any) -> str:
    if isinstance(response, dict):
        # The Vercel AI SDK repeats the tool's name beside the result.
        keys = response.keys() - {"name"} if "content" in response else response.keys()
        if len(keys) == 1 and keys <= _RESULT_ENVELOPES:
            response = response[next(iter(keys))]
    return response if isinstance(response, str) else to_json(response).decode()


def _take_answered(waiting: list[Json], result: Json) -> Json | None:
    """Takes the part with the call that a result answers out of `waiting`: by its id, or else by its tool."""
    if len(waiting) < 2:
        return waiting.pop() if waiting else None

    def fit(position: int) -> tuple[bool, bool, bool]:
        function = _object(waiting[position], "functionCall")
        has_its_id = bool(result.get("id")) and function.get("id") == result["id"]
        # A tool that narrowing left out is called through another, which names it.
        names_it = _object(function, "args").get("name") == result.get("name")
        return has_its_id, function.get("name") == result.get("name"), names_it

    return waiting.pop(max(range(len(waiting)), key=fit))


def _call_parts(contents: Iterable[Json]) -> list[Json]:
    return [part for content in contents for part in parts_of(content) if _get(part, "functionCall")]


def _rewritten(parts: list[Json], rewrite: Rewrite) -> list[Json]:
    shown = []
    for part in parts:
        original = call_in(part)
        call = rewrite(original) if original else None
        if call == original:
            shown.append(part)
        elif call:
            function = _object(part, "functionCall") | {"name": call.name, "args": call.parsed}
            shown.append(_with(part, "functionCall", function))
    return shown


def _is_signed(parts: Iterable[Json]) -> bool:
    return any(_get(part, "functionCall") and _get(part, "thoughtSignature") for part in parts)


def _signed(parts: list[Json]) -> list[Json]:
    """Only a step's first call needs a signature."""
    first = next((index for index, part in enumerate(parts) if _get(part, "functionCall")), None)
    if first is None or _get(parts[first], "thoughtSignature"):
        return parts
    return [*parts[:first], _with(parts[first], "thoughtSignature", PLACEHOLDER_SIGNATURE), *parts[first + 1 :]]


class GeminiAssembler(Assembler):
    def __init__(self) -> None:
        self.parts: list[Json] = []
        self._body: Json = {}
        self._candidate: Json = {}
        self._is_unreadable = False

    def add(self, event: Json) -> None:
        self._body |= {key: value for key, value in event.items() if value}
        self._candidate |= {key: value for key, value in _candidate(event).items() if value}
        self._is_unreadable |= bool(event.get("error"))
        for part in _reply_parts(event):
            # Vertex can be asked to send a call's arguments in pieces.
            self._is_unreadable |= bool(_get(_object(part, "functionCall"), "willContinue"))
            if self.parts and _continues_text(self.parts[-1], part):
                self.parts[-1] = part | {"text": self.parts[-1]["text"] + part["text"]}
            else:
                self.parts.append(part)

    def whole(self) -> Json | None:
        if self._is_unreadable or not _get(self._candidate, "finishReason"):
            return None
        parts = [part | {"text": mended(part["text"])} if part.get("text") else part for part in self.parts]
        return _with_reply_parts(self._body | {"candidates": [self._candidate]}, parts)


def _continues_text(last: Json, part: Json) -> bool:
    """A part with a signature must go back as it came."""
    are_plain = all(isinstance(one.get("text"), str) and one.keys() <= {"text", "thought"} for one in (last, part))
    return are_plain and last.get("thought") == part.get("thought")


class GeminiSplice(Splice):
    """A call comes whole, so nothing waits but the events from the one that gives the reason for finishing."""

    def _start_turn(self) -> None:
        super()._start_turn()
        self._assembler = GeminiAssembler()
        self._has_shown_a_call = False

    @property
    def assembler(self) -> GeminiAssembler:
        return self._assembler

    def _edit(self, frame: Frame, event: Json) -> list[Frame]:
        self._assembler.add(event)
        parts = _reply_parts(event)
        shown = self._shown(parts)
        if shown != parts:
            self.is_edited = True
            frame = Frame(_with_reply_parts(event, shown))
        if self._ending or _get(_candidate(event), "finishReason"):
            self._ending.append(frame)
            return []
        if parts and not shown:
            return []
        # Each event counts the tokens so far, and the count of a later turn would seem to fall.
        return [frame if self._is_first_turn else Frame(_without(frame.event or {}, "usageMetadata"))]

    def _shown(self, parts: list[Json]) -> list[Json]:
        shown = _rewritten(parts, lambda call: self.rewrite(call) if call.name in self.held else call)
        if not self._has_shown_a_call and _is_signed(self._assembler.parts):
            shown = _signed(shown)
        self._has_shown_a_call |= any(_get(part, "functionCall") for part in shown)
        return shown

    def close(self, reply: Json | None) -> list[Frame]:
        if reply is None or self._is_first_turn or not reply.get("usageMetadata"):
            return self._ending
        usage = {"usageMetadata": reply["usageMetadata"]}
        return [Frame(frame.event | usage) if frame.event else frame for frame in self._ending]


class Gemini(Format):
    name = "gemini"
    history_field = "contents"
    usage_field = "usageMetadata"
    history_paths = (":countTokens",)
    max_tools = 512
    # Google's SDK fails on a comment in a stream.
    keep_alive = b""
    assembler = GeminiAssembler
    splice = GeminiSplice

    def endpoint_in(self, path: str) -> str | None:
        found = _ENDPOINT.search(path)
        return f"/{found[0]}" if found else None

    def from_http(self, url: str, body: Json) -> Json | None:
        path, _, query = url.partition("?")
        found = _ENDPOINT.search(path)
        is_streamed = bool(found and found["method"] == "streamG")
        # Without this the stream is one JSON array, which only hand-written clients ask for.
        if not found or (is_streamed and parse_qs(query).get("alt") != ["sse"]):
            return None
        return body | {"model": unquote(found["model"]), "stream": is_streamed}

    def to_http(self, url: str, request: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
        path, _, query = url.partition("?")
        found = _ENDPOINT.search(path)
        assert found
        parameters = [parameter for parameter in query.split("&") if parameter]
        method = "streamGenerateContent"
        if not request.get("stream"):
            parameters = [parameter for parameter in parameters if parameter != "alt=sse"]
            method = "generateContent"
        model = quote(str(request["model"]).rpartition("/")[2], safe="@")
        path = f"{path[: found.start('model')]}{model}:{method}"
        return "?".join(filter(None, (path, "&".join(parameters)))), _without(request, *_IN_URL)

    def parse(self, request: Mapping[str, Any], served_at: str = "") -> Conversation:
        messages, item_caveats = _read_contents(self.history(request))
        tools, tool_caveats = read_tools(self.definitions(request), _common_definition)
        instruction = _content(_get(request, "systemInstruction") or {})
        return Conversation(
            messages=tuple(messages),
            system=_said(parts_of(instruction)).text,
            tools=tools,
            llm=str(request.get("model") or "").rpartition("models/")[2],
            output=_output(_object(request, "generationConfig")),
            choices=_choices(request),
            must_call=self.forces_tool(request),
            caveats=self.caveats(request, served_at, tool_caveats, item_caveats),
        )

    def fields(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        """Flat and in snake case, as the Python SDK's config has them."""
        given = {
            **_object(request, "generationConfig"),
            **_without(_object(request, "toolConfig"), "functionCallingConfig"),
            **_without(_calling(request), "mode", "allowedFunctionNames"),
            **_without(request, "generationConfig", "toolConfig"),
        }
        fields = {_COMMON_NAMES.get(_snake_case(name), _snake_case(name)): value for name, value in given.items()}
        fields["modalities"] = [kind.lower() for kind in _many(fields.get("modalities"), "responseModalities")]
        fields["thinking_config"] = {_snake_case(name): on for name, on in _object(fields, "thinkingConfig").items()}
        return fields

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        return _mode(request) == "ANY"

    def forcing(self, request: Mapping[str, Any], name: str) -> Json:
        return _with_calling(request, {"mode": "ANY", "allowedFunctionNames": [name]})

    def forbidding_calls(self, request: Mapping[str, Any]) -> Json:
        return _with_calling(request, {"mode": "NONE"})

    def body_of(self, reply: Any) -> Json | None:
        """A prompt that was blocked gets no candidate."""
        body = super().body_of(reply)
        return body if body and body.get("candidates") else None

    def parse_reply(self, body: Json) -> Reply:
        usage = _object(body, "usageMetadata")

        def count(*names: str) -> int:
            return sum(_get(usage, f"{name}TokenCount") or 0 for name in names)

        tokens = TokenUsage(count("prompt", "toolUsePrompt"), count("cachedContent"), count("candidates", "thoughts"))
        return Reply(_assistant(_reply_parts(body)), tokens)

    def local_call(self, name: str, arguments: str) -> Call:
        return derived_call(name, arguments, is_local=True)

    def render(self, request: Mapping[str, Any], message: Message) -> Json:
        functions = ({"id": call.id, "name": call.name, "args": call.parsed} for call in message.calls)
        parts = [{"functionCall": function, "thoughtSignature": LOCAL_SIGNATURE} for function in functions]
        content = {"role": "model", "parts": parts or [{"text": message.text}]}
        return {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
            "modelVersion": request.get("model"),
            "responseId": reply_id(Message("assistant")),
        }

    def events(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        return [body]

    def encode_event(self, event: Json) -> bytes:
        # Google's SDKs know an error by its first key.
        return b"data: %s\r\n\r\n" % to_json({"error": event["error"]} if "error" in event else event)

    def repaired(self, request: Mapping[str, Any], repair: Repair) -> Mapping[str, Any]:
        contents = self.history(request)
        needs_signature = Repair.THOUGHT_SIGNATURE in repair
        for index, content in enumerate(contents):
            given = parts_of(content)
            parts = [*map(_unmarked, given)]
            if parts != given:
                contents[index] = content | {"parts": _signed(parts) if needs_signature else parts}
        return {**request, "contents": contents}

    def without_local_steps(self, request: Mapping[str, Any]) -> Json:
        contents: list[Json] = []
        waiting: list[Json] = []
        for run in self.runs(self.history(request)):
            if run.is_reply:
                waiting = _call_parts(run.items)
                contents += [] if any(map(is_local_part, waiting)) else run.items
                continue
            for content in run.items:
                given = parts_of(content)
                parts = [_retold(part, waiting) for part in given]
                contents.append(content if parts == given else {"role": "user", "parts": parts})
        return {**request, "contents": contents}

    def define(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}

    def definitions(self, request: Mapping[str, Any]) -> list[Any]:
        definitions: list[Any] = []
        for group in map(plain, _many(request.get("tools"), "tools")):
            definitions += _many(_get(group, "functionDeclarations"), "functionDeclarations")
            hosted = _without(group, "functionDeclarations")
            definitions += [{kind: settings} for kind, settings in hosted.items() if settings is not None]
        return definitions

    def with_definitions(self, request: Mapping[str, Any], definitions: list[Any]) -> Json:
        functions = [definition for definition in definitions if "name" in plain(definition)]
        hosted = [definition for definition in definitions if "name" not in plain(definition)]
        return {**request, "tools": [{"functionDeclarations": functions}, *hosted]}

    def history(self, request: Mapping[str, Any]) -> list[Json]:
        return [*map(_content, _many(request["contents"], "contents"))]

    def runs(self, history: list[Json]) -> Iterator[HistoryRun]:
        """The SDK puts each event of a streamed reply in the history as a content of its own."""
        for is_reply, run in groupby(history, _is_reply):
            yield HistoryRun(list(run), is_reply)

    def replayed(self, request: Mapping[str, Any], body: Json) -> list[Json]:
        # A reply may hold an empty text, but a request may not.
        parts = [part for part in _reply_parts(body) if part != _SILENCE]
        return [{"role": "model", "parts": parts}] if parts else []

    def results(self, body: Json, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        functions = {call_in(part): _object(part, "functionCall") for part in _reply_parts(body)}
        results = (_addressed({"response": {"output": text}}, functions[call]) for call, text in answers)
        return [{"role": "user", "parts": [{"functionResponse": result} for result in results]}] if answers else []

    def user_message(self, text: str) -> Json:
        return _content(text)

    def with_calls(self, item: Json, rewrite: Rewrite) -> Json:
        return item | {"parts": _rewritten(parts_of(item), rewrite)}

    def visible(self, body: Json, rewrite: Rewrite) -> Json:
        parts = _reply_parts(body)
        shown = _rewritten(parts, rewrite)
        if shown == parts:
            return body
        # The step's one signature may have been on a call that is left out.
        return _with_reply_parts(body, _signed(shown) if _is_signed(parts) else shown)

    def with_note(self, item: Json, note: str) -> Json | None:
        parts = parts_of(item)
        if _is_reply(item) or all(_get(part, "functionResponse") for part in parts):
            return None
        return item | {"parts": [*parts, {"text": note}]}

    def joined(self, history: list[Json]) -> list[Json]:
        """The results of one reply's calls must be in the one content after it, in their order and by their names."""
        contents: list[Json] = []
        calls: list[Json] = []
        for run in self.runs(history):
            contents += run.items if run.is_reply or not calls else _as_answers(run.items, calls)
            calls = _call_parts(run.items)
        return contents


def _addressed(result: Json, function: Json) -> Json:
    return _without(result, "id") | {key: function[key] for key in ("id", "name") if function.get(key)}


def _as_answers(contents: list[Json], calls: list[Json]) -> list[Json]:
    waiting = list(calls)
    answers: dict[int, Json] = {}
    others = []
    for content in contents:
        rest = []
        for part in parts_of(content):
            result = _object(part, "functionResponse")
            if result and (call := _take_answered(waiting, result)):
                answers[id(call)] = _with(part, "functionResponse", _addressed(result, _object(call, "functionCall")))
            else:
                rest.append(part)
        if rest:
            others.append(content | {"parts": rest})
    ordered = [answers[id(call)] for call in calls if id(call) in answers]
    return [{"role": "user", "parts": ordered}, *others] if ordered else others


def _unmarked(part: Json) -> Json:
    """A local call or its result, without the id and the signature that we gave it."""
    if function := _object(part, "functionCall"):
        if is_local_part(part):
            return _with(_without(part, "thoughtSignature"), "functionCall", _without(function, "id"))
    elif is_local_id(str((result := _object(part, "functionResponse")).get("id"))):
        return _with(part, "functionResponse", _without(result, "id"))
    return part


def _retold(part: Json, waiting: list[Json]) -> Json:
    result = _object(part, "functionResponse")
    call = _take_answered(waiting, result) if result else None
    if call is None or not is_local_part(call):
        return part
    return {"text": retold(call_in(call), result_text(result.get("response")))}


def _calling(request: Mapping[str, Any]) -> Json:
    return _object(_object(request, "toolConfig"), "functionCallingConfig")


def _with_calling(request: Mapping[str, Any], calling: Json) -> Json:
    return _with(request, "toolConfig", _with(_object(request, "toolConfig"), "functionCallingConfig", calling))


def _mode(request: Mapping[str, Any]) -> str:
    mode = _calling(request).get("mode") or "AUTO"
    return mode.upper() if isinstance(mode, str) else ""


def _choices(request: Mapping[str, Any]) -> frozenset[str] | None:
    if _mode(request) not in ("AUTO", "ANY", "VALIDATED", "MODE_UNSPECIFIED"):
        return frozenset()
    return frozenset(_many(_get(_calling(request), "allowedFunctionNames"), "allowedFunctionNames")) or None


def _output(config: Json) -> str:
    """As `output_of` has it for the other formats."""
    if schema := _get(config, "responseJsonSchema") or _json_schema(_get(config, "responseSchema")):
        return fingerprint(schema)
    kind = _get(config, "responseMimeType") or "text/plain"
    return "" if kind == "text/plain" else fingerprint("json_object" if kind == "application/json" else kind)


def _common_definition(definition: Json) -> Json:
    """In the shape that the other formats give a tool."""
    if "name" not in definition:
        return {"type": _snake_case(next(iter(definition), "unknown"))}
    schema = _get(definition, "parametersJsonSchema") or _json_schema(definition.get("parameters"))
    rest = _without(definition, "parametersJsonSchema", "response", "responseJsonSchema")
    return rest | {"parameters": schema}


def _json_schema(schema: Any) -> Any:
    """From Google's own kind of schema."""
    if not isinstance(schema, dict):
        return schema
    converted: Json = {}
    for given, value in _without(schema, "nullable", "propertyOrdering").items():
        name = _SCHEMA_NAMES.get(given) or _camel_case(given)
        if name in ("properties", "$defs") and isinstance(value, dict):
            value = {key: _json_schema(member) for key, member in value.items()}
        elif name == "anyOf" and isinstance(value, list):
            value = [*map(_json_schema, value)]
        elif name in ("items", "additionalProperties"):
            value = _json_schema(value)
        elif name == "$ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif name in _COUNTS and isinstance(value, str) and value.isdecimal():
            value = int(value)
        elif name == "type" and isinstance(value, str):
            value = [value.lower(), "null"] if schema.get("nullable") else value.lower()
        if value is not None and value != "type_unspecified":
            converted[name] = value
    return converted


def _read_contents(contents: list[Json]) -> tuple[list[Message], set[str]]:
    messages: list[Message] = []
    caveats = ItemCaveats()
    waiting: list[Json] = []
    for is_reply, run in groupby(contents, _is_reply):
        if is_reply:
            parts = [part for content in run for part in _checked_parts(content, caveats)]
            messages.append(_assistant(parts))
            waiting = [part for part in parts if _get(part, "functionCall")]
            caveats.settle()
            continue
        for content in run:
            if content.get("role") not in ("user", "function", "tool", "", None):
                raise WireError(f"a content has the role {content['role']!r}; expected user or model")
            messages += _user(_checked_parts(content, caveats), waiting)
    return messages, caveats.names


def _checked_parts(content: Json, caveats: ItemCaveats) -> list[Json]:
    parts = parts_of(content)
    for part in parts:
        for name in part:
            if _snake_case(name) not in _HARMLESS_PART_FIELDS and part[name] is not None:
                caveats.add(_snake_case(name))
    return parts


def _assistant(parts: list[Json]) -> Message:
    text = "".join([part.get("text") or "" for part in parts if not part.get("thought")])
    calls = tuple(filter(None, map(call_in, parts)))
    # With no random ids, only the model's own signature tells two conversations that read alike apart.
    signature = next((_signature(part) for part in parts if _get(part, "functionCall")), "")
    is_own = signature not in (LOCAL_SIGNATURE, PLACEHOLDER_SIGNATURE)
    return Message("assistant", text, calls, "", False, zlib.crc32(signature.encode()) if is_own else 0)


def _user(parts: list[Json], waiting: list[Json]) -> list[Message]:
    messages = []
    said = []
    for part in parts:
        if not (result := _object(part, "functionResponse")):
            said.append(part)
            continue
        call = call_in(_take_answered(waiting, result) or {})
        text = result_text(result.get("response"))
        messages.append(Message("tool", text, (), call.id if call else "", False, _checksum(result.get("parts"))))
    return [*messages, _said(said)] if said else messages


def _said(parts: list[Json]) -> Message:
    texts = [part["text"] if isinstance(part.get("text"), str) else "[file]" for part in parts]
    unread = [part for part in parts if not isinstance(part.get("text"), str)]
    return Message("user", "\n".join(texts), (), "", False, _checksum(unread))


def _checksum(parts: Any) -> int:
    return zlib.crc32(fingerprint(parts).encode()) if parts else 0


GEMINI = Gemini()
