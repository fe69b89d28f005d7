"""The real mini-SWE-agent, with a script on loopback as both of its LLMs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import run, run_json, says, step
from tests.support.provider import Handler, require

SAMPLES = Path(__file__).parents[2] / "adapters" / "mini-swe-agent"
STRONG, CHEAP = "openai/gpt-4o", "openai/gpt-4o-mini"
COMMANDS = ["echo looked", "echo fixed > fix.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
# 1,000 tokens in and 100 out, at $2.50 and $10, or $0.15 and $0.60, a million.
PRICE = {STRONG: 0.0035, CHEAP: 0.00021}


class Billing(Handler):
    def complete(self, request):
        self.model = request["model"]
        super().complete(request)

    def send(self, status, body, headers=None):
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        super().send(status, body | {"model": self.model, "usage": usage}, headers)


def llm(chat):
    """The cheap model gets the fix wrong."""
    done = sum(message["role"] == "tool" for message in chat["messages"])
    command = "echo broken > fix.txt" if done == 1 and "mini" in chat["model"] else COMMANDS[done]
    return step("bash", "", f"call_{done}", command=command)[0]


@pytest.fixture(autouse=True)
def scripted(provider, tmp_path, monkeypatch):
    provider.RequestHandlerClass, provider.answer = Billing, llm
    settings = {
        "MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path / "mini"),
        "MSWEA_CONFIGURED": "true",
        "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "OPENAI_BASE_URL": provider.url,
        "OPENAI_API_KEY": "none",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def configure(settings):
    Path(".jevharness").mkdir(exist_ok=True)
    Path(".jevharness/jevharness.yaml").write_text(json.dumps(settings))


def solve(task="Fix it."):
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models import get_model

    model = get_model(config=yaml.safe_load((SAMPLES / "routed.yaml").read_text())["model"])
    agent = DefaultAgent(model, LocalEnvironment(), system_template="Use bash.", instance_template="{{task}}")
    assert agent.run(task)["exit_status"] == "Submitted"
    assert Path("fix.txt").read_text() == "fixed\n"
    return agent


def charged(agent):
    extras = [message.get("extra", {}) for message in agent.messages]
    return [[call["model"] for call in extra["llm_calls"]] for extra in extras if "llm_calls" in extra]


def routing(remote, mode="cascade", **settings):
    def judge(state, *_):
        easy = 0.02 if "looked" in state.splitlines()[-1] else 0.98
        return {"yes": easy, "no": 1 - easy}

    remote.judge = judge
    configure(remote.settings(route={"mode": mode, "cheap_model": CHEAP, "sample": 1}, **settings))


def test_each_step_costs_what_the_model_that_served_it_charges(remote):
    routing(remote)
    agent = solve()
    assert charged(agent) == [[CHEAP], [STRONG], [CHEAP]]
    assert agent.cost == pytest.approx(PRICE[STRONG] + 2 * PRICE[CHEAP])


def test_samples_are_charged_up_to_the_last_step_and_never_run(remote):
    routing(remote, "shadow")
    agent = solve()
    assert (charged(agent), agent.n_calls) == ([[STRONG, CHEAP]] * 3, 3)
    assert agent.cost == pytest.approx(3 * PRICE[STRONG] + 3 * PRICE[CHEAP])


def test_a_reply_without_a_command_is_still_charged(remote, provider):
    routing(remote)
    provider.answer = lambda chat: says("Hmm.") if len(provider.seen) == 1 else llm(chat)
    assert solve().cost == pytest.approx(PRICE[STRONG] + 3 * PRICE[CHEAP])


def test_the_strong_model_stands_in_for_a_cheap_one_that_fails(remote, provider):
    routing(remote)
    provider.rule = lambda request: require("mini" not in request["model"], "Overloaded.")
    assert solve().cost == pytest.approx(3 * PRICE[STRONG])
    assert len(provider.refusals) == 2


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_a_decider_in_trouble_leaves_every_step_to_the_strong_model(remote, trouble):
    routing(remote, deadline_ms=300)
    if trouble == "fails":
        remote.errors = [500] * 50
    else:
        remote.awake.clear()
    assert charged(solve()) == [[STRONG]] * 3
    assert remote.received


def test_shadow_teaches_the_default_decider_to_route_without_a_person():
    settings = yaml.safe_load((SAMPLES / "jevharness.yaml").read_text()) | {"calibration": {"max_error": 0.2}}
    settings["points"]["route"]["sample"] = 1
    configure(settings)
    for number in range(15):
        solve(f"Fix bug {number}.")
    route = run_json("learn")["points"]["route"]
    assert (route["examples"], route["tasks"]) == (45, 15)
    settings["points"]["route"]["mode"] = "cascade"
    configure(settings | {"control": 0})
    assert charged(solve("Fix bug 99.")) == [[CHEAP], [STRONG], [CHEAP]]


@pytest.mark.parametrize("tasks", [1, 6])
def test_learn_and_status_agree_on_how_many_more_tasks_routing_needs(tasks):
    settings = yaml.safe_load((SAMPLES / "jevharness.yaml").read_text())
    settings["points"]["route"]["sample"] = 1
    configure(settings)
    for number in range(tasks):
        solve(f"Fix bug {number}.")
    learned = run("learn").stdout
    status = run("status").stdout
    for said in (learned, status):
        assert f"Record at least {45 - tasks} more tasks" in said and "nothing to learn" not in said.lower()
    assert ("Installed model 1" in learned) is ("No decider is installed" not in status) is (tasks == 6)


@pytest.mark.slow
def test_it_is_chosen_on_minis_command_line(remote):
    routing(remote)
    chosen = ["--model-class", "jevharness.adapters.mini_swe_agent.RoutedModel", "-m", STRONG]
    unattended = ["--yolo", "--exit-immediately", "-t", "Fix it.", "-o", "run.json"]
    mini = os.path.join(os.path.dirname(sys.executable), "mini")
    subprocess.run([mini, *chosen, *unattended], check=True, stdin=subprocess.DEVNULL, timeout=300)
    info = json.loads(Path("run.json").read_text())["info"]
    assert info["exit_status"] == "Submitted"
    assert info["model_stats"]["instance_cost"] == pytest.approx(PRICE[STRONG] + 2 * PRICE[CHEAP])
    assert info["jevharness_episode"].startswith("mini-swe-agent ")
