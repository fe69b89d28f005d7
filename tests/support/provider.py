"""A loopback server that stands in for an LLM provider in all three formats, and enforces providers' rules."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from itertools import chain

from tests.support import replies, says
from tests.support.dialects import as_chat

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "zstd": zstd.decompress}


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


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
            self.server.received.append(request)
            if self.server.error:
                self.send(*self.server.error)
            elif self.server.script:
                self.server.script(self, request)
            elif self.path.endswith(("/input_tokens", "/compact")):
                self.send(200, {"object": "response.input_tokens", "input_tokens": len(self.whole_input(request))})
            elif self.path.endswith("/embeddings"):
                self.send(200, {"object": "list", "model": "e", "data": [{"index": 0, "embedding": [0.5]}]})
            else:
                self.complete(request)
        except (Refused, json.JSONDecodeError) as refusal:
            self.server.refusals.append(str(refusal))
            self.send(400, {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}})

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
        else:
            body, events = replies.anthropic_reply(self.answer(as_chat(request))), replies.anthropic_events
        if self.path.endswith("invoke-with-response-stream"):
            self.stream(replies.aws_frames(events(body)))
        elif request.get("stream"):
            self.stream(replies.sse(events(body)))
        else:
            self.send(200, body)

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
