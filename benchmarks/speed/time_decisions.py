"""`Harness` by itself, with each feature."""

import subprocess
import sys
import threading
from collections import deque
from functools import partial

from agents import ABSENT, CATALOGUE, SIZES, Retail, catalogue, library_home, request
from clock import allocated_kb, alone, median, ms, p99, peak_mb

from jevharness import Harness
from tests.support import completion, episode, says
from tests.support.deciders import DeciderServer
from tests.support.dialects import to_items, to_responses
from tests.support.replies import responses_reply

ROUNDS = 300
REPLY = completion(says("From the LLM."))
LIVE = {"tools": {"read_only": ["find_*", "get_*"]}, "control": 0}
STEERING = {
    "forced tool": {"tool": {"force": True}},
    "assist": {"tool": "assist"},
    "guard": {"tool": "guard"},
    "route": {"route": {"mode": "cascade", "cheap_model": "gpt-4o-mini"}},
}


def row(name, size, function, inputs, harness):
    """`inputs` are made one at a time, so that they do not count as our memory."""
    first = ms(function, next(inputs))
    while building := [thread for thread in threading.enumerate() if thread.name == "jevharness-index"]:
        building[0].join()
    allocated = allocated_kb(function, next(inputs))
    times = [ms(function, each) for each in inputs]
    harness.flush()
    assert not harness.failures, harness.failures
    figures = {"median_ms": median(times), "p99_ms": p99(times), "first_ms": round(first, 1)}
    return {"call": name, "size": size} | figures | {"call_kb": allocated, "process_mb": peak_mb()}


def steps(name, home, config, size, local, fresh=False, tools=15):
    harness, listed = Harness(home, config), catalogue(tools)

    def step(asked):
        verdict = harness.before_llm(asked)
        assert verdict.local == local and bool(verdict.exchange and verdict.exchange.hidden_turns) == (tools > 15), (
            verdict.reason
        )
        harness.after_llm(verdict, REPLY)

    rounds = ROUNDS // 5 if fresh or tools > 1000 else ROUNDS
    asked = (request(size, n, local or "shadow" in name, fresh, listed) for n in range(1000, 1000 + rounds))
    return row(name, f"{size} messages, {tools:,} tools", step, asked, harness)


