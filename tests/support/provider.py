"""A loopback server that stands in for an LLM provider in every format, and enforces providers' rules."""

import gzip
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from itertools import chain, groupby

from pydantic.alias_generators import to_camel

from tests.support import replies, says
from tests.support.dialects import as_chat, from_gemini

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "zstd": zstd.decompress}


GEMINI_FIELDS = set(
    "contents systemInstruction tools toolConfig generationConfig safetySettings labels cachedContent".split()
)
PLACEHOLDERS = {"skip_thought_signature_validator", "context_engineering_is_the_way_to_go"}
FIXED_IN_A_THREAD = ("model", "tool_choice", "thinking", "output_config", "cache_control", "context_management")


class Refused(Exception):
    def __init__(self, message, code=None):
        super().__init__(message)
        self.status = 404 if code == "thread_not_found" else 400
        self.details = {"details": {"error_code": code}} if code else {}


def require(condition, message, code=None):
    if not condition:
        raise Refused(message, code)


def in_camel_case(content):
    """Google reads either spelling, and older SDKs send Vertex the other."""
    parts = [{to_camel(name): value for name, value in part.items()} for part in content["parts"]]
    return content | {"parts": parts}


def check_gemini(request, model, is_vertex, signatures):
    require(request.keys() <= GEMINI_FIELDS, f"Unknown name in {sorted(request)}")
    contents = request["contents"]
    spoken = [n for n, content in enumerate(contents) if content["role"] == "user" and "text" in content["parts"][-1]]
    calls = []
    for role, run in groupby(enumerate(contents), lambda numbered: numbered[1]["role"]):
        run = list(run)
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        require(all(content["parts"] for _, content in run), "contents.parts must not be empty.")
        parts = [part for _, content in run for part in content["parts"]]
        functions = [part.get("functionCall") or part.get("functionResponse") or {} for part in parts]
        require(not is_vertex or not any("id" in function for function in functions), 'Unknown name "id"')
        given = {part["thoughtSignature"] for part in parts if "thoughtSignature" in part}
        require(given <= signatures | PLACEHOLDERS, "Corrupted thought signature.")
        if role == "model":
            calls = [part for part in parts if "functionCall" in part]
            is_checked = calls and "gemini-3" in model and run[0][0] > max(spoken, default=0)
            require(not is_checked or "thoughtSignature" in calls[0], "Function call is missing a thought_signature.")
            continue
        results = [part["functionResponse"] for part in run[0][1]["parts"] if "functionResponse" in part]
        names = [part["functionCall"]["name"] for part in calls]
        require([result["name"] for result in results] == names, "The function responses do not match the calls.")


def cache_markers(request):
    contents = (message["content"] for message in request["messages"])
    return sum("cache_control" in block for content in contents if isinstance(content, list) for block in content)


