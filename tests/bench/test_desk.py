"""The gym's small tier, and `demo --llm` on it. The LLM is a script that does what each result says."""

import json
import re

import pytest

from jevharness.bench.loop import run_desk
from jevharness.gym.desk import TOOLS, WRITE, make_desk
from tests.support import completion, run, run_json, says, step

PARAMETERS = {tool["function"]["name"]: tool["function"]["parameters"]["required"][0] for tool in TOOLS}


def obedient(chat):
    last = chat["messages"][-1]["content"]
    if chat["messages"][-1]["role"] == "user":
        return step("find_customer", "", email=re.search(r"\S+@example.com", last)[0])[0]
    result = json.loads(last)
    advice = re.match(r"Call (\w+)(?: with \w+ (\S+))?\.", result.get("next", ""))
    if not advice:
        return says(f"Sorry, no. {last}" if "error" in result or "reason" in result else last)
    parameter = PARAMETERS[advice[1]]
    return step(advice[1], "", **{parameter: advice[2] or result[parameter]})[0]


def solved(llm, desks):
    return [run_desk(lambda chat: completion(llm(chat)), desk, {"tools": TOOLS}).success for desk in desks]


def test_every_task_can_be_solved_and_they_hold_walks_failed_checks_and_writes():
    desks = [make_desk(f"test {number}") for number in range(200)]
    assert all(solved(obedient, desks))
    paths = [[name for name, _ in desk.needed] for desk in desks]
    assert sum(path.count("get_order") > 1 for path in paths) > 40
    assert {path[-1] for path in paths} == {"find_customer", "get_order", "get_shipment", "check_item", WRITE}


@pytest.mark.parametrize("reply", ["Sorry, I cannot.", "It is in Leeds, Oslo or Porto, and is returned."])
def test_a_reply_without_the_calls_solves_nothing(reply):
    assert not any(solved(lambda _: says(reply), [make_desk(f"test {number}") for number in range(100)]))


def test_a_return_that_nobody_asked_for_loses_the_task():
    desks = (make_desk(f"test {number}") for number in range(100))
    desk = next(desk for desk in desks if desk.fact and any(name == WRITE for name, _ in desk.results))
    code = next(json.loads(arguments) for name, arguments in desk.results if name == WRITE)

    def rash(chat):
        if len(chat["messages"]) == 2:
            return step(WRITE, "", **code)[0]
        return obedient({"messages": chat["messages"][:2] + chat["messages"][4:]}) if desk.patience else says("")

    assert solved(rash, [desk]) == [False]
    assert desk.needed[-1] in desk.made


def test_the_demo_runs_on_a_named_server_and_measures_both_ways(provider):
    provider.answer = obedient
    found = run_json("demo", "--llm", "small", "--base-url", provider.url)
    assert found["before"]["success"] == found["after"]["success"] == 100
    assert found["after"]["llm_calls"] < 0.6 * found["before"]["llm_calls"]
    assert found["after"]["tokens"] == 107 * found["after"]["llm_calls"]
    assert {request["model"] for request in provider.received} == {"small"}


def test_the_demo_says_when_it_proved_nothing_or_the_server_fails(provider):
    provider.answer = lambda _: says("Hello.")
    options = ["demo", "--llm", "small", "--base-url", provider.url, "--record", 3, "--tasks", 2]
    assert "proved no model" in run(*options).stdout
    provider.error = (404, {"error": {"message": "model 'small' not found"}})
    failed = run(*options)
    assert failed.exit_code == 1 and "model 'small' not found" in failed.stderr
