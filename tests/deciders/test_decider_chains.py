"""Chains and temperatures. The second decider is a script behind a loopback server."""

import json
import math
import random
import re
import zlib

import pytest

from jevharness import ConfigError, Harness
from tests.support import STRING, SYSTEM, calls_of, rows, run, run_json, says, step, tool, user, write_logs

CHAIN = ["learned", "remote"]
WAYS = ["north", "south", "east", "west"]
SHELVES = [f"get_{kind}" for kind in ("book", "film", "map", "score")]
TOOLS = [
    tool("find_member", "By email.", email=STRING),
    *(tool(name, "By its number.", item=STRING) for name in SHELVES),
]


def secret(text, among):
    """A rule that no model of words can learn."""
    return among[zlib.crc32(re.search(r"\d{5}", text)[0].encode()) // 7 % len(among)]


def sure_of(best, options, chance=0.99):
    return {option: chance if option == best else (1 - chance) / (len(options) - 1) for option in options}


def configure(home, remote, fit_temperature=False, **points):
    settings = remote.settings(
        **{name: {"threshold": "auto", "decider": CHAIN} | each for name, each in points.items()}
    )
    settings["deciders"]["remote"]["fit_temperature"] = fit_temperature
    (home / "jevharness.yaml").write_text(json.dumps(settings | {"tools": {"read_only": ["find_*", "get_*"]}}))


def riddle(rng):
    """Half of the states say the answer. The others hide it."""
    if rng.random() < 0.5:
        return f"sign says {(way := rng.choice(WAYS))}", way
    return (state := f"riddle {rng.randrange(10_000, 100_000)}"), secret(state, WAYS)


def label(home, count, point="action"):
    harness, rng = Harness(home), random.Random(0)
    for number in range(count):
        state, right = riddle(rng)
        with harness.episode(f"task {number}"):
            harness.label(harness.decide(point, state, WAYS), right)
        if number % 20 == 0:
            harness.flush()
    harness.flush()
    return harness


def solver(state, text, options):
    return sure_of(secret(state, WAYS) if "riddle" in state else state.split()[-1], options)


def test_the_second_decider_is_asked_only_what_the_first_is_unsure_of(remote, tmp_path):
    harness, remote.judge = label(tmp_path, 300), solver
    alone = run_json("learn", "--home", tmp_path)["points"]["action"]
    configure(tmp_path, remote, action={"mode": "cascade"})
    assert harness.decide("action", "sign says east", WAYS).reason == "not_calibrated"
    chained = run_json("learn", "--home", tmp_path)["points"]["action"]
    assert alone["delegated"] < 0.65 and chained["delegated"] == 1 and chained["error_bound"] <= 0.05
    remote.received.clear()
    assert harness.decide("action", "sign says east", WAYS).answer == "east"
    assert remote.received == []
    assert harness.decide("action", "riddle 12345", WAYS).answer == secret("12345", WAYS)
    assert len(remote.received) == 1
    remote.errors = [400]
    failed = harness.decide("action", "riddle 12345", WAYS)
    assert (failed.decided, failed.reason) == (False, "failure")


def test_a_decider_that_is_right_only_where_the_first_is_too_is_dropped(remote, tmp_path):
    """On its own it would be right 62% of the time, but it is only left the riddles."""
    harness = label(tmp_path, 300)
    remote.judge = lambda state, _, options: sure_of("north" if "riddle" in state else state.split()[-1], options, 0.9)
    configure(tmp_path, remote, action={"mode": "cascade", "decider": CHAIN})
    found = run_json("learn", "--home", tmp_path)["points"]["action"]
    assert found["tuning"]["depth"] == 1 and 0.4 < found["delegated"] < 0.65
    remote.received.clear()
    assert [harness.decide("action", state, WAYS).answer for state in ("sign says east", "riddle 12345")] == [
        "east",
        None,
    ]
    assert remote.received == []


@pytest.mark.parametrize("mode", ["replace", "assist", "guard"])
def test_a_chain_serves_the_other_modes(remote, tmp_path, mode):
    point = {"mode": mode, "candidates": 1, "question": "Which way?"}
    (tmp_path / "jevharness.yaml").write_text(json.dumps({"points": {"way": point}}))
    harness, remote.judge = label(tmp_path, 120, "way"), solver
    configure(tmp_path, remote, way=point)
    run_json("learn", "--home", tmp_path)
    for state in (f"riddle {number}" for number in range(10_000, 10_008)):
        right = secret(state, WAYS)
        decision = harness.decide("way", state, WAYS, proposed=WAYS[WAYS.index(right) - 1])
        assert {"replace": decision.answer == right, "assist": decision.options == [right]}.get(
            mode, not decision.approved
        )


def test_with_a_number_and_no_logs_a_chain_goes_straight_to_its_second_decider(remote):
    harness = Harness(config=remote.settings(action={"mode": "cascade", "decider": CHAIN}))
    assert [harness.decide("action", state, WAYS).answer for state in ("pick west", "hm")] == ["west", None]


@pytest.mark.parametrize(
    ("chain", "message"), [([], "Name a decider"), (["jev", "jev"], "different"), (["learned", "x"], "no decider 'x'")]
)
def test_a_bad_chain_is_explained(chain, message):
    with pytest.raises(ConfigError, match=message):
        Harness(config={"points": {"action": {"decider": chain}}})


def test_learn_fits_the_temperature_that_makes_confidence_honest(remote, tmp_path):
    """It says 99% and is right 75% of the time, so the logits must shrink by ln(99) / ln(3)."""
    remote.judge = lambda state, _, options: sure_of("left", options)
    configure(tmp_path, remote, True, action={"mode": "replace", "decider": "remote"})
    harness = Harness(tmp_path)

    def record_and_learn(start):
        for number in range(start, start + 200):
            harness.label(harness.decide("action", str(number), ["left", "right"]), "left" if number % 4 else "right")
        harness.flush()
        (temperature,) = run_json("learn", "--home", tmp_path)["points"]["action"]["tuning"]["temperatures"].values()
        return temperature

    assert record_and_learn(0) == pytest.approx(math.log(99) / math.log(3), rel=0.08)
    assert harness.decide("action", "next", ["left", "right"]).confidence == pytest.approx(0.75, abs=0.02)
    # These answers were recorded with the first temperature applied.
    assert record_and_learn(200) == pytest.approx(math.log(99) / math.log(3), rel=0.04)
    assert len(remote.received) == 401


def visit(n, asks_first=False):
    email, item = f"reader{n}@example.org", f"X-{10_000 + n}"
    return [
        {"role": "system", "content": SYSTEM},
        user(f"Is {item} in? My email is {email}."),
        *step("find_member", {"member": "known"}, email=email),
        *[says("Shall I look?"), user("Please.")] * asks_first,
        *step(secret(item, SHELVES), {"shelf": "lent"}, item=item),
        says("It is lent."),
    ]


def librarian(state, text, options):
    if "Which tool" not in text:
        return sure_of(next(option for option in options if ("@" if "email" in text else "X-") in option), options)
    return sure_of(
        "(none)" if "shelf" in state else secret(state, SHELVES) if "known" in state else "find_member", options
    )


def learn_visits(home, **how):
    logs = write_logs(home / "logs.jsonl", (visit(n, **how) for n in range(40)), tools=TOOLS)
    return run_json("learn", logs, "--home", home, "--read-only", "find_*,get_*")


def after(messages):
    return {"model": "gpt-4o", "tools": TOOLS, "messages": visit(900)[:messages]}


def test_whole_calls_go_to_the_learned_decider_then_the_second_then_the_llm(remote, tmp_path):
    remote.judge, alone = librarian, learn_visits(tmp_path)
    configure(tmp_path, remote, True, tool={}, argument={})
    harness = Harness(tmp_path)
    assert harness.before_llm(after(2)).reason == "unproven"
    chained = learn_visits(tmp_path)
    assert alone["calls_saved"] < 40 and (chained["calls_saved"], chained["wasted"]) == (66.7, 0)
    remote.received.clear()
    assert calls_of(harness.before_llm(after(2))) == [("find_member", {"email": "reader900@example.org"})]
    assert remote.received == []
    assert calls_of(harness.before_llm(after(4))) == [(secret("10900", SHELVES), {"item": "X-10900"})]
    assert not harness.before_llm(after(6)).local
    harness.flush()
    (made, *_) = json.loads(rows(tmp_path, "SELECT answer FROM steps WHERE local = 1 ORDER BY at")[1]["answer"])[
        "proposals"
    ]
    # The script is never wrong, so its fitted temperature makes it surer than the 0.99 that it says.
    assert made["sources"] == {"item": "remote"} and made["tool_confidence"] > 0.995
    remote.errors, request = [400], after(4)
    verdict = harness.before_llm(request)
    assert (verdict.reason, verdict.request) == ("failure", request)


def test_a_second_decider_that_wastes_calls_is_not_asked_and_costs_the_first_nothing(remote, tmp_path):
    remote.judge = lambda s, text, o: sure_of("get_map", o) if "Which tool" in text else librarian(s, text, o)
    configure(tmp_path, remote, tool={}, argument={})
    assert learn_visits(tmp_path)["calls_saved"] == pytest.approx(33.3)
    assert "The chain stops after 1 decider" in run("status", "--home", tmp_path).output
    remote.received.clear()
    harness = Harness(tmp_path)
    assert [harness.before_llm(after(messages)).local for messages in (2, 4)] == [True, False]
    assert remote.received == []


def test_a_second_decider_does_not_call_ahead_where_the_agent_asks_first(remote, tmp_path):
    remote.judge = librarian
    configure(tmp_path, remote, tool={}, argument={})
    learn_visits(tmp_path, asks_first=True)
    harness = Harness(tmp_path)
    assert [harness.before_llm(after(messages)).local for messages in (2, 4)] == [True, False]


def test_bench_scores_a_chain_and_measures_order_bias(remote, tmp_path):
    remote.judge = librarian
    configure(tmp_path, remote)
    logs = write_logs(tmp_path / "logs.jsonl", map(visit, range(24)), tools=TOOLS)

    def tool_row(decider):
        options = "--home", tmp_path, "--decider", decider, "--read-only", "none", "--order-bias"
        return run_json("bench", "l2", logs, *options)["tables"]["questions"][0]

    assert tool_row("learned")["accuracy"] < 85 and tool_row("learned,remote")["accuracy"] > 95
    assert tool_row("remote")["order_flips"] == 0
    remote.judge = lambda state, text, options: sure_of(options[0], options)
    assert tool_row("remote")["order_flips"] > 60
