"""A reply as a stream, with the quirks that providers have, drawn from a seed."""

import itertools
import json

from tests.support import replies, says
from tests.support.dialects import call

HEAD = {"id": "llm", "object": "chat.completion.chunk", "created": 0, "model": "gpt-4o"}


def pieces(text, draw):
    """Cut anywhere, even between the halves of a surrogate pair."""
    units = text.encode("utf-16-le")
    cuts = sorted({0, len(units), *(2 * draw.randrange(len(units) // 2 + 1) for _ in range(draw.randrange(4)))})
    return [units[start:end].decode("utf-16-le", "surrogatepass") for start, end in itertools.pairwise(cuts)]


def chunk(delta, finish=None):
    return HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def chat_events(text, calls, draw):
    ids = draw.choice(["first", "repeated", "changing", "empty", "missing"])
    indexes = draw.choice(["counted", "zero", "missing", "from one"])
    names = draw.choice(["first", "repeated", "empty later", "split"])
    if names == "split" and (ids not in ("first", "repeated")):
        names = "first"
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(text, draw))]
    for number, (name, arguments) in enumerate(calls):
        functions = [{"arguments": piece} for piece in pieces(arguments, draw)]
        if draw.random() < 0.5 or names == "split":
            functions.insert(0, {"arguments": ""})
        if draw.random() < 0.3:
            functions.append({"arguments": ""})
        if names == "split":
            functions[:1] = [{"name": name[:4]}, {"name": name[4:]}]
        for position, function in enumerate(functions):
            if names == "repeated" or (position == 0 and names != "split"):
                function["name"] = name
            elif names == "empty later":
                function["name"] = ""
            part = {"function": function} | ({"type": "function"} if position == 0 else {})
            if indexes != "missing":
                part["index"] = {"counted": number, "zero": 0, "from one": number + 1}[indexes]
            if ids != "missing" and (position == 0 or ids != "first"):
                part["id"] = {"empty": "", "changing": f"call_{number}_{position}"}.get(ids, f"call_{number}")
            if deltas[-1].get("tool_calls") and draw.random() < 0.2:
                deltas[-1]["tool_calls"].append(part)
            else:
                deltas.append({"tool_calls": [part]})
    events = [chunk(delta) for delta in deltas]
    ending = draw.choice(["apart", "joined", "missing"])
    finish = draw.choice(["tool_calls", "stop"]) if calls else "stop"
    if ending == "apart":
        events.append(chunk({}, finish))
    elif ending == "joined":
        events[-1] = chunk(deltas[-1], finish)
    if draw.random() < 0.3:
        events.insert(0, HEAD | {"id": "", "choices": [], "prompt_filter_results": []})
    if draw.random() < 0.5:
        events.append(HEAD | {"choices": [], "usage": replies.USAGE})
    return events


def _message(text, calls):
    made = [call(f"call_{number}", name, arguments) for number, (name, arguments) in enumerate(calls)]
    return says(text) | ({"tool_calls": made} if made else {})


def anthropic_events(text, calls, draw):
    events = replies.anthropic_events(replies.anthropic_reply(_message(text, calls)))
    if draw.random() < 0.3:
        events = [event for event in events if event["type"] != "content_block_stop"]
    for _ in range(draw.randrange(3)):
        events.insert(draw.randrange(1, len(events)), {"type": "ping"})
    return events


def responses_events(text, calls, draw):
    events = replies.responses_events(replies.responses_reply(_message(text, calls)))
    quirk = draw.choice(["none", "changing ids", "no deltas", "no last events", "no items", "no numbers"])
    left_out = {
        "no deltas": ("response.function_call_arguments",),
        "no last events": ("response.output_item.done",),
        "no items": ("response.output", "response.content", "response.function"),
    }
    events = [event for event in events if not event["type"].startswith(left_out.get(quirk, ()))]
    for number, event in enumerate(events):
        if quirk == "changing ids" and "item_id" in event:
            event["item_id"] = f"item_{number}"
        if quirk == "no numbers":
            del event["sequence_number"]
    if draw.random() < 0.3:
        events.insert(draw.randrange(1, len(events)), {"type": "keepalive"})
    return events


def gemini_events(text, calls, draw):
    """Parts are spread over the events in any way. The last may hold none, or only the usage."""
    body = replies.gemini_reply(_message("", calls), has_ids=draw.random() < 0.5)
    parts = [{"text": "Let me think.", "thought": True}] if draw.random() < 0.3 else []
    parts += [{"text": piece} for piece in pieces(text, draw)]
    parts += [part for part in body["candidates"][0]["content"]["parts"] if "functionCall" in part]
    cuts = sorted({0, len(parts), *(draw.randrange(len(parts) + 1) for _ in range(draw.randrange(5)))})
    contents = [{"content": {"role": "model", "parts": parts[start:end]}} for start, end in itertools.pairwise(cuts)]
    contents += draw.choice([[], [{}], [{"content": {"role": "model", "parts": [{"text": ""}]}}]])
    contents = contents or [{}]
    events = [{"candidates": [content]} for content in [*contents[:-1], contents[-1] | {"finishReason": "STOP"}]]
    usage = {"usageMetadata": body["usageMetadata"]}
    return [*events, usage] if draw.random() < 0.3 else [event | usage for event in events]


EVENTS = {"gemini": gemini_events, "chat": chat_events, "anthropic": anthropic_events, "responses": responses_events}


def on_the_wire(events, draw):
    """Server-sent events, cut into chunks at any byte."""
    end = draw.choice(["\n", "\r\n", "\r"])
    space = draw.choice(["", " "])
    lines = []
    for event in events:
        if draw.random() < 0.1:
            lines += [": keep-alive", ""]
        if "type" in event:
            lines.append(f"event:{space}{event['type']}")
        lines += [f"data:{space}{json.dumps(event, ensure_ascii=False)}", ""]
    if "choices" in events[0]:
        lines += [f"data:{space}[DONE]", ""]
    whole = "".join(line + end for line in lines).encode(errors="backslashreplace")
    cuts = sorted({0, len(whole), *(draw.randrange(len(whole)) for _ in range(draw.randrange(12)))})
    return [whole[start:stop] for start, stop in itertools.pairwise(cuts)]
