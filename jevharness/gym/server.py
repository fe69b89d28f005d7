"""The scripted LLM behind a Chat Completions endpoint on loopback, for the real OpenAI client to call."""

from __future__ import annotations

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from jevharness.conversation import Conversation, Message
from jevharness.formats.chat import CHAT, render_message
from jevharness.gym.scripted import next_message


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedLLM

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.calls += 1
        message = self.server.next_message(CHAT.parse(request))
        choice = {
            "index": 0,
            "message": render_message(message),
            "finish_reason": "tool_calls" if message.calls else "stop",
        }
        reply = {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [choice],
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ScriptedLLM(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls = 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def next_message(self, conversation: Conversation) -> Message:
        return next_message(conversation)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
