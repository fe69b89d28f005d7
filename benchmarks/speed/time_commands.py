"""Each command in a new process, on 300 recorded episodes and on ten times as many."""

import json
import os
import subprocess
import sys
import tempfile
import time

from agents import ABSENT, Retail, library_home
from clock import alone, median, peak_mb
from time_retrieval import SIZES as CATALOGUES
from time_retrieval import catalogue

from tests.support import completion

EPISODES = (300, 3000)


def run(name, size, *arguments, rounds=1):
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
            process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=scratch, **streams)
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter() - start)
            process.returncode = status
            errors.seek(0)
            assert status == 0, errors.read().decode()
    figures = {
        "seconds": median(times),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 2),
        "process_mb": peak_mb(usage),
    }
    return {"command": name, "size": size} | figures


def command(size, *arguments, words=1, rounds=1):
    return run(" ".join(arguments[:words]), size, "-m", "jevharness", *arguments, rounds=rounds)


def record(logs, home):
    """Fills the journal with the logs' episodes."""
    from jevharness import Harness

    harness = Harness(home)
    for line in logs.open():
        each = json.loads(line)
        for index, message in enumerate(each["messages"]):
            if message["role"] == "assistant" and index > 2:
                asked = {"model": each["model"], "tools": each["tools"], "messages": each["messages"][:index]}
                harness.after_llm(harness.before_llm(asked), completion(message))
    harness.flush()
    assert not harness.failures, harness.failures


def write_catalogue(path, sets, size):
    path.write_text(json.dumps(catalogue(sets, size)))


def serve(home):
    from tests.support.interfaces import serving

    start = time.perf_counter()
    with serving("http://127.0.0.1:9", home):
        return {"command": "serve, until it listens", "size": "", "seconds": round(time.perf_counter() - start, 2)}


def measure(folder, shared):
    yield run("python alone", "", "-c", "pass", rounds=7)
    yield run("import jevharness", "", "-c", "import jevharness", rounds=7)
    yield command("", "--help", rounds=7)
    home = library_home(folder)
    yield run("import, and Harness()", "", "-c", f"import jevharness; jevharness.Harness({str(home)!r})", rounds=3)
    yield alone(serve, home) | {"cpu_s": "", "process_mb": ""}
    yield command("", "demo")
    for tasks in (20, 200):
        yield command(f"{tasks} tasks", "bench", "gym", "--tasks", tasks, "--train", 100, words=2)
    if not (retail := Retail(shared)).traces.exists():
        yield {"command": "the rest", "not run": ABSENT}
        return
    for size in CATALOGUES:
        alone(write_catalogue, path := folder / "tools.json", shared / "retrieval", size)
        yield command(f"{size:,} tools", "tools", "search", path, "the weather in Oslo", "--keywords", words=2)
    # Both cross-validate a model for every point, so they get small inputs.
    yield command("100 questions a point", "bench", "l1", shared / "decisions/when2call", "--limit", 100, words=2)
    alone(retail.write, folder / "few.jsonl", 30)
    yield command("30 episodes", "bench", "l2", folder / "few.jsonl", words=2)
    for count in EPISODES:
        size, logs, home = f"{count:,} episodes", folder / "logs.jsonl", ("--home", folder / f"commands-{count}")
        alone(retail.write, logs, count)
        alone(record, logs, home[1])
        if count == EPISODES[0]:
            yield command(size, "audit", logs, *home)
        yield command(size, "learn", logs, *home, "--read-only", retail.read_only())
        yield command(size, "status", *home)
        yield command(size, "report", *home, "-o", folder / f"report-{count}.html")
        yield command(size, "explain", *home)
        yield command(size, "export", *home)
        yield command(size, "rollback", 1, *home)
        yield command(size, "prune", *home, "--days", 0)
