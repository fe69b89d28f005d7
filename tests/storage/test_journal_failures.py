"""A journal that cannot be written, and requests past the limits."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from jevharness import Harness
from tests.support import episode, play, request, rows, run, run_json, says, user

LOCAL = [True, True, True, False, False]


def local(harness, n):
    return [verdict.local for verdict in play(harness, episode(n))]


def test_steps_wait_for_a_locked_database_and_the_agent_does_not(home):
    harness = Harness(home)
    local(harness, 1)
    harness.flush()
    with closing(sqlite3.connect(home / "journal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert local(harness, 2) == LOCAL
    harness.flush()
    assert len(rows(home, "SELECT * FROM steps")) == 10


def test_a_lost_server_drops_and_counts_steps_then_recording_resumes(home, postgres, monkeypatch):
    monkeypatch.setenv("JEVHARNESS_JOURNAL", postgres.new_database())
    harness = Harness(home)
    postgres.stop()
    try:
        assert local(harness, 1) == local(Harness(home), 1) == LOCAL
        harness.flush()
        down = run("status", "--home", home)
        assert (down.exit_code, down.stderr.count("\n"), "secret" in down.output) == (1, 1, False)
    finally:
        postgres.start()
    local(harness, 2)
    harness.flush()
    assert "5 entries could not be written" in run("status", "--home", home).stdout


def test_a_server_that_never_answers_leaves_the_agent_working(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("JEVHARNESS_JOURNAL", f"postgresql://u@127.0.0.1:{silent.getsockname()[1]}/d")
        harness = Harness(home)
        assert local(harness, 1) == LOCAL
    harness.flush()
    assert harness.failures["journal"] >= 5


@pytest.mark.skipif(os.name == "nt", reason="needs resource limits")
def test_a_full_disk_drops_and_counts_steps(home):
    script = """
import resource, signal, sys
from tests.support import *
from jevharness import Harness
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
harness = Harness(sys.argv[1])
print(sum(verdict.local for n in range(4) for verdict in play(harness, episode(n))))"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script, home], env=environment).strip() == b"12"
    assert run_json("status", "--home", home)["dropped"] == 20


def test_a_journal_from_a_newer_release_is_left_alone(home):
    with closing(sqlite3.connect(home / "journal.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "newer jevharness" in run("status", "--home", home).stderr


def test_a_migration_keeps_what_was_stored(home, either_journal, monkeypatch):
    from jevharness.storage import database

    harness = Harness(home)
    local(harness, 1)
    harness.flush()
    monkeypatch.setattr(database, "MIGRATIONS", (*database.MIGRATIONS, ("ALTER TABLE steps ADD COLUMN later TEXT",)))
    for _ in range(2):
        assert run_json("status", "--home", home)["journal"]["steps"] == 5
    assert rows(home, "SELECT DISTINCT later FROM steps") == [{"later": None}]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (lambda: [user("x" * 21_000_000)], "too_large"),
        (lambda: [user("x"), says("y")] * 5001, "too_large"),
        (lambda: [user({"deep": nested(100_000)})], "failure"),
    ],
)
def test_an_oversize_or_deeply_nested_request_passes_through_unrecorded(home, messages, reason):
    harness, asked = Harness(home), request(messages=messages())
    verdict = harness.before_llm(asked)
    harness.after_llm(verdict, OSError())
    harness.flush()
    assert verdict.reason == reason and verdict.request is asked
    assert json.dumps(rows(home, "SELECT * FROM texts")) == "[]"
