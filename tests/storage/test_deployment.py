"""A home that one user learned, deployed for another."""

import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from jevharness import Harness
from tests.support import SYSTEM, episode, play, run_json, write_logs

NOBODY = 65534
pytestmark = [
    pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can become another user"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    logs = write_logs(folder / "logs.jsonl", map(episode, range(60)))
    run_json("learn", logs, "--home", folder / "home", "--read-only", "get_*,find_*")
    return folder / "home"


@pytest.fixture
def image(original):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copy2(original / "jevharness.yaml", folder)
        shutil.copytree(original / "models", Path(folder, "models"))
        yield Path(folder)


def serve(home):
    harness = Harness(home, {"control": 0})
    local = sum(verdict.local for verdict in play(harness, episode(900)))
    harness.flush()
    return local, harness.failures


def serve_as_nobody(home, original):
    # Everything is imported first, since the interpreter may be in a folder of root's.
    serve(original)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os.setuid, (NOBODY,)) as pool:
        return pool.submit(serve, home).result()


def test_the_copy_serves_and_records_while_the_original_stays_private(image, original):
    os.chown(image, NOBODY, NOBODY)
    assert serve_as_nobody(image, original) == (3, {})
    assert run_json("status", "--home", image)["journal"]["steps"] == 5
    assert original.stat().st_mode & 0o777 == image.stat().st_mode & 0o777 == 0o700


def test_a_read_only_copy_serves_and_counts_what_it_cannot_record(image, original):
    local, failures = serve_as_nobody(image, original)
    assert local == 3 and failures["journal"] >= 5


def test_a_read_only_copy_records_to_a_server(image, original, postgres, monkeypatch):
    monkeypatch.setenv("JEVHARNESS_JOURNAL", postgres.new_database())
    assert serve_as_nobody(image, original) == (3, {})
    assert run_json("status", "--home", image)["journal"]["steps"] == 10


def test_a_home_that_is_private_to_another_user_breaks_no_agent(image, original):
    image.chmod(0o700)
    local, failures = serve_as_nobody(image, original)
    assert local == 0 and failures["home"] == 1


def serve_an_edited_prompt(home):
    harness = Harness(home, {"control": 0})
    for number in range(100, 125):
        local = sum(verdict.local for verdict in play(harness, episode(number, SYSTEM + " Be brief.")))
        harness.flush()
    return local, harness.failures


@pytest.mark.parametrize("journal", ["postgres", "sqlite"])
def test_read_only_models_recover_from_a_prompt_edit(image, original, journal, request, monkeypatch, tmp_path):
    serve_an_edited_prompt(shutil.copytree(image, tmp_path / "imports"))
    if journal == "postgres":
        monkeypatch.setenv("JEVHARNESS_JOURNAL", request.getfixturevalue("postgres").new_database())
        run_json("status", "--home", image)
    else:
        os.chown(image, NOBODY, NOBODY)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os.setuid, (NOBODY,)) as pool:
        assert pool.submit(serve_an_edited_prompt, image).result() == (3, {})
    status = run_json("status", "--home", image)
    assert (status["mode"], status["model"]) == ("live", 2)
    assert (image / "models" / "current").read_text() == "1\n"
