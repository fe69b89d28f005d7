"""Replicas of one image that share a PostgreSQL journal, and which model they use."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jevharness import Harness
from tests.support import SYSTEM, episode, play, request, run, run_json, write_logs
from tests.support.waiting import until

EDITED = SYSTEM + " Be brief."
FUNCTION = f"""
import os, signal, sys
from jevharness import Harness
from tests.support import episode, play
harness = Harness(sys.argv[1])
for number in range(100, 125):
    play(harness, episode(number, {EDITED!r}))
    harness.flush()
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture(autouse=True)
def journal(isolated, postgres, monkeypatch):
    monkeypatch.setenv("JEVHARNESS_JOURNAL", postgres.new_database())


@pytest.fixture
def replica(home, tmp_path):
    return shutil.copytree(home, tmp_path / "replica")


def edit_the_prompt(home):
    harness = Harness(home)
    for number in range(100, 125):
        play(harness, episode(number, EDITED))
        harness.flush()


def serves_the_edit(harness):
    return harness.before_llm(request(system=EDITED)).local


def test_a_promotion_reaches_running_and_new_replicas_and_so_does_a_rollback(home, replica):
    running = Harness(replica)
    assert not serves_the_edit(running)
    edit_the_prompt(home)
    assert serves_the_edit(Harness(replica))
    until(lambda: serves_the_edit(running))
    assert sorted(path.name for path in (home / "models").iterdir()) == ["0001.json.gz", "current"]
    assert run_json("status", "--home", replica)["model"] == 2
    assert "Model 1 is now in use" in run("rollback", "--home", home).stdout
    until(lambda: not serves_the_edit(running))
    assert running.before_llm(request()).local
    assert run("rollback", 2, "--home", replica).exit_code == 0
    assert serves_the_edit(Harness(home))


def test_an_image_with_a_new_model_takes_over_and_the_old_image_keeps_its_own(home, replica, tmp_path):
    edit_the_prompt(home)
    run_json("learn", write_logs(tmp_path / "new.jsonl", map(episode, range(200, 260))), "--home", replica, "--force")
    assert (replica / "models" / "current").read_text() == "3\n"
    assert not serves_the_edit(Harness(replica))
    assert serves_the_edit(Harness(home))
    assert "Model 1 is now in use" in run("rollback", "--home", replica).stdout
    assert (replica / "models" / "current").read_text() == "1\n"
    assert not serves_the_edit(Harness(replica))


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_function_that_is_frozen_after_each_episode_recovers(home, replica):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", FUNCTION, home], env=environment) as function:
        for number in range(25):
            if number:
                function.send_signal(signal.SIGCONT)
            os.waitpid(function.pid, os.WUNTRACED)
        function.kill()
    assert run_json("status", "--home", replica)["journal"]["steps"] == 125
    assert serves_the_edit(Harness(replica))
