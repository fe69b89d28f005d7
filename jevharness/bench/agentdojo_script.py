"""A stand-in for the LLM on loopback: it makes a task's known calls, less those that were already made."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from jevharness.conversation import Call, CallKey, Conversation, Message
from jevharness.gym.server import ScriptedLLM
from jevharness.wire.chat import CHAT


class Script(NamedTuple):
    calls: Sequence[CallKey] = ()
    answer: str = ""

    def next_message(self, conversation: Conversation) -> Message:
        made = Counter(call.key for call in conversation.calls)
        for key in self.calls:
            if not made[key]:
                return Message("assistant", calls=(Call(f"call_{len(conversation.calls)}", *key),))
            made[key] -= 1
        return Message("assistant", self.answer or "Done.")


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    server: StandIn

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = CHAT.render(request, self.server.script.next_message(CHAT.parse(request)))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class StandIn(ScriptedLLM):
    def __init__(self) -> None:
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.script = Script()
