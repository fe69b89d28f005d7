"""A chat message as each provider would send it, whole and as a stream in small pieces."""

import json
import struct
import uuid
from base64 import b64encode
from zlib import crc32

from tests.support import completion
from tests.support.dialects import to_blocks, to_items, to_parts

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 7,
    "total_tokens": 107,
    "prompt_tokens_details": {"cached_tokens": 60},
}


def chat_reply(message):
    return completion(message, usage=USAGE)


def chat_events(body):
    message = body["choices"][0]["message"]
    extras = {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
    deltas = [extras, *({"content": word} for word in (message.get("content") or "").partition(" ") if word)]
    for index, call in enumerate(message.get("tool_calls", [])):
        arguments = call["function"]["arguments"]
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in arguments.partition(":")]
    head = {"id": "llm", "object": "chat.completion.chunk", "created": 0, "model": "gpt-4o"}
    events = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    ending = {"index": 0, "delta": {}, "finish_reason": body["choices"][0]["finish_reason"]}
    return [*events, head | {"choices": [ending]}, head | {"choices": [], "usage": USAGE}]


def responses_reply(message):
    output = [{"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": []}]
    for item in to_items([message]):
        if "role" in item:
            content = [{"type": "output_text", "text": item["content"], "annotations": []}]
            item = item | {"type": "message", "content": content}
        output.append(item | {"id": f"{'msg' if 'role' in item else 'fc'}_{uuid.uuid4().hex}", "status": "completed"})
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": 1, "model": "gpt-4o", "tools": []}
    return head | {
        "status": "completed",
        "output": output,
        "usage": usage,
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }


def responses_events(body):
    events = [{"type": "response.created", "response": body | {"output": [], "status": "in_progress", "usage": None}}]
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | blank})
        for part in item.get("content", []):
            at |= {"content_index": 0}
            events.append({"type": "response.content_part.added", **at, "part": part | {"text": ""}})
            pieces = filter(None, part["text"].partition(" "))
            events += [{"type": "response.output_text.delta", **at, "delta": p, "logprobs": []} for p in pieces]
        pieces = filter(None, item.get("arguments", "").partition(":"))
        events += [{"type": "response.function_call_arguments.delta", **at, "delta": piece} for piece in pieces]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": body})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def anthropic_reply(message):
    thought = message.get("reasoning_content")
    thinking = [{"type": "thinking", "thinking": thought, "signature": f"signed {thought}"}] if thought else []
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "gpt-4o",
        "content": thinking + to_blocks(message),
        "stop_reason": "tool_use" if message.get("tool_calls") else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7},
    }


def anthropic_events(body):
    opening = body | {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            pieces = json.dumps(block["input"]).partition(":")
            blank, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        else:
            blank = {field: "" for field in block if field != "type"}
            deltas = [{"type": f"{field}_delta", field: block[field]} for field in blank]
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    return [
        *events,
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]


def gemini_reply(message, has_ids=False):
    """Only the first call is signed."""
    parts = to_parts(message)
    calls = [part for part in parts if "functionCall" in part]
    for part in calls[:1]:
        part["thoughtSignature"] = b64encode(b"signed" + uuid.uuid4().hex[:12].encode()).decode()
    for part in calls if has_ids else []:
        part["functionCall"]["id"] = uuid.uuid4().hex[:8]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 5, "thoughtsTokenCount": 2}
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": usage | {"totalTokenCount": 107},
        "modelVersion": "gpt-4o",
        "responseId": uuid.uuid4().hex,
    }


def gemini_events(body):
    (candidate,) = body["candidates"]
    parts = []
    for part in candidate["content"]["parts"]:
        parts += [{"text": piece} for piece in part["text"].partition(" ") if piece] if "text" in part else [part]
    head = body | {"usageMetadata": {"promptTokenCount": 100, "totalTokenCount": 100}}
    events = [head | {"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}]} for part in parts]
    return [*events, body | {"candidates": [candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}]}]


def sse(events):
    if "candidates" in events[0]:
        return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]
    if "type" not in events[0]:
        return [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n"]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def aws_frames(events):
    headers = b"\x0b:event-type\x07\x00\x05chunk\x0d:message-type\x07\x00\x05event"
    for event in events:
        payload = json.dumps({"bytes": b64encode(json.dumps(event).encode()).decode()}).encode()
        frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
        frame += crc32(frame).to_bytes(4) + headers + payload
        yield frame + crc32(frame).to_bytes(4)
