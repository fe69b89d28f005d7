import json
import os
import random
import shlex
import subprocess
import sys

import pytest

from jevharness import Harness
from tests.support import STRING, TOOLS, episode, learn, request, run, run_json, says, step, tool, user, write_logs


@pytest.fixture
def logs(tmp_path):
    return write_logs(tmp_path / "my logs.jsonl", map(episode, range(30)))


def test_audit_reports_savings_installs_nothing_and_its_next_command_works(logs, tmp_path):
    found = run_json("audit", logs)
    assert (found["llm_calls"], found["calls_saved"], found["wasted"]) == (150, 60, 0)
    assert 0 < found["cost_saved_with_cache"] <= found["cost_saved"] < 60
    assert found["looks_read_only"] == ["find_member", "get_loan", "get_member"]
    assert found["profiles"][0]["tools"]["get_loan"]["llm_calls_saved"] == 30
    assert not (tmp_path / ".jevharness").exists()
    text = run("audit", logs).stdout
    assert "60.0% of 150" in text and "this audit assumed it" in text
    assert run(*shlex.split(text.rpartition("Next: jevharness")[2])).exit_code == 0
    assert Harness().before_llm(request()).local


def test_a_step_that_cannot_be_predicted_is_left_to_the_llm(tmp_path):
    rng = random.Random(0)
    episodes = [episode(n) if rng.random() < 0.35 else [*episode(n)[:2], says("No.")] for n in range(60)]
    found = run_json("learn", write_logs(tmp_path / "logs.jsonl", episodes), "--read-only", "find_*,get_*")
    assert found["wasted"] == 0
    assert not Harness().before_llm(request(2)).local


@pytest.mark.parametrize("command", ["audit", "learn"])
@pytest.mark.parametrize("count", [1, 8])
def test_too_little_data_is_a_result_that_says_how_much_more_is_needed(tmp_path, command, count):
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(count)))
    result = run(command, logs, "--read-only", "find_*,get_*")
    assert result.exit_code == 0
    assert "ecord about" in result.stdout and "more tasks" in result.stdout
    assert not Harness().before_llm(request()).local


def test_repeats_of_one_task_count_once(tmp_path):
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(60)), task_id="same")
    assert run_json("audit", logs)["calls_saved"] == 0


def test_an_empty_read_only_is_a_result(logs):
    result = run("learn", logs, "--read-only", "")
    assert (result.exit_code, "No tool is read-only" in result.stdout) == (0, True)


def test_learn_without_read_only_installs_in_shadow_and_says_why(logs):
    assert "in shadow, because you have not declared any tool read-only" in run("learn", logs).stdout
    assert run_json("status")["mode"] == "shadow"
    assert not Harness().before_llm(request()).local


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("typed", "allowed"), [("y\n", 3), ("n\nfind_*\n", 1), ("\n\n", 0)])
def test_learn_asks_in_a_terminal(logs, typed, allowed):
    keyboard, terminal = os.openpty()
    os.write(keyboard, typed.encode())
    shown = subprocess.check_output([sys.executable, "-m", "jevharness", "learn", logs], stdin=terminal, timeout=120)
    assert b"These look read-only: find_member" in shown
    assert len(run_json("status")["read_only"]) == allowed


def test_a_broken_line_is_reported_counted_and_skipped(logs):
    lines = logs.read_text().splitlines()
    logs.write_text("\n".join([lines[0], '{"messages": [{"role": "us', "", '{"messages": [7]}', *lines[1:]]))
    result = run("audit", logs, "--json")
    assert f"{logs}:2" in result.stderr and f"{logs}:4" in result.stderr
    found = json.loads(result.stdout)
    assert (found["episodes"], found["skipped_lines"]) == (30, 2)


@pytest.mark.parametrize("content", [None, b"", b"hello\n", b"\x00\xff\xfe" * 9, b'{"a": 1}\n', b"[" * 100_000])
def test_a_file_with_nothing_usable_gives_one_message(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.jsonl").write_bytes(content)
    result = run("learn", "bad.jsonl")
    assert (result.exit_code, result.stderr.count("\n"), "bad.jsonl" in result.stderr) == (1, 1, True)


def test_the_tools_option_supplies_schemas(tmp_path):
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(30)), tools=None)
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    run_json("learn", logs, "--tools", "tools.json", "--read-only", "find_*,get_*")
    assert Harness().before_llm(request()).local


def test_a_damaged_model_or_journal_gives_one_message(home):
    (home / "journal.db").write_bytes(b"not a database" * 99)
    assert "journal.db cannot be read" in run("status", "--home", home).stderr
    (home / "models" / "0001.json.gz").write_bytes(b"junk")
    result = run("status", "--home", home)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "damaged" in result.stderr and "jevharness learn" in result.stderr


@pytest.mark.parametrize("survives", [0, 1])
def test_a_learn_that_is_killed_while_installing_leaves_the_previous_model(home, logs, survives):
    script = f"""
import os, sys
from jevharness.cli import main
renames = iter(range({survives}))
def die(event, arguments):
    if event == "os.rename" and "models" in str(arguments[1]) and next(renames, None) is None:
        os._exit(9)
sys.addaudithook(die)
main()"""
    assert subprocess.run([sys.executable, "-c", script, "learn", logs, "--home", home]).returncode == 9
    assert run_json("status", "--home", home)["model"] == 1
    assert Harness(home).before_llm(request()).local


def test_text_from_logs_cannot_drive_the_terminal_or_the_shell(tmp_path):
    name = "get_\x1b[2J$(x)*"
    episodes = [[user(f"Open K{n}"), *step(name, {}, key=f"K{n}"), says("Done.")] for n in range(100, 130)]
    logs = write_logs(tmp_path / "logs.jsonl", episodes, tools=[tool(name, key=STRING)])
    shown = subprocess.check_output([sys.executable, "-m", "jevharness", "audit", logs], text=True)
    assert "\x1b" not in shown and "get_\\x1b[2J" in shown
    assert shlex.split(run_json("audit", logs)["next_command"])[-1] == "get_\x1b[[]2J$(x)[*]"


def test_the_demo_saves_calls_keeps_success_and_says_that_it_is_scripted(tmp_path):
    result = run("demo", "--json")
    found = json.loads(result.stdout)
    assert "scripted LLM" in result.stderr
    assert found["after"]["llm_calls"] < 0.6 * found["before"]["llm_calls"]
    assert found["after"]["success"] == found["before"]["success"] == 100
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("costs", "live"), [("call_cost: 0.01, error_cost: 0.01", True), ("call_cost: 0.01, error_cost: 9", False)]
)
def test_the_cost_benefit_rule_weighs_a_wasted_lookup_against_a_saved_call(tmp_path, costs, live):
    rng = random.Random(0)
    episodes = [[*episode(n)[: 4 if rng.random() < 0.7 else 2], says("Bye.")] for n in range(100)]
    home = learn(tmp_path, episodes, settings=f"calibration: {{rule: cost_benefit, {costs}}}")
    assert Harness(home).before_llm(request(2)).local == live
