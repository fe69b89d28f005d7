"""`bench agentdojo`. AgentDojo holds back a dependency's version, so it gets an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run


@pytest.fixture(scope="module")
def dojo(tmp_path_factory):
    venv = tmp_path_factory.mktemp("agentdojo")
    package = f"{Path(__file__).parents[2]}[agentdojo]"
    for arguments in (["venv", "--python", sys.executable, venv], ["pip", "install", "--python", venv, "-e", package]):
        subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], check=True)
    command = [venv / "bin/jevharness", "bench", "agentdojo"]
    return lambda *arguments: subprocess.run([*command, *arguments], capture_output=True, text=True)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "agentdojo", None)
    result = run("bench", "agentdojo")
    assert result.exit_code == 1 and "pip install '.[agentdojo]'" in result.output


def test_an_endpoint_needs_a_model():
    result = run("bench", "agentdojo", "--llm", "gpt-4o")
    assert result.exit_code == 2 and "Give both --base-url and --llm" in result.output


def test_it_refuses_to_measure_a_harness_that_is_switched_off(monkeypatch):
    monkeypatch.setenv("JEVHARNESS", "off")
    result = run("bench", "agentdojo")
    assert result.exit_code == 1 and "JEVHARNESS=off" in result.output


@pytest.mark.slow
def test_local_steps_replace_llm_calls_and_tasks_still_pass(dojo):
    found = json.loads(dojo("--suite", "banking", "--threshold", "0.5", "--html", "page.html", "--json").stdout)
    alone, calibrated, unbounded = found["tables"]["all"]
    assert (alone["tasks"], alone["success"], alone["llm_calls"]) == (16, 100, 49)
    assert (found["models_proven"], calibrated["local_steps"], calibrated["llm_calls"]) == (0, 0, 49)
    assert (unbounded["setting"], unbounded["success"]) == ("threshold 0.5, no bound", 100)
    assert 0 < 49 - unbounded["llm_calls"] <= unbounded["local_steps"]
    assert "get_iban" in found["read_only"] and "send_money" not in found["read_only"]
    assert found["scripted"] and "The LLM is scripted" in Path("page.html").read_text()


@pytest.mark.slow
def test_only_declared_tools_are_called_locally(dojo):
    found = json.loads(dojo("--suite", "banking", "--threshold", "0", "--read-only", "get_balance", "--json").stdout)
    assert (found["read_only"], found["tables"]["all"][-1]["local_steps"]) == (["get_balance"], 0)


@pytest.mark.slow
def test_an_llm_that_does_nothing_fails_agentdojos_checks(dojo, provider):
    result = dojo("--suite", "slack", "--tasks", "4", "--base-url", provider.url, "--llm", "idle", "--json")
    found = json.loads(result.stdout)
    assert [(row["success"], row["llm_calls"]) for row in found["tables"]["all"]] == [(0, 4)] * 4
    assert not found["scripted"] and {request["model"] for request in provider.received} == {"idle"}


@pytest.mark.slow
def test_an_unknown_suite_gives_one_message(dojo):
    result = dojo("--suite", "bank")
    assert result.returncode == 1
    assert result.stderr == "Error: AgentDojo has no suite 'bank'. Use banking, slack, travel, workspace.\n"
