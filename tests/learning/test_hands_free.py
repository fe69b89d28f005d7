"""`learn=True` and `learn --watch`, with real worker processes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import jevharness
from jevharness import Harness
from tests.monitoring.test_drift import serve, settle, without_opening_the_loan
from tests.support import episode, librarian, play, request, rows, run, run_json
from tests.support.postgres import find_pgbouncer, pooled
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs signals")

READS = ["get_*", "find_*"]
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2])}
AGENT = """
import os, sys
from jevharness import Harness
from tests.support import episode, play
with open("started", "a") as marks:
    marks.write("x")
harness = Harness("home", read_only=["get_*", "find_*"], learn=True)
for number in range(30):
    play(harness, episode(number))
if sys.stdin.readline() == "fork\\n":
    if os.fork():
        print("forked", flush=True)
    sys.stdin.readline()
"""


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if "jevharness.learning.worker" in child.cmdline():
                found.append(child)
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def status(home):
    return json.loads(run("status", "--home", home, "--json").stdout)


def record(harness, numbers):
    for number in numbers:
        play(harness, episode(number))


@contextmanager
def agent():
    Path("agent.py").write_text(AGENT)
    command = [sys.executable, "agent.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_two_lines_take_an_agent_from_an_empty_folder_to_fewer_llm_calls(provider, plain):
    provider.answer = librarian.llm
    client = jevharness.wrap(plain, config={"control": 0}, read_only=READS, learn=True)

    def llm_calls(who):
        before = len(provider.received)
        librarian.run_loop(lambda asked: client.chat.completions.create(**asked).choices[0].message.to_dict(), who)
        return len(provider.received) - before

    assert {llm_calls(who) for who in range(25)} == {5}
    until(lambda: status(".jevharness")["learning"])
    assert llm_calls(900) == 2
    assert status(".jevharness")["mode"] == "live"
    assert not Path(".jevharness/jevharness.yaml").exists()


def test_read_only_alone_learns_nothing_but_tells_learn_what_to_learn(tmp_path):
    harness = Harness(tmp_path, {"control": 0}, read_only=["get_*"])
    record(harness, range(30))
    harness.flush()
    assert rows(tmp_path, "SELECT * FROM leases") == [] and status(tmp_path)["model"] is None
    assert run_json("learn", "--home", tmp_path)["read_only"] == ["get_loan", "get_member"]
    assert harness.before_llm(request()).local
    assert Harness(tmp_path).before_llm(request()).reason == "not_read_only"


def test_the_worker_has_the_lowest_priority_and_ends_with_an_agent_that_forked_and_was_killed():
    with agent() as process:
        (worker,) = until(lambda: workers(process.pid))
        until(lambda: worker.nice() == 19)
        worker.suspend()
        process.stdin.write("fork\n")
        process.stdin.flush()
        process.stdout.readline()
        process.kill()
        process.wait()
        worker.resume()
        until(lambda: has_ended(worker))
    assert status("home")["model"] is None
    assert Path("started").read_text() == "x"


def test_an_agent_that_exits_takes_its_worker_with_it():
    with agent() as process:
        (worker,) = until(lambda: workers(process.pid))
        worker.suspend()
        process.stdin.close()
        assert process.wait() == 0
        until(lambda: has_ended(worker))


@pytest.mark.slow
def test_learning_that_yields_nothing_waits_for_twice_the_episodes(tmp_path):
    (tmp_path / "jevharness.yaml").write_text("points: {tool: {threshold: auto}}")
    harness = Harness(tmp_path, read_only=["no_such_tool"], learn=True)
    record(harness, range(25))
    assert "None of their tools is declared" in until(lambda: status(tmp_path)["learning"])["result"]
    record(harness, range(25, 50))
    until(lambda: status(tmp_path)["learning"]["episodes"] == 50)
    record(harness, range(50, 100))
    assert until(lambda: (found := status(tmp_path)["learning"])["episodes"] > 50 and found)["episodes"] == 100


@pytest.mark.slow
def test_it_learns_again_after_drift(home):
    harness = Harness(home, {"control": 0.5}, learn=True)
    numbers = iter(range(100, 10_000))
    until(lambda: serve(harness, without_opening_the_loan, [next(numbers)]) or status(home)["model"] > 1)
    settle(home)
    found = status(home)
    assert found["alarms"] == [] and "get_loan" not in found["profiles"][0]["tools"]


@pytest.mark.slow
@pytest.mark.skipif(not find_pgbouncer(), reason="needs PgBouncer")
def test_one_replica_learns_for_all_and_a_killed_worker_is_replaced(tmp_path, postgres):
    with pooled(postgres, postgres.new_database()) as url:
        config = {"journal": {"url": url}, "control": 0}
        replicas = [Harness(tmp_path / name, config, read_only=READS, learn=True) for name in "abc"]
        for number in range(30):
            play(replicas[number % 3], episode(number))
        until(workers)[0].kill()
        at_once = set()

        def are_live():
            at_once.add(len(workers()))
            verdicts = [replica.before_llm(request()) for replica in replicas]
            return all(verdict.local for verdict in verdicts)

        until(are_live)
        assert max(at_once) == 1
        assert not list(tmp_path.glob("*/models"))
        until(lambda: not workers())
        for replica in replicas:
            replica.flush()


@pytest.mark.slow
def test_the_lease_of_a_host_that_died_lapses(tmp_path):
    with agent() as process:
        (worker,) = until(lambda: workers(process.pid))
        worker.suspend()
        process.kill()
        worker.kill()
    assert rows(Path("home"), "SELECT * FROM leases")
    record(Harness("home", read_only=READS, learn=True), [30])
    until(lambda: status("home")["model"])


@pytest.mark.slow
def test_watch_learns_beside_a_process_that_only_records(tmp_path):
    harness = Harness(tmp_path, {"control": 0})
    command = [
        sys.executable,
        "-m",
        "jevharness",
        "learn",
        "--watch",
        "--read-only",
        "get_*,find_*",
        "--home",
        tmp_path,
    ]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT) as watcher:
        try:
            record(harness, range(25))
            until(lambda: harness.before_llm(request()).local)
        finally:
            watcher.kill()