def check_pairing(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a tool result has no call")
            waiting.remove(message["tool_call_id"])
        else:
            require(not waiting, "a tool call has no result")
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    require(not waiting, "a tool call has no result")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.raw.append((self.path, self.headers, b""))
        self.send(*self.server.error or (200, {"object": "list", "data": [{"id": "gpt-4o"}]}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.raw.append((self.path, self.headers, body))
        try:
            request = json.loads(DECOMPRESS[self.headers["content-encoding"]](body))
            if "contents" in request:
                request["contents"] = [*map(in_camel_case, request["contents"])]
            self.server.received.append(request)
            if self.server.error:
                self.send(*self.server.error)
            elif self.server.script:
                self.server.script(self, request)
            elif self.path.endswith(("/input_tokens", "/compact")):
                self.send(200, {"object": "response.input_tokens", "input_tokens": len(self.whole_input(request))})
            elif self.path.endswith(":countTokens"):
                check_gemini(request, "", "/publishers/" in self.path, self.server.signatures)
                self.send(200, {"totalTokens": len(request["contents"])})
            elif self.path.endswith("/embeddings"):
                self.send(200, {"object": "list", "model": "e", "data": [{"index": 0, "embedding": [0.5]}]})
            else:
                self.complete(request)
        except (Refused, json.JSONDecodeError) as refusal:
            self.server.refusals.append(str(refusal))
            status = getattr(refusal, "status", 400)
            error = {"type": "invalid_request_error", "code": status, "message": str(refusal)}
            self.send(status, {"type": "error", "error": error | getattr(refusal, "details", {})})

    def complete(self, request):
        server = self.server
        server.rule(request)
        if "/chat/completions" in self.path:
            body, events = replies.chat_reply(self.answer(request)), replies.chat_events
        elif "/responses" in self.path:
            items = self.whole_input(request)
            body, events = replies.responses_reply(self.answer(as_chat(request, items))), replies.responses_events
            server.responses[body["id"]] = items + body["output"]
            server.items |= {item["id"]: item for item in body["output"]}
        elif "enerateContent" in self.path:
            body, events = self.generate_content(request), replies.gemini_events
        else:
            whole = self.whole_thread(request)
            body, events = replies.anthropic_reply(self.answer(as_chat(whole))), replies.anthropic_events
            if request.get("thread"):
                server.continued.add(request["thread"].get("previous_message_id"))
                reply = {"role": "assistant", "content": body["content"]}
                server.threads[body["id"]] = whole | {"messages": [*whole["messages"], reply]}
        if self.path.endswith("invoke-with-response-stream"):
            self.stream(replies.aws_frames(events(body)))
        elif request.get("stream") or ":streamGenerateContent" in self.path:
            self.stream(replies.sse(events(body)))
        else:
            self.send(200, body)

    def generate_content(self, request):
        model, is_vertex = re.search("models/([^/]+):", self.path)[1], "/publishers/" in self.path
        check_gemini(request, model, is_vertex, self.server.signatures)
        body = replies.gemini_reply(self.answer(from_gemini(request | {"model": model})), has_ids=not is_vertex)
        self.server.signatures |= {part.get("thoughtSignature") for part in body["candidates"][0]["content"]["parts"]}
        return body

    def whole_thread(self, request):
        require(cache_markers(request) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        if not request.get("thread") or request["thread"] == {"type": "create"}:
            return request
        previous = request["thread"]["previous_message_id"]
        require(previous in self.server.threads, "No thread state was found.", "thread_not_found")
        require(previous not in self.server.continued, "It has already been continued.", "thread_already_continued")
        require({"system", "tools"}.isdisjoint(request), "A thread keeps its system and tools.")
        held = self.server.threads[previous]
        is_same = all(request.get(name) == held.get(name) for name in FIXED_IN_A_THREAD)
        require(is_same, "A fixed field differs.", "thread_fingerprint_mismatch")
        return held | {"messages": held["messages"] + request["messages"]}

    def answer(self, chat):
        check_pairing(chat["messages"])
        self.server.seen.append(chat)
        return self.server.answer(chat)

    def whole_input(self, request):
        previous, given = request.get("previous_response_id"), request.get("input", [])
        require(previous is None or previous in self.server.responses, f"Previous response {previous} not found.")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        require(all(item["id"] in self.server.items for item in items if item.get("id")), "Item not found.")
        items = [self.server.items[item["id"]] if item.get("type") == "item_reference" else item for item in items]
        return self.server.responses.get(previous, []) + items

    def send(self, status, body, headers=None):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            {"content-type": "application/json", "content-length": len(content)} | (headers or {})
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def stream(self, pieces):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in chain(filter(None, pieces), [b""]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.server.flowing.wait(60)

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.received, self.raw, self.refusals, self.error = [], [], [], None
        self.seen = []
        """Each conversation that was answered, in chat form."""
        self.responses, self.items = {}, {}
        self.threads, self.continued, self.signatures = {}, set(), set()
        self.answer = lambda chat: says("From the LLM.")
        self.rule = lambda request: None
        self.script = None
        """Takes the handler and the request, to answer in its own way."""
        self.flowing = threading.Event()
        """Clear it to hold a stream after its first event."""
        self.flowing.set()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def stop(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()
