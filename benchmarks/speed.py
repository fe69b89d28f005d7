"""The time that each interface adds to a request, beside the unwrapped call in the same run.

    python benchmarks/speed.py

The LLM is a loopback server in another process that answers at once. Each timed request ends with a result that the
harness has not seen, after a history that it has, as in a real loop. Times include the journal's background writes.
"""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from interfaces import Interface, serving
from provider import Provider
from support import STRING, SYSTEM, TOOLS, episode, learn, says, step, tool, user

from jevharness import Harness, wrap

PROMPT = SYSTEM + " Be polite, and keep to the library's rules on fines and reservations." * 80
CATALOGUE = [*TOOLS, *(tool(f"update_thing_{i}", "Changes a thing. " * 12, a=STRING, b=STRING) for i in range(11))]
ROUNDS = 120


def request(size, n, local):
    """`size` messages, of which the last is new."""
    whole = episode(n, PROMPT)
    ending = whole[1:4] if local else whole[1:10]
    record = {"title": "A long title", "copies": [{"copy": f"C{k}", "state": "on the shelf"} for k in range(12)]}
    filler = []
    while len(filler) + len(ending) + 1 < size:
        k = len(filler)
        filler += [
            user(f"What about book {k}?"),
            *step("update_thing_0", record, a=f"{k}", b="x"),
            says("It is in. " * 20),
        ]
    return {"model": "gpt-4o", "tools": CATALOGUE, "messages": [whole[0], *filler, *ending]}


def timed(function, argument):
    start = time.perf_counter()
    function(argument)
    return 1000 * (time.perf_counter() - start)


def run_provider(origins):
    provider = Provider()
    provider.received, provider.raw, provider.seen = (deque(maxlen=1) for _ in range(3))
    origins.put(provider.origin)
    time.sleep(3600)


def compare(label, plain, wrapped):
    cells = []
    for size in (10, 400):
        times = [[], [], []]
        for n in range(1000, 1000 + (ROUNDS if size < 100 else ROUNDS // 4)):
            passed, local = (plain.translate(request(size, n, local)) for local in (False, True))
            for each, send, body in zip(
                times, (plain.send, wrapped.send, wrapped.send), (passed, passed, local), strict=True
            ):
                each.append(timed(send, body))
        cells += [f"{statistics.median(each):.1f}" for each in times]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main(folder):
    home = learn(folder, (episode(n, PROMPT) for n in range(60)), tools=CATALOGUE)
    harness = Harness(home)
    for size in (40, 400):
        asked = [request(size, n, True) for n in range(2000, 3000)]
        assert harness.before_llm(asked.pop()).local
        times = sorted(timed(harness.before_llm, each) for each in asked)
        print(f"before_llm, {size} messages: median {times[500]:.2f} ms, p99 {times[989]:.2f} ms")
    for command in (["-c", "pass"], ["-c", "import jevharness"], ["-m", "jevharness", "--help"]):
        times = [timed(subprocess.check_output, [sys.executable, *command]) for _ in range(9)]
        print(f"python {' '.join(command)}: {statistics.median(times):.0f} ms")

    context = multiprocessing.get_context("spawn")
    origins = context.Queue()
    context.Process(target=run_provider, args=(origins,), daemon=True).start()
    origin = origins.get()
    print("| ms | 10: unwrapped | passed on | local | 400: unwrapped | passed on | local |")
    for way in ("chat", "chat streamed", "chat async", "responses", "anthropic", "litellm", "router"):
        compare(way, Interface(way, origin), Interface(way, origin, lambda client: wrap(client, harness=harness)))
    with serving(origin, home) as proxy:
        for way in ("chat", "chat streamed", "responses", "anthropic"):
            compare(f"proxy, {way}", Interface(way, origin), Interface(way, proxy))
    harness.flush()
    assert not harness.failures, harness.failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