def running(name, home, size, window=None):
    """Each request goes on from the one before, as in a real loop. The others' histories are new to the journal."""
    harness = Harness(home, LIVE)
    system, *history = request(size + 2 * ROUNDS, 1000, False)["messages"]
    replies = [index for index, message in enumerate(history) if message["role"] == "assistant"]

    def step(index):
        sent = history[max(0, (index - window) // 4 * 4) if window else 0 : index]
        verdict = harness.before_llm({"model": "gpt-4o", "tools": CATALOGUE, "messages": [system, *sent]})
        harness.after_llm(verdict, completion(history[index]))

    last = size + ROUNDS if window else size + 40
    return row(name, f"{size} messages, 15 tools", step, (index for index in replies if size <= index < last), harness)


def chained(home, size):
    """A local step that names the one before by `previous_response_id`."""
    harness = Harness(home, LIVE)

    def continued(n):
        *history, last_word, question, _, result = (asked := request(size, n, True))["messages"]
        # The provider holds the history, since a local response's id cannot carry that much.
        first = to_responses(asked | {"messages": history})
        held = responses_reply(last_word)
        harness.after_llm(harness.before_llm(first | {"tool_choice": "none"}), held)
        reply = harness.before_llm(first | {"input": to_items([question]), "previous_response_id": held["id"]}).reply
        answer = to_items([result | {"tool_call_id": reply["output"][0]["call_id"]}])
        return first | {"input": answer, "previous_response_id": reply["id"]}

    def step(asked):
        assert harness.before_llm(asked).local

    inputs = map(continued, range(1000, 1000 + ROUNDS // 3))
    return row("local step, Responses chain", f"{size} messages, 15 tools", step, inputs, harness)


def steered(name, home, size, points):
    """The time includes the decider's, which is a script behind the Jev API in this process."""
    server = DeciderServer()
    server.received, server.raw = deque(maxlen=1), deque(maxlen=1)
    harness = Harness(home, server.settings(**points) | LIVE)
    call = completion(episode(1)[4])

    def step(asked):
        server.received.clear()
        harness.after_llm(harness.before_llm(asked), call)
        assert server.received

    inputs = (request(size, n, True) for n in range(1000, 1000 + ROUNDS // 5))
    return row(f"{name}, remote decider", f"{size} messages, 15 tools", step, inputs, harness)


def recorded(home, retail):
    harness = Harness(home)
    asked = (
        {"model": each["model"], "tools": each["tools"], "messages": each["messages"][:index]}
        for each in retail.episodes()[300:]
        for index, message in enumerate(each["messages"])
        if message["role"] == "assistant" and index > 2
    )
    return row("before_llm, recorded retail steps", "as recorded", harness.before_llm, asked, harness)


def point(home, options):
    """The learned chooser of another point than `tool`."""
    config = {"points": {"action": {"mode": "cascade"}}, "control": 0}
    harness, listed = Harness(home, config), [f"open drawer {n}" for n in range(options)]
    for n in range(200):
        harness.label(harness.decide("action", f"Task {n}: the key is in drawer {n % 10}.", listed), listed[n % 10])
    harness.flush()
    subprocess.run([sys.executable, "-m", "jevharness", "learn", "--home", home], check=True, capture_output=True)

    def decide(state):
        assert harness.decide("action", state, listed).probabilities

    states = (f"Task {n}: the key is in drawer {n % 10}." for n in range(1000, 1000 + ROUNDS))
    return row("decide", f"{options} options", decide, states, harness)


def shortlist(home, tools):
    harness, listed = Harness(home, {"retrieval": {"embeddings": False}}), catalogue(tools)
    queries = (f"Change thing {n}" for n in range(ROUNDS // 5))
    return row("shortlist", f"{tools:,} tools", partial(harness.shortlist, listed, k=20), queries, harness)


def measure(folder, shared):
    for size in SIZES:
        yield alone(steps, "local step", library_home(folder), LIVE, size, True)
        yield alone(steps, "step passed on", library_home(folder), LIVE, size, False)
        yield alone(steps, "local step, history never seen", library_home(folder), LIVE, size, True, True)
        yield alone(
            steps, "step in shadow", library_home(folder), LIVE | {"points": {"tool": {"mode": "shadow"}}}, size, False
        )
        yield alone(steps, "step, no model", folder / f"empty-{size}", {}, size, False)
        yield alone(running, "step of a running conversation", library_home(folder), size)
        yield alone(running, "the same, in a sliding window", library_home(folder), size, size)
        yield alone(chained, library_home(folder), size)
        for name, points in STEERING.items():
            yield alone(steered, name, folder / f"{name}-{size}", size, points)
    narrowing = {"retrieval": {"max_tools": 20, "embeddings": False}}
    for tools in (1000, 10_000):
        yield alone(steps, "narrowed step", folder / f"narrowed-{tools}", narrowing, SIZES[0], False, False, tools)
        yield alone(shortlist, folder / f"shortlist-{tools}", tools)
    for options in (10, 100):
        yield alone(point, folder / f"point-{options}", options)
    if not (retail := Retail(shared)).traces.exists():
        yield {"call": "recorded retail steps", "not run": ABSENT}
        return
    alone(retail.write, logs := folder / "retail.jsonl", 300)
    learn = ["learn", logs, "--home", folder / "retail", "--read-only", retail.read_only()]
    subprocess.run([sys.executable, "-m", "jevharness", *learn], check=True, capture_output=True)
    yield alone(recorded, folder / "retail", retail)
