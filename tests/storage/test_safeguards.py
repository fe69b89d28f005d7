"""What a home's YAML protects stays protected from processes with other settings."""

import shutil
import time

import pytest

from jevharness import Harness
from tests.support import episode, play, rows, run, run_json

PROTECTED = "journal: {retention_days: 0, redact: 'tests.storage.test_safeguards:hide'}\n"


def hide(text):
    return text.replace("is reader", "is someone")


def record(harness, number):
    play(harness, episode(number))
    harness.flush()


def texts(home):
    return str(rows(home, "SELECT body FROM texts"))


@pytest.fixture
def with_old_episode(tmp_path, monkeypatch):
    def make(settings):
        (home := tmp_path / "home").mkdir()
        (home / "jevharness.yaml").write_text(settings)
        long_ago = time.time() - 200 * 86_400
        with monkeypatch.context() as patched:
            patched.setattr(time, "time", lambda: long_ago)
            record(Harness(home), 1)
        return home

    return make


@pytest.mark.parametrize(
    "arguments",
    [{"config": {"control": 0.1}}, {"config": {"journal": {}}}, {"config": "other.yaml"}, {"redact": str.strip}],
)
def test_other_settings_neither_delete_nor_store_unredacted(with_old_episode, tmp_path, arguments):
    home = with_old_episode(PROTECTED)
    (tmp_path / "other.yaml").write_text("control: 0.1")
    record(Harness(home, **arguments), 2)
    assert "is someone1" in texts(home) and "is someone2" in texts(home) and "is reader" not in texts(home)


def test_a_replica_with_another_home_is_bound_too(with_old_episode, tmp_path, postgres, monkeypatch, caplog):
    monkeypatch.setenv("JEVHARNESS_JOURNAL", postgres.new_database())
    home = with_old_episode(PROTECTED)
    record(Harness(replica := tmp_path / "replica"), 2)
    assert "This journal is redacted" in caplog.text
    assert run_json("status", "--home", replica)["dropped"] == 5
    assert run_json("prune", "--home", replica) == {"deleted": 0}
    record(Harness(replica, redact=hide), 3)
    assert "is someone1" in texts(home) and "is someone3" in texts(home) and "is reader" not in texts(home)


@pytest.mark.parametrize("edit", ["", "journal: [", "control: 0.1"])
def test_a_file_that_is_emptied_or_broken_takes_no_protection_away(with_old_episode, edit):
    home = with_old_episode(PROTECTED)
    running = Harness(home)
    (home / "jevharness.yaml").write_text(edit)
    record(running, 2)
    assert "is someone1" in texts(home) and "is reader" not in texts(home)


def test_redaction_outlives_the_home(with_old_episode):
    running = Harness(home := with_old_episode(PROTECTED))
    shutil.rmtree(home)
    record(running, 2)
    assert "is someone2" in texts(home) and "is reader" not in texts(home)


def test_redaction_starts_and_ends_without_a_restart(tmp_path):
    harness = Harness(tmp_path)
    for number, settings in enumerate([PROTECTED, "journal: {redact: ''}"]):
        (tmp_path / "jevharness.yaml").write_text(settings)
        record(harness, number)
    assert "is reader0" not in texts(tmp_path) and "is someone0" in texts(tmp_path) and "is reader1" in texts(tmp_path)


def test_status_shows_what_retention_deleted(with_old_episode):
    home = with_old_episode("journal: {retention_days: 30}")
    assert "has deleted" not in run("status", "--home", home).stdout
    record(Harness(home), 2)
    assert "Retention has deleted 1 episode" in run("status", "--home", home).stdout
