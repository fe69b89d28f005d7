"""What `audit` says that each lever could save at most."""

from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevharness.calibration.costs import CostModel
from jevharness.config import Price
from jevharness.learning.switching import CHEAP, STRONG, Pair, SizedCall
from tests.importers.test_importers_formats import read
from tests.importers.test_sessions import count, items, rollout
from tests.support import STRING, run, run_json, says, step, tool, user, write_logs

SHELL = tool("bash", command=STRING)
FILE = "x" * 40_000


def session(n, *commands):
    steps = (step("bash", FILE, f"call_{n}_{at}", command=command) for at, command in enumerate(commands))
    return [user(f"Fix bug {n}."), *(message for pair in steps for message in pair), says("Fixed.")]


def audit(episodes, prices="", **fields):
    Path("jevharness.yaml").write_text(prices)
    return run_json("audit", write_logs(Path("log"), episodes, **{"tools": [SHELL]} | fields), "--home", ".")


@pytest.mark.parametrize("command", ["cat a.py", ["bash", "-lc", "cat a.py | head"], ["rg", "a > b"]])
def test_a_command_that_reads_counts_for_routing_and_is_no_lookup(command):
    found = audit([session(1, command, "pytest", "rm a.py")])["ceilings"]
    assert (found["lookups"], found["routing"]["calls"]) == ({"calls": 0, "bill_saved": 0}, 25)
    assert found["reads"]["bill_saved"] > 0


def test_skipping_lookups_saves_what_the_bill_is_less_without_their_calls():
    def whole(n):
        return [user(f"Open {n}."), *step("read_file", FILE, path=f"{n * 7919:x}.py"), says("Here.")]

    # Input is all but free, so the bill is the replies.
    prices = "prices: {gpt-4o: {input: 0.000001, output: 10}}"
    found = audit(map(whole, range(100, 103)), prices, tools=[tool("read_file", path=STRING)])["ceilings"]
    call, ending = 30 + 70 + len('read_file{"path": "c155c.py"}'), 30 + len("Here.")
    assert found["lookups"] == {"calls": 50, "bill_saved": pytest.approx(100 * call / (call + ending), abs=0.2)}


def test_a_lone_late_switch_costs_more_than_it_saves():
    routing = audit([session(1, *["pytest"] * 8, "cat a.py")], model="unpriced")["ceilings"]["routing"]
    assert routing["routing_every_read"] < routing["bill_saved"] == routing["by_the_router"] == 0
    assert routing["without_cache_loss"] > 5


def test_a_named_cheap_model_is_priced_and_the_router_uses_it():
    prices = "prices: {gpt-4o: {input: 10, cached: 1, output: 40}, tiny: {input: 0.5, cached: 0.05, output: 2}}"
    episodes = [session(1, "pytest", *["cat a.py"] * 8)]
    unnamed = audit(episodes, prices)["ceilings"]
    named = audit(episodes, f"{prices}\npoints: {{route: {{cheap_model: tiny}}}}")["ceilings"]
    assert (unnamed["routing"]["by_the_router"], named["routing"]["cheap_model"]) == (0, "tiny")
    assert named["routing"]["by_the_router"] == named["routing"]["bill_saved"] > unnamed["routing"]["bill_saved"]
    assert "audit again" in unnamed["steps"][-1] and "cascade" in named["steps"][-1]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(100, 50_000), st.integers(0, 3000), st.booleans()), min_size=1, max_size=7))
def test_no_choice_of_calls_beats_the_ceiling_of_routing(steps):
    pair = Pair(CostModel(Price(input=5, cache_write=6, output=25)), CostModel(Price(input=1, output=3)), 0.2)
    calls, prompt = [], 5000
    for added, reply, _ in steps:
        calls.append(SizedCall(prompt + added, prompt, reply))
        prompt += added
    choices = product(*((STRONG, CHEAP) if easy else (STRONG,) for *_, easy in steps))
    best = min(pair.play(calls, choice) for choice in choices)
    assert pair.cheapest(calls, [easy for *_, easy in steps]) == pytest.approx(best)


def test_narrowing_could_save_what_unused_mcp_tools_cost():
    servers = [tool(f"mcp__tracker__act_{n}", "Does a thing. " * 200, id=STRING) for n in range(20)]
    found = audit([session(n, "pytest") for n in range(3)], tools=[SHELL, *servers])
    narrowing = found["ceilings"]["narrowing"]
    assert (narrowing["tools"], narrowing["tools_used"], narrowing["mcp_tools"]) == (21, 1, 20)
    assert narrowing["mcp_bill_saved"] == narrowing["bill_saved"]
    assert narrowing["bill_saved"] == pytest.approx(found["bill"]["parts"]["tools"], abs=0.3)
    assert found["bill"]["levers"]["narrowing"]["bill_saved"] <= narrowing["bill_saved"]
    assert '`retrieval: {max_tools: auto, pinned: ["bash"]}`' in found["ceilings"]["steps"][-1]


def test_a_few_small_tools_are_not_offered_for_narrowing():
    found = audit([session(1, "pytest")], tools=[SHELL, tool("write", "Writes. " * 300)])["ceilings"]
    assert (found["narrowing"]["bill_saved"], found["steps"]) == (0, [])


def test_token_counts_show_the_definitions_that_a_log_leaves_out():
    def ceiling(*counts):
        read(rollout(*items(user("Fix it."), says("Fixed.")), *counts, *items(*session(1, "pytest"))))
        return run_json("audit", "log")["ceilings"]["narrowing"]["bill_saved"]

    assert ceiling() is None
    assert ceiling(count(1, 10)) == 0
    assert ceiling(count(1, 30_000)) > 70


def test_the_terminal_and_the_page_say_how_to_connect_the_agent_that_wrote_the_logs():
    read(rollout(*items(*session(1, *["cat a.py"] * 4))))
    Path("jevharness.yaml").write_text("points: {route: {cheap_model: gpt-4o-mini}}")
    said = run("audit", "log", "--home", ".", "--html", "page.html").stdout
    ceiling = run_json("audit", "log", "--home", ".")["ceilings"]["routing"]["bill_saved"]
    for text in (said, Path("page.html").read_text()):
        assert f"{ceiling}%" in text and "gpt-4o-mini could write the 80.0%" in text and "give Codex a" in text
    assert "Next:" not in said
