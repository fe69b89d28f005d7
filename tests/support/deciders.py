"""Loopback servers that stand in for remote deciders. `judge` maps a state, a question and options to probabilities."""

import json
import math
import re
import threading

from tests.support.provider import Handler, Provider


def by_keyword(state, text, options):
    """Sure of the option that the state's last line names after "pick", else torn."""
    picked = next((option for option in options if f"pick {option}" in state.splitlines()[-1]), None)
    return {o: (0.97 if o == picked else 0.03 / (len(options) - 1)) if picked else 1 / len(options) for o in options}


class DeciderHandler(Handler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.received.append(request)
        server.raw.append((self.path, self.headers, b""))
        server.awake.wait(30)
        if server.errors:
            self.send(server.errors.pop(), {"detail": "no"})
        elif self.path.endswith("/systemone"):
            answers = {name: self.typed(request["state"], each) for name, each in request["questions"].items()}
            self.send(
                200, {"model": request["model"], "usage": {"input_tokens": 1, "output_tokens": 1}, "answers": answers}
            )
        else:
            state, _, question = request["messages"][0]["content"].rpartition("\n\n")
            coded = dict(re.findall(r"^([A-Z])\. (\S+)", question, re.MULTILINE))
            chances = server.judge(state, question.splitlines()[0], list(coded.values()))
            top = [{"token": code, "logprob": math.log(chances[option] or 1e-9)} for code, option in coded.items()]
            logprobs = {"content": [top[0] | {"top_logprobs": top}]}
            self.send(200, {"choices": [{"index": 0, "message": {"role": "assistant"}, "logprobs": logprobs}]})

    def typed(self, state, question):
        if question["type"] == "noul":
            return {"type": "noul", "noul": self.server.judge(state, question["instructions"], ["yes", "no"])["yes"]}
        chances = self.server.judge(state, question["instructions"], list(question["criteria"]))
        best = max(chances, key=chances.get)
        return {"type": "choice", "choice": best, "confidence": chances[best], "probabilities": chances}


class DeciderServer(Provider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.judge, self.errors = DeciderHandler, by_keyword, []
        self.awake = threading.Event()
        """Clear it to make the server hang."""
        self.awake.set()

    def settings(self, kind="jev", deadline_ms=20_000, **points):
        """A configuration in which these points, each a mode or a mapping, ask this server."""
        backend = {"type": kind, "base_url": self.url if kind == "logprobs" else self.origin, "model": "m"}
        given = {name: {"mode": each} if isinstance(each, str) else each for name, each in points.items()}
        return {
            "deciders": {"remote": backend | {"deadline_ms": deadline_ms}},
            "points": {name: {"decider": "remote", "threshold": 0.9} | each for name, each in given.items()},
            "control": 0,
        }

    def stop(self):
        self.awake.set()
        super().stop()
