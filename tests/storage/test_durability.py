"""Steps are written, or counted and shown, however the process or its files come to an end."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from jevharness import Harness
from tests.support import completion, episode, play, request, rows, run_json, says, user
from tests.support.postgres import find_pgbouncer, pooled

pytestmark = [pytest.mark.skipif(os.name == "nt", reason="needs signals"), pytest.mark.filterwarnings("ignore:.*fork")]

AGENT = """
import os, signal, sys
from tests.support import episode, play
from jevharness import Harness
play(Harness(sys.argv[1]), episode(1))
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""


def start_agent(home, ending):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.Popen([sys.executable, "-c", AGENT + ending, home], env=environment)


def steps_and_dropped(home):
    status = run_json("status", "--home", home)
    return status["journal"]["steps"], status["dropped"]


@contextmanager
def locked(home):
    with closing(sqlite3.connect(home / "journal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_terminated_process_loses_no_step(home, either_journal):
    assert start_agent(home, "os.kill(os.getpid(), signal.SIGTERM)").wait() == -signal.SIGTERM
    assert steps_and_dropped(home) == (5, 0)


def test_the_steps_of_a_process_that_is_frozen_after_its_reply_are_in_the_journal(home, either_journal):
    with start_agent(home, "os.kill(os.getpid(), signal.SIGSTOP)") as agent:
        os.waitpid(agent.pid, os.WUNTRACED)
        written = rows(home, "SELECT id FROM steps")
        agent.kill()
    assert len(written) == 5


def converse(home, number):
    play(Harness(home), episode(number))


def test_the_workers_of_a_pool_lose_no_step(home, either_journal):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(converse, [(home, number) for number in range(12)])
    assert steps_and_dropped(home) == (60, 0)


def test_steps_that_were_waiting_when_the_process_died_are_counted(home):
    harness = Harness(home)
    play(harness, episode(2))
    harness.flush()
    with locked(home):
        assert start_agent(home, "os._exit(7)").wait() == 7
    assert steps_and_dropped(home) == (5, 5)


def test_after_the_home_is_deleted_a_private_one_is_started(home):
    harness = Harness(home)
    play(harness, episode(1))
    harness.flush()
    shutil.rmtree(home)
    play(harness, episode(2))
    harness.flush()
    assert steps_and_dropped(home) == (5, 0)
    assert home.stat().st_mode & 0o777 == 0o700


def test_a_journal_that_is_moved_keeps_its_steps_and_a_new_one_gets_the_rest(home, tmp_path):
    harness = Harness(home)
    play(harness, episode(1))
    harness.flush()
    (home / "journal.db").rename(tmp_path / "journal.db")
    play(harness, episode(2))
    play(harness, episode(3))
    harness.flush()
    assert steps_and_dropped(home) == (10, 0)
    assert len(rows(tmp_path, "SELECT id FROM steps")) == 5


def test_a_connection_that_the_server_has_closed_costs_no_step(home, postgres, monkeypatch):
    monkeypatch.setenv("JEVHARNESS_JOURNAL", postgres.new_database())
    harness = Harness(home)
    play(harness, episode(1))
    harness.flush()
    others = "datname = current_database() AND pid != pg_backend_pid()"
    assert rows(home, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    play(harness, episode(2))
    assert len(rows(home, "SELECT id FROM steps")) == 10


def test_what_waits_for_a_locked_journal_is_bounded_in_bytes(tmp_path):
    harness = Harness(tmp_path)
    play(harness, episode(1))
    harness.flush()
    with locked(tmp_path):
        tracemalloc.start()
        for number in range(60):
            verdict = harness.before_llm(request(messages=[user(f"{number:04}" * 500_000)]))
            harness.after_llm(verdict, completion(says("Long.")))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    harness.flush()
    steps, dropped = steps_and_dropped(tmp_path)
    assert held < 50_000_000
    assert steps > 5 and dropped > 0 and steps + dropped == 65


@pytest.mark.skipif(not find_pgbouncer(), reason="needs PgBouncer")
def test_other_clients_of_a_pooler_find_their_connection_as_they_left_it(home, postgres, monkeypatch):
    state = """SELECT array_agg(name || setting ORDER BY name), (SELECT count(*) FROM pg_prepared_statements),
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') FROM pg_settings"""
    with pooled(postgres, postgres.new_database()) as url, psycopg.connect(url, autocommit=True) as other:
        monkeypatch.setenv("JEVHARNESS_JOURNAL", url)
        other.execute("SET search_path = public")
        before = other.execute(state).fetchone()
        for harness in (Harness(home), Harness(home)):
            for number in range(4):
                play(harness, episode(number))
            harness.flush()
            assert not harness.failures
        assert steps_and_dropped(home) == (40, 0)
        assert run_json("prune", "--days", 0, "--home", home)["deleted"] > 0
        assert other.execute(state).fetchone() == before
