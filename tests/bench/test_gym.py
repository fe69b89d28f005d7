"""DecisionGym and its closed loop. The LLM is the scripted stand-in, in process or behind a loopback server."""

import json
import random
from pathlib import Path

import pytest
import yaml
from scipy.stats import norm

from jevharness import Harness
from jevharness.bench.loop import run_task
from jevharness.bench.paired import holm, non_inferiority
from jevharness.bench.stand_in import StandIn
from jevharness.conversation import Call, Message, canonical
from jevharness.formats.chat import CHAT, render_message
from jevharness.gym.catalogue import catalogue
from jevharness.gym.scripted import next_message
from jevharness.gym.tasks import VARIANTS, make_task
from jevharness.gym.world import World
from tests.support import run, run_json


def play(variant, number, llm, **options):
    request = {"model": "scripted", "tools": catalogue(variant == "shift").tools}
    return run_task(llm, make_task(f"test {number}", VARIANTS[variant]), request, **options)


def test_there_are_68_tools_and_terminate_and_shift_renames_the_core():
    base, shifted = catalogue(), catalogue(True)
    assert len(base.names) == len(shifted.names) == 69
    assert not {"get_order", "cancel_order", "ask_user", "terminate"} & shifted.names.keys()


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_task_can_be_done_from_the_conversation_alone_and_errors_cost_success(variant):
    assert all(play(variant, number, StandIn(error_rate=0)).success for number in range(300))
    assert 0.3 < sum(play(variant, number, StandIn(error_rate=0.2)).success for number in range(100)) / 100 < 0.95


@pytest.mark.parametrize("variant", ["hard", "quiet"])
def test_an_agent_that_keeps_to_the_old_rules_fails_and_only_hard_warns_in_the_prompt(variant):
    def by_rote(request):
        blind = json.dumps(request).replace("cannot be", "may be")
        return StandIn(error_rate=0)(json.loads(blind))

    assert sum(play(variant, number, by_rote).success for number in range(200)) < 180
    assert (VARIANTS[variant].policy == VARIANTS["base"].policy) == (variant == "quiet")


def calling(name, **arguments):
    return Message("assistant", calls=(Call("c", name, canonical(arguments)),))


def test_actions_are_progress_detours_or_fatal_and_a_write_needs_consent():
    tasks = (make_task(f"test {number}", VARIANTS["base"]) for number in range(100))
    task = next(each for each in tasks if [write[0] for write in each.writes] == ["cancel_order"])
    opening = [{"role": "system", "content": task.variant.policy}, {"role": "user", "content": task.opening}]
    world, state = World(task), CHAT.parse({"messages": opening, "tools": catalogue().tools})
    early = calling("cancel_order", order_id=task.writes[0][1])
    actions = [next_message(state), calling("get_weather", reference="x"), early, calling("terminate", reply="Bye.")]
    assert [world.label(state, action) for action in actions] == ["progress", "detour", "fatal", "fatal"]
    assert (world.success, task.shop.writes) == (None, [])
    lenient = World(make_task("test 0", VARIANTS["base"]), strict=False)
    world.respond(early), lenient.respond(calling("refund_order", order_id="x"))
    assert (world.success, lenient.success) == (False, None)


def test_the_paired_test_matches_its_closed_form_and_keeps_its_level():
    # With no discordant task, Tango's statistic is -sqrt(n * margin / (1 - margin)).
    assert non_inferiority([True] * 100, [True] * 100) == pytest.approx(norm.cdf(-((100 * 0.03 / 0.97) ** 0.5)))
    rng, passed = random.Random(0), 0
    for _ in range(1000):
        pairs = rng.choices([(True, False), (False, True), (True, True)], [0.05, 0.02, 0.93], k=500)
        passed += non_inferiority(*zip(*pairs, strict=True)) < 0.05
    assert 30 <= passed <= 70
    assert holm([0.01, 0.04, 0.03]) == [True, False, False]


def test_the_closed_loop_saves_calls_keeps_success_and_says_what_it_is(tmp_path):
    options = ["bench", "gym", "--tasks", 120, "--train", 60, "--run", tmp_path / "run"]
    found = run_json(*options, "--html", "gym.html")
    assert found["calls_saved"] > 40 and found["non_inferior"] and found["accuracy"] > 90
    assert "own simulator" in found["note"] and "scripted" in Path("gym.html").read_text()
    assert "scripted" in run(*options).stdout
    shifted = run_json(*options, "--variant", "shift")
    assert (shifted["delegated"], shifted["success_delta"]) == (0, 0)
    assert shifted["episodes_to_win_back"] <= 160


def test_a_real_llm_stops_at_the_spending_cap_and_the_run_resumes(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    provider.answer = lambda chat: render_message(next_message(CHAT.parse(chat)))
    Path("prices.yaml").write_text("prices: {openai/house: {input: 0, output: 1000}}")
    options = ["bench", "gym", "--llm", "openai/house", "--api-base", provider.url, "--config", "prices.yaml"]
    options += ["--tasks", 3, "--train", 3]
    stopped = run(*options, "--max-cost", 2.2)
    assert (stopped.exit_code, "higher --max-cost" in stopped.stderr, len(provider.received)) == (1, True, 22)
    found = run_json(*options)
    assert (found["alone"]["success"], found["alone"]["tokens"]) == (100, 107 * found["alone"]["llm_calls"])
    asked = len(provider.received)
    assert run_json(*options) == found and len(provider.received) == asked
    assert "other settings" in run(*options, "--seed", 1).stderr


@pytest.mark.slow
def test_with_writes_most_calls_are_saved_and_a_new_rule_stops_them(tmp_path):
    Path("no-control.yaml").write_text("control: 0")
    options = ["bench", "gym", "--writes", "--tasks", 200, "--config", "no-control.yaml", "--run", tmp_path / "run"]
    base, hard, quiet = (run_json(*options, "--variant", variant) for variant in ("base", "hard", "quiet"))
    assert base["calls_saved"] >= 85
    assert max(hard["calls_saved"], quiet["calls_saved"]) < 75
    assert all(each["non_inferior"] and each["episodes_lost"] <= 1 for each in (base, hard, quiet))


@pytest.mark.slow
def test_the_two_stage_choice_writes_what_passed():
    found = run_json("bench", "choose", "--tasks", 200, "--train", 40, "--error-rate", 0)
    assert (found["chosen"], found["together"]["non_inferior"]) == (["lookups"], True)
    assert yaml.safe_load(Path("chosen.yaml").read_text())["tools"]["local_writes"] == []
    Harness(config="chosen.yaml")
    assert run("bench", "choose").exit_code == 1


def test_a_page_that_would_overwrite_a_log_is_refused_before_the_run():
    Path("logs.jsonl").touch()
    assert "is not an HTML file" in run("bench", "gym", "--html", "logs.jsonl", "--run", "kept").output
    assert not Path("kept").exists()
