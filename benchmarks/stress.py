"""The journal under stress. The LLM is a recording. Set JEVHARNESS_JOURNAL to an empty PostgreSQL database to use that.

    python benchmarks/stress.py

Each check prints its figures, and fails if a step is lost or mixed, or a home does not open.
"""

import json
import multiprocessing
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from jevharness import Harness
from tests.support import episode, learn, play, request, rows, run, run_json, says, user
from tests.support.librarian import gist

SPAWN = multiprocessing.get_context("spawn")


def converse(home, numbers):
    harness = Harness(home)
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda n: play(harness, episode(n)), numbers))


def many_processes(home):
    workers = [SPAWN.Process(target=converse, args=(home, range(1000 + 25 * k, 1025 + 25 * k))) for k in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    stored = [gist(json.loads(line)["messages"]) for line in run("export", "--home", home).stdout.splitlines()]
    assert sorted(map(str, stored)) == sorted(str(gist(episode(n))) for n in range(1000, 1200))
    assert rows(home, "SELECT count(*) AS n FROM steps GROUP BY episode") == [{"n": 5}] * 200
    print("8 processes of 25 conversations: 1,000 steps in 200 whole episodes")


def write_for_ever(home):
    harness = Harness(home)
    for n in range(10_000, 90_000):
        play(harness, episode(n))


def kills(home):
    rng, logs = random.Random(0), home.parent / "logs.jsonl"
    for _ in range(8):
        writer = SPAWN.Process(target=write_for_ever, args=(home,))
        writer.start()
        learning = subprocess.Popen(
            [sys.executable, "-m", "jevharness", "learn", logs, "--home", home], stdout=subprocess.DEVNULL
        )
        time.sleep(rng.uniform(1.5, 5))
        writer.kill(), learning.kill()
        writer.join(), learning.wait()
        assert run_json("status", "--home", home)["model"] and Harness(home).before_llm(request()).local
        assert run("export", "--home", home).exit_code == 0
    steps = run_json("status", "--home", home)["journal"]["steps"]
    print(f"8 kills during writes and learn: the home opens, with {steps:,} steps")


def growth(home):
    sizes = []
    for length in (100, 1000):
        harness = Harness(folder := home.parent / f"growth{length}")
        play(harness, [each for k in range(length // 2) for each in (user(f"{k} " * 150), says(f"{k}? " * 100))])
        harness.flush()
        run("prune", "--home", folder)
        sizes.append(sum(path.stat().st_size for path in folder.glob("journal*")) // 1024)
    print(f"journal for one conversation of 100 and of 1,000 messages: {sizes[0]:,} KiB and {sizes[1]:,} KiB")


def memory(home):
    harness, peaks = Harness(home), []
    for n in range(20_000):
        play(harness, episode(100_000 + n))
        if n % 4000 == 3999:
            peaks.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 2**20)
    harness.flush()
    assert not harness.failures, harness.failures
    print(f"resident memory after each 20,000 of 100,000 steps: {peaks} MiB", flush=True)


def limits(home):
    harness, deep = Harness(home), []
    for _ in range(100_000):
        deep = [deep]
    for label, messages in (
        ("100 MB", [user("x" * 10**8)]),
        ("100,000 messages", [user("x")] * 100_000),
        ("nested", [user({"a": deep})]),
    ):
        started = time.perf_counter()
        reason = harness.before_llm(request(messages=messages)).reason
        print(f"request, {label}: passed on ({reason}) in {1000 * (time.perf_counter() - started):.0f} ms")
    for label, text in (("a line of 300 MB", '{"messages": "' + "x" * 3 * 10**8), ("nested", "[" * 10**6)):
        (logs := home.parent / "bad.jsonl").write_text(text)
        started = time.perf_counter()
        assert run("audit", logs, "--home", home).exit_code == 1
        print(f"log, {label}: refused in {1000 * (time.perf_counter() - started):.0f} ms")


def in_a_fresh_process(home):
    process = SPAWN.Process(target=memory, args=(home,))
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        learned = learn(Path(folder), map(episode, range(60)))
        checks = (
            (many_processes, kills)
            if os.environ.get("JEVHARNESS_JOURNAL")
            else (many_processes, kills, growth, in_a_fresh_process, limits)
        )
        for check in checks:
            check(shutil.copytree(learned, Path(folder) / check.__name__))
