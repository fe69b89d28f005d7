"""An LLM call in a span's attributes, by the GenAI, OpenLLMetry, OpenInference or Vercel AI SDK conventions."""

from __future__ import annotations

from typing import Any

from jevharness.conversation import Json
from jevharness.importers.dialects import chat_messages
from jevharness.importers.source import decoded, fields_of, first_of

_CHATS = (None, "chat", "completion", "text_completion", "generate_content")
_BLOCKS = ("text", "input_text", "output_text", "image", "image_url", "tool_use", "tool_result", "thinking")


def is_llm_call(attributes: Json) -> bool:
    """Spans of agents and chains repeat the messages of the calls inside them."""
    if kind := attributes.get("openinference.span.kind"):
        return bool(kind == "LLM")
    if operation := attributes.get("ai.operationId"):
        return str(operation).endswith((".doGenerate", ".doStream"))
    return first_of(attributes, "gen_ai.operation.name", "llm.request.type") in _CHATS


def request_in(attributes: Json) -> Any:
    """The request as it was sent if the span has it, since SDKs drop attributes past the 128th. Else its messages."""
    raw = decoded(attributes.get("input.value"))
    if isinstance(raw, dict) and "model" in raw and ("messages" in raw or "input" in raw):
        return raw
    return (
        decoded(attributes.get("gen_ai.input.messages"))
        or decoded(attributes.get("ai.prompt.messages"))
        or [*map(_openinference, _under(attributes, "llm.input_messages"))]
        or [*map(_openllmetry, _under(attributes, "gen_ai.prompt") or _under(attributes, "llm.prompts"))]
        or decoded(attributes.get("gen_ai.prompt"))
    )


def reply_in(attributes: Json) -> Any:
    raw = fields_of(attributes.get("output.value"))
    if "choices" in raw or "stop_reason" in raw or raw.get("object") == "response":
        return raw
    completions = _under(attributes, "gen_ai.completion") or _under(attributes, "llm.completions")
    if messages := decoded(attributes.get("gen_ai.output.messages")):
        return messages
    said = first_of(attributes, "ai.response.text", "ai.response.object")
    calls = decoded(attributes.get("ai.response.toolCalls"))
    if said is not None or calls:
        return {"role": "assistant", "content": said, "tool_calls": calls}
    if logged := _under(attributes, "llm.output_messages"):
        return list(map(_openinference, logged))
    replies = []
    for completion in completions:
        if completion.get("role") != "thinking":
            replies.append(_openllmetry(completion) | {"role": "assistant"})
    return replies or attributes.get("gen_ai.completion")


def settings_in(attributes: Json) -> Json:
    invocation = fields_of(attributes.get("llm.invocation_parameters"))
    system = decoded(attributes.get("gen_ai.system_instructions"))
    if isinstance(system, list):
        system = chat_messages([{"role": "system", "parts": system}])[0]["content"]
    schema = fields_of(attributes.get("gen_ai.request.structured_output_schema"))
    stated = {
        "model": attributes.get("gen_ai.request.model")
        or first_of(invocation, "model", "model_name")
        or first_of(attributes, "llm.model_name", "gen_ai.response.model", "ai.model.id"),
        "instructions": system,
        "tools": invocation.get("tools") or _tools(attributes),
        "response_format": schema and {"schema": schema.get("schema", schema)},
    }
    return invocation | {key: value for key, value in stated.items() if value}


def _tools(attributes: Json) -> list[Any]:
    if defined := decoded(first_of(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")):
        return [*map(decoded, defined)]
    if listed := _under(attributes, "llm.tools"):
        return [decoded(entry["tool"]["json_schema"]) for entry in listed]
    # Pydantic AI has an attribute of its own.
    own = fields_of(attributes.get("model_request_parameters"))
    functions = _under(attributes, "llm.request.functions") or [
        *(own.get("function_tools") or ()),
        *(own.get("output_tools") or ()),
    ]
    return list(map(_definition, functions))


def _under(attributes: Json, prefix: str) -> list[Any]:
    """The list that was flattened into keys such as `prefix.0.role`."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and key[len(prefix) : len(prefix) + 2].lstrip(".").isdigit():
            *path, last = key[len(prefix) + 1 :].split(".")
            node = tree
            for name in path:
                node = node.setdefault(name, {})
            node[last] = value
    return _with_lists(tree) or []


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(map(str.isdigit, node)):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def _openinference(entry: Json) -> Json:
    message = entry["message"]
    calls = [entry["tool_call"] for entry in message.get("tool_calls", ())]
    if "function_call_name" in message:
        calls.append({"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")})
    content = [entry["message_content"] for entry in message.get("contents", ())] or message.get("content")
    # Anthropic's results travel in a user's message.
    role = "tool" if message.get("tool_call_id") and not calls else message.get("role")
    return {**message, "role": role, "content": content, "tool_calls": calls}


def _openllmetry(message: Json) -> Json:
    blocks = decoded(message.get("content"))
    if isinstance(blocks, list) and blocks and all(isinstance(b, dict) and b.get("type") in _BLOCKS for b in blocks):
        message = message | {"content": blocks}
    elif message.get("tool_calls") and message.get("content") in ("null", "None"):
        message = message | {"content": None}
    return {"role": "user"} | message


def _definition(function: Json) -> Json:
    parameters = decoded(first_of(function, "parameters", "input_schema", "parameters_json_schema"))
    return {"name": function.get("name"), "description": function.get("description"), "parameters": parameters}
