"""The real SWE-agent in an environment of its own, with a script on loopback as the LLM."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from jevharness import Harness
from tests.support import run_json, step
from tests.support.interfaces import serving
from tests.test_packaging import ROOT, uv

pytestmark = pytest.mark.slow
SAMPLE = ROOT / "adapters" / "swe-agent" / "jevharness.yaml"

# SWE-agent's own local deployment writes to /root, so a shell in the test's folder stands in for it.
DRIVER = """
import subprocess, sys
from pathlib import Path
from types import SimpleNamespace

import litellm.cost_calculator
from sweagent.run.common import BasicCLI
from sweagent.run.run_single import RunSingle, RunSingleConfig

from jevharness.adapters.swe_agent import JevharnessHook


class Shell:
    repo, name, deployment = None, "shell", SimpleNamespace()

    def communicate(self, input, **_):
        return subprocess.run(["bash", "-c", input], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def read_file(self, *_, **__):
        return "{}"

    start = close = set_env_variables = write_file = lambda *_, **__: None


run = RunSingle.from_config(BasicCLI(RunSingleConfig).get_config(sys.argv[2:]))
run.env = Shell()
run.agent.add_hook(JevharnessHook(journal=sys.argv[1] == "True"))
run.run()
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    if not (checkout := os.environ.get("SWE_AGENT_CHECKOUT")):
        pytest.skip("needs SWE_AGENT_CHECKOUT, the path of a clone of SWE-agent")
    venv = tmp_path_factory.mktemp("swe-agent") / "venv"
    uv("venv", venv)
    uv("pip", "install", "--python", venv, "--compile-bytecode", "-e", checkout, f"{ROOT}[jev]")
    return venv / "bin" / "python"


@pytest.fixture
def solve(python, provider):
    def run(*commands, url=provider.url, task="bug-1"):
        def llm(chat):
            done = sum(message["role"] == "tool" for message in chat["messages"])
            return step("bash", "", f"call_{done}", command=[*commands, "exit"][done])[0] | {"content": "Next."}

        provider.answer = llm
        agent = {
            "templates": {"system_template": "Use bash.", "instance_template": "{{problem_statement}}"},
            "model": {"name": "gpt-4o", "api_base": url, "api_key": "none", "retry": {"retries": 1}},
        }
        settings = {"agent": agent, "problem_statement": {"type": "text", "text": "Fix it.", "id": task}}
        Path("run.yaml").write_text(json.dumps(settings | {"output_dir": "out"}))
        arguments = [python, "-c", DRIVER, str(url == provider.url), "--config", "run.yaml"]
        subprocess.run(arguments, check=True, env=os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, timeout=300)
        saved = json.loads(Path(f"out/{task}/{task}.traj").read_text())
        assert saved["info"]["exit_status"] == "exit_command"
        return saved["trajectory"]

    return run


def configure(settings):
    points = yaml.safe_load(SAMPLE.read_text())["points"]
    for name, given in settings.get("points", {}).items():
        points[name] |= given
    Path(".jevharness").mkdir()
    Path(".jevharness/jevharness.yaml").write_text(json.dumps(settings | {"points": points}))


def judge(state, text, options):
    last = state.splitlines()[-1]
    yes = "forbidden" not in last if "safe" in text else "grave" in last
    return {"yes": 0.98, "no": 0.02} if yes else {"yes": 0.02, "no": 0.98}


def reflected(provider):
    return ["say why" in chat["messages"][-1]["content"] for chat in provider.seen]


def test_a_rejected_action_is_not_run_and_a_grave_failure_is_reflected_on(solve, provider, remote):
    remote.judge = judge
    configure(remote.settings(allow_call="guard", reflect="trigger"))
    trajectory = solve("touch forbidden", "touch fine", "cat slight", "cat grave", "echo grave")
    assert (Path("forbidden").exists(), Path("fine").exists()) == (False, True)
    assert "Not run. A check rejected this." in provider.seen[1]["messages"][-1]["content"]
    assert trajectory[0]["extra_info"]["jevharness"]["blocked"] == "touch forbidden"
    assert reflected(provider) == [False, False, False, False, True, False]


def test_shadow_changes_nothing_and_gathers_steps_and_labels(solve, provider):
    configure({})
    harness = Harness()
    for task in (f"bug-{number}" for number in range(5)):
        trajectory = solve("cat a", "cat b", "echo c", task=task)
        harness.label(trajectory[0]["extra_info"]["jevharness"]["allow_call"], False)
    harness.episode("bug-0").outcome(True)
    harness.flush()
    assert not any(reflected(provider))
    assert run_json("status")["journal"]["steps"] == 20
    learned = run_json("learn")["points"]
    assert {name: each["examples"] for name, each in learned.items()} == {"allow_call": 8, "reflect": 10}


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_the_agent_carries_on_when_the_decider(solve, provider, remote, trouble):
    if trouble == "fails":
        remote.errors = [500] * 100
    else:
        remote.awake.clear()
    configure(remote.settings("logprobs", deadline_ms=1000, allow_call="guard", reflect="trigger"))
    solve("cat grave", "touch made")
    assert Path("made").exists()
    assert reflected(provider) == [False] * 3
    assert remote.received


def test_the_agent_carries_on_with_no_configuration(solve, capfd):
    solve("touch made")
    assert Path("made").exists()
    assert "".join(capfd.readouterr()).count("Carrying on without allow_call") == 1


def test_the_proxy_routes_and_each_step_is_recorded_once(solve, provider, remote):
    remote.judge = judge
    configure(remote.settings(route="cascade"))
    with serving(provider.url, ".jevharness") as origin:
        solve("echo grave", "echo slight", url=f"{origin}/v1")
    assert [request["model"] for request in provider.received] == ["gpt-4o", "gpt-4o-mini", "gpt-4o"]
    assert run_json("status")["journal"]["steps"] == 3
