"""Learning from what worked. The LLM is a recording that, in failed episodes, renews a loan without opening it."""

import json
import random
import time

import pytest

from jevharness import Harness
from tests.monitoring.test_drift import HALF, serve, status, without_opening_the_loan
from tests.support import TOOLS, completion, episode, play, request, rows, run, run_json, says


def learn_with_outcomes(folder, outcomes):
    """`outcomes` pairs each episode with its success."""
    lines = (
        {"messages": messages, "tools": TOOLS, "model": "gpt-4o"} | ({} if success is None else {"success": success})
        for messages, success in outcomes
    )
    (folder / "logs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (home := folder / "home").mkdir()
    (home / "jevharness.yaml").write_text("control: 0")
    return home, run_json("learn", folder / "logs.jsonl", "--home", home, "--read-only", "find_*,get_*")


def slips(number):
    return random.Random(number).random() < 0.8


def weak(number):
    return without_opening_the_loan(number) if slips(number) else episode(number)


def local_steps(home):
    return sum(verdict.local for verdict in play(Harness(home), episode(900)))


@pytest.mark.parametrize(
    ("success", "failure", "lookups", "set_aside"),
    [(True, False, 3, 122), (None, False, 3, 122), (None, None, 2, 0)],
    ids=["all outcomes", "only failures are marked", "no outcomes"],
)
def test_a_lookup_that_failed_episodes_skip_is_learned_from_the_others(tmp_path, success, failure, lookups, set_aside):
    home, found = learn_with_outcomes(tmp_path, [(weak(n), failure if slips(n) else success) for n in range(150)])
    assert local_steps(home) == lookups
    assert found["profiles"][0]["slips_set_aside"] == set_aside


def test_episodes_with_no_outcome_do_not_bring_the_slips_back(tmp_path):
    known = [(weak(n), not slips(n)) for n in range(150)]
    home, _ = learn_with_outcomes(tmp_path, [*known, *((weak(n), None) for n in range(150, 250))])
    assert local_steps(home) == 3
    assert "only what worked is learned; 222 were set aside" in run("status", "--home", home).stdout


def test_episodes_that_fail_after_their_lookups_stay_as_evidence(tmp_path):
    outcomes = [([*episode(n)[:8], says("I cannot.")], False) if slips(n) else (episode(n), True) for n in range(150)]
    _, found = learn_with_outcomes(tmp_path, outcomes)
    assert (found["profiles"][0]["episodes"], found["profiles"][0]["slips_set_aside"]) == (150, 0)


@pytest.mark.parametrize("records_outcomes", [True, False])
def test_the_llms_slips_in_the_control_group_raise_no_alarm(tmp_path, records_outcomes):
    home, _ = learn_with_outcomes(tmp_path, [(weak(n), not slips(n)) for n in range(150)])
    harness = Harness(home, HALF)
    for number in range(200, 320) if records_outcomes else ():
        harness.episode(f"e{number}").outcome(success=not slips(number))
    serve(harness, weak, range(200, 320))
    assert status(home)[1]["alarms"] == []


def test_a_lookup_that_successful_episodes_stop_making_is_still_demoted(tmp_path):
    home, _ = learn_with_outcomes(tmp_path, [(weak(n), not slips(n)) for n in range(150)])
    harness = Harness(home, HALF)
    for number in range(200, 280):
        harness.episode(f"e{number}").outcome(success=True)
    serve(harness, without_opening_the_loan, range(200, 280))
    assert [(alarm["what"], alarm["signal"]) for alarm in status(home)[1]["alarms"]] == [("get_loan", "waste")]


def test_the_report_shows_the_gain_in_success_even_where_the_llm_alone_calls_nothing(home):
    harness = Harness(home, HALF)
    for number in range(200, 280):
        with harness.episode(f"e{number}") as named:
            is_treated = harness.before_llm({"model": "gpt-4o", "tools": TOOLS, "messages": episode(number)[:2]}).local
            if not is_treated:
                play(harness, [*episode(number)[:2], says("I cannot.")])
            named.outcome(success=is_treated)
    harness.flush()
    assert "better (100.0% against 0.0%)" in run("status", "--home", home).stdout
    run("report", "--home", home, "-o", "report.html")
    assert "+100.0 points" in (home.parent / "report.html").read_text()


def serve_with_outcomes(home, fails, numbers):
    harness = Harness(home, HALF | {"control": 0.2})
    for number in numbers:
        with harness.episode(f"e{number}") as named:
            is_treated = play(harness, episode(number))[0].local
            named.outcome(success=not fails(number, is_treated))
    harness.flush()


def test_tasks_that_fail_more_with_local_steps_stop_them_and_halve_the_waste_allowed(tmp_path):
    home, _ = learn_with_outcomes(tmp_path, [(episode(n), n % 10 > 0) for n in range(60)])
    serve_with_outcomes(home, lambda number, is_treated: is_treated and number % 3 > 0, range(200, 260))
    assert [alarm["signal"] for alarm in status(home)[1]["alarms"]] == ["failed tasks"]
    assert local_steps(home) == 0
    for options, limit in (([], 10), ([], 10), (["--force"], 20)):
        found = run_json("learn", tmp_path / "logs.jsonl", "--home", home, *options)
        assert (found["profiles"][0]["max_waste"], local_steps(home)) == (limit, 3)


def test_tasks_that_fail_as_often_as_before_raise_no_alarm(tmp_path):
    home, _ = learn_with_outcomes(tmp_path, [(episode(n), n % 3 > 0) for n in range(60)])
    serve_with_outcomes(home, lambda number, _: random.Random(number).random() < 1 / 3, range(200, 300))
    assert status(home)[1]["alarms"] == []


def test_what_even_successful_episodes_do_only_sometimes_is_not_guessed(tmp_path):
    def varying(number):
        return episode(number) if random.Random(-number - 1000).random() < 0.6 else without_opening_the_loan(number)

    outcomes = [([*episode(n)[:2], says("No.")], False) if n % 2 else (varying(n), True) for n in range(160)]
    _, found = learn_with_outcomes(tmp_path, outcomes)
    tools = found["profiles"][0]["tools"]
    assert tools["get_member"]["local_calls"] > 70 and tools["get_loan"]["local_calls"] < 20


def test_an_episode_is_not_judged_while_a_slow_llm_is_still_answering(home):
    harness = Harness(home)
    for number in (200, 201):
        with harness.episode(f"e{number}"):
            assert play(harness, episode(number)[:4])[0].local
            verdict = harness.before_llm(request(4, number, tool_choice="none"))
            time.sleep(1.2 if number == 200 else 0.6)
            status_during = run("status", "--home", home)
            watched = rows(home, f"SELECT watched FROM episodes WHERE name = 'e{number}'")
            harness.after_llm(verdict, completion(says("Done.")))
    assert (status_during.exit_code, watched) == (0, [{"watched": 0}])
