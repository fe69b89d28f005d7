"""Exit statuses for pipelines and monitors: `--min-saved`, and `status` when savings stop."""

import json

import pytest

from jevharness import Harness
from tests.monitoring.test_recovery import serve
from tests.support import SYSTEM, TOOLS, episode, learn, run, run_json, user, write_logs

READS = ("--read-only", "get_*,find_*")
RENAMED = json.loads(json.dumps(TOOLS).replace('"name": "', '"name": "new_'))


@pytest.fixture
def logs(tmp_path):
    return write_logs(tmp_path / "logs.jsonl", map(episode, range(30)))


@pytest.mark.parametrize(("minimum", "code"), [("60", 0), ("61%", 3), ("0.7", 3), ("lots", 2)])
def test_audit_fails_under_the_minimum(logs, minimum, code):
    assert run("audit", logs, *READS, "--min-saved", minimum).exit_code == code


def test_learn_changes_nothing_under_the_minimum(logs, tmp_path):
    home = tmp_path / "new"
    result = run("learn", logs, *READS, "--home", home, "--min-saved", 70, "--json")
    assert (result.exit_code, json.loads(result.stdout)["model"]) == (3, None)
    assert "60.0% of LLM calls saved is under --min-saved 70%" in result.stderr
    assert not (home / "models").exists() and not (home / "jevharness.yaml").exists()
    assert run_json("learn", logs, *READS, "--home", home, "--min-saved", 50)["model"] == 1


def in_other_words(number):
    messages = episode(number)
    messages[1] = user(f"Guten Tag, bitte verlängern Sie meine Ausleihe, danke: reader{number}@example.org")
    return [*messages[:4], messages[-1]]


def reminded(number):
    messages = episode(number)
    messages.insert(2, {"role": "system", "content": "Be careful with find_member, get_member and get_loan."})
    return messages


@pytest.mark.parametrize(
    ("make", "changes", "cause", "cure"),
    [
        (lambda n: episode(n, SYSTEM + " Be brief."), {}, "the system prompt changed", "goes live by itself if"),
        (episode, {"model": "gpt-5"}, "the LLM changed", "goes live by itself if"),
        (episode, {"tools": RENAMED}, "does not know these tools", "so run `jevharness learn`"),
        (episode, {"novelty": 1}, "novelty is in the way", "providers.harmless"),
        (episode, {"n": 2}, "n is in the way", "Leave it out"),
        (reminded, {}, "suspended find_member", "goes live by itself if"),
        (in_other_words, {}, "", "jevharness learn"),
    ],
)
def test_status_fails_with_cause_and_cure_until_the_agent_saves_again(home, make, changes, cause, cure):
    harness = Harness(home)
    assert serve(harness, episode(99))
    for number in range(100, 108):
        assert not serve(harness, make(number), **changes)
    shown = run("status", "--home", home)
    assert shown.exit_code == 3
    assert "No local step in the last 8 episodes" in shown.stdout and cause in shown.stdout and cure in shown.stdout
    assert "answered locally." not in shown.stdout
    assert serve(harness, episode(108))
    assert run_json("status", "--home", home)["mode"] == "live"


def test_another_agent_beside_one_that_saves_is_no_failure(home):
    harness = Harness(home)
    serve(harness, episode(98), tools=RENAMED)
    serve(harness, episode(99))
    for number in range(100, 108):
        serve(harness, episode(number), tools=RENAMED)
    assert run_json("status", "--home", home)["mode"] == "live"


def test_status_promises_no_recovery_when_a_model_cannot_be_installed(home):
    (home / "models" / ("9" * 247 + ".json.gz")).touch()
    harness = Harness(home)
    for number in range(100, 122):
        serve(harness, episode(number, SYSTEM + " Be brief."))
    shown = run("status", "--home", home)
    assert shown.exit_code == 3
    assert "could not be installed" in shown.stdout and "by itself" not in shown.stdout


def test_status_names_the_field_that_blocks_every_profile(tmp_path):
    home = learn(tmp_path, map(episode, range(30)), logprobs=True)
    found = run_json("status", "--home", home)
    assert found["mode"] == "blocked" and found["why"].startswith("logprobs")
