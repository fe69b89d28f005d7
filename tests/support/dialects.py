"""Chat conversations in the other wire formats and back, written apart from the product's own wire code."""

import json
import uuid
from itertools import groupby


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def to_items(messages):
    items = []
    for message in messages:
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        elif message.get("content") or not message.get("tool_calls"):
            items.append({"role": message["role"], "content": message.get("content") or ""})
        for each in message.get("tool_calls") or []:
            item_id = {"id": each["item_id"]} if "item_id" in each else {}
            items.append({"type": "function_call", "call_id": each["id"], **each["function"], **item_id})
    return items


def from_items(items):
    messages = []
    for item in items:
        if item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": text_of(item["output"])})
        elif item.get("type") == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            item_id = {"item_id": item["id"]} if item.get("id") else {}
            messages[-1].setdefault("tool_calls", []).append(
                call(item["call_id"], item["name"], item["arguments"]) | item_id
            )
        elif item.get("role") == "assistant" and messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"] = f"{messages[-1]['content']}\n{text_of(item['content'])}"
        elif "role" in item:
            messages.append({"role": item["role"], "content": text_of(item["content"])})
    return messages


def to_blocks(message):
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
    uses = [
        {
            "type": "tool_use",
            "id": c["id"],
            "name": c["function"]["name"],
            "input": json.loads(c["function"]["arguments"]),
        }
        for c in message.get("tool_calls") or []
    ]
    return (
        [{"type": "text", "text": message.get("content") or ""}] if message.get("content") or not uses else []
    ) + uses


def from_blocks(role, content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    results = [
        {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text_of(block["content"])}
        for block in blocks
        if block["type"] == "tool_result"
    ]
    calls = [call(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
    message = {"role": role, "content": text_of(blocks) or None} | ({"tool_calls": calls} if calls else {})
    return results + ([message] if len(results) < len(blocks) else [])


def split(request):
    system = "\n".join(each["content"] for each in request["messages"] if each["role"] == "system")
    rest = {key: value for key, value in request.items() if key not in ("messages", "tools")}
    return system, [each for each in request["messages"] if each["role"] != "system"], rest


def to_responses(request):
    system, messages, rest = split(request)
    tools = [{"type": "function", **tool["function"]} for tool in request["tools"]]
    return rest | {"input": to_items(messages), "tools": tools} | ({"instructions": system} if system else {})


def to_anthropic(request):
    system, messages, rest = split(request)
    turns = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        if previous.get("role") == "tool" and message["role"] != "assistant":
            turns[-1]["content"] += to_blocks(message)
        else:
            turns.append({"role": message["role"].replace("tool", "user"), "content": to_blocks(message)})
    functions = [tool["function"] for tool in request["tools"]]
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    return {"max_tokens": 999} | rest | {"messages": turns, "tools": tools} | ({"system": system} if system else {})


def as_chat(request, items=None):
    """An Anthropic request, or a Responses request whose whole conversation is `items`."""
    system = text_of(request.get("system") or request.get("instructions"))
    if items is None:
        messages = [each for turn in request["messages"] for each in from_blocks(turn["role"], turn["content"])]
    else:
        messages = from_items(items)
    functions = [
        {
            "name": t["name"],
            "description": t.get("description"),
            "parameters": t.get("parameters", t.get("input_schema")),
        }
        for t in request.get("tools") or []
        if "name" in t
    ]
    return {
        "model": request.get("model"),
        "messages": [{"role": "system", "content": system}] * bool(system) + messages,
        "tools": [{"type": "function", "function": function} for function in functions],
    }


def to_parts(message, names=None):
    """`names` has the tool of each call's id. Ids go on the wire only if Gemini's side gave them."""
    if message["role"] == "tool":
        name, wire_id = names[message["tool_call_id"]]
        return [{"functionResponse": {"name": name, "response": {"result": message["content"]}} | wire_id}]
    parts = [{"text": message.get("content") or ""}] if message.get("content") or not message.get("tool_calls") else []
    for made in message.get("tool_calls") or []:
        function = {"name": made["function"]["name"], "args": json.loads(made["function"]["arguments"])}
        parts.append({"functionCall": function | made.get("wire_id", {})} | made.get("signature", {}))
    return parts


def from_parts(role, parts):
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    calls = []
    for part in parts:
        if function := part.get("functionCall"):
            made = call(f"call_{uuid.uuid4().hex}", function["name"], json.dumps(function.get("args", {})))
            made["wire_id"] = {key: function[key] for key in ("id",) if key in function}
            made["signature"] = {key: part[key] for key in ("thoughtSignature",) if key in part}
            calls.append(made)
    return {"role": role, "content": text or None} | ({"tool_calls": calls} if calls else {})


def to_gemini(request):
    """The body, with `model` beside it."""
    system, messages, rest = split(request)
    contents, names = [], {}
    for previous, message in zip([{}, *messages], messages, strict=False):
        names |= {c["id"]: (c["function"]["name"], c.get("wire_id", {})) for c in message.get("tool_calls") or []}
        if previous.get("role") == message["role"] == "tool":
            contents[-1]["parts"] += to_parts(message, names)
        else:
            role = "model" if message["role"] == "assistant" else "user"
            contents.append({"role": role, "parts": to_parts(message, names)})
    functions = [
        {"name": f["name"], "description": f["description"], "parametersJsonSchema": f["parameters"]}
        for f in (tool["function"] for tool in request["tools"])
    ]
    body = rest | {"contents": contents, "tools": [{"functionDeclarations": functions}]}
    return body | ({"systemInstruction": {"parts": [{"text": system}]}} if system else {})


def from_gemini(request):
    """Results answer the calls before them in order."""
    system = text_of(request.get("systemInstruction", {}).get("parts"))
    messages, waiting = [{"role": "system", "content": system}] * bool(system), []
    for role, run in groupby(request["contents"], lambda content: content["role"]):
        if role == "model":
            messages.append(from_parts("assistant", [part for content in run for part in content["parts"]]))
            waiting = [made["id"] for made in messages[-1].get("tool_calls", [])]
            continue
        for content in run:
            for result in filter(None, (part.get("functionResponse") for part in content["parts"])):
                value = result["response"].get("result", result["response"].get("output", result["response"]))
                text = value if isinstance(value, str) else json.dumps(value)
                messages.append({"role": "tool", "tool_call_id": waiting.pop(0) if waiting else "", "content": text})
            if any("text" in part for part in content["parts"]):
                messages.append(from_parts("user", content["parts"]))
    functions = [function for group in request.get("tools", []) for function in group.get("functionDeclarations", [])]
    return {"model": request.get("model"), "messages": messages, "tools": [{"function": f} for f in functions]}
