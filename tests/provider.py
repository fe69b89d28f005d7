"""A loopback server that stands in for an LLM provider, written apart from the product's own wire code."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import completion, says

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 7,
    "total_tokens": 107,
    "prompt_tokens_details": {"cached_tokens": 60},
}


def chat_stream(message):
    deltas = [{"role": "assistant"}, *({"content": word} for word in (message.get("content") or "").partition(" "))]
    for index, call in enumerate(message.get("tool_calls", [])):
        arguments = call["function"]["arguments"]
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in arguments.partition(":")]
    head = {"id": "llm", "object": "chat.completion.chunk", "created": 0, "model": "gpt-4o"}
    finish = completion(message)["choices"][0]["finish_reason"]
    events = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": USAGE})
    return [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(body)
        self.server.received.append(request)
        self.server.raw.append((self.path, self.headers, body))
        if self.server.error:
            self.send(*self.server.error)
        elif self.path.endswith("/embeddings"):
            self.send(200, {"object": "list", "model": "e", "data": [{"index": 0, "embedding": [0.5]}]})
        elif request.get("stream"):
            self.stream(chat_stream(self.server.answer(request)))
        else:
            self.send(200, completion(self.server.answer(request), usage=USAGE))

    def send(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def stream(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in [*events, ""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event.encode()), event.encode()))
            self.server.flowing.wait(10)

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.received, self.raw, self.error = [], [], None
        self.answer = lambda request: says("From the LLM.")
        self.flowing = threading.Event()
        """Clear it to hold a stream after its first event."""
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def stop(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()
