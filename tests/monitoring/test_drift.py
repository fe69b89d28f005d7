"""Stepping back when the world changes, and moving between models."""

import json
import random
import time

import pytest

from jevharness import Harness
from tests.points.test_decide import case, record
from tests.support import SYSTEM, completion, episode, play, request, rows, run, run_json, says, write_logs

HALF = {"tools": {"read_only": ["get_*", "find_*"]}, "control": 0.5}


def settle(home):
    """An episode counts once it has been idle for twice the longest pause within one, which load can stretch."""
    spans = rows(home, "SELECT max(at) - min(at) AS span FROM steps GROUP BY episode")
    time.sleep(0.4 + 2 * max((row["span"] for row in spans), default=0))


def status(home):
    settle(home)
    result = run("status", "--home", home, "--json")
    return result.exit_code, json.loads(result.stdout)


def serve(harness, make, numbers):
    """The LLM does what the recording does; a local call that is not in it gets a result all the same."""
    for n in numbers:
        rest, history = make(n)[2:], make(n)[:2]
        with harness.episode(f"e{n}"):
            while rest:
                verdict = harness.before_llm(request(messages=list(history)))
                if verdict.local:
                    message = verdict.reply["choices"][0]["message"]
                    (call,) = message["tool_calls"]
                    source = rest if rest[0].get("tool_calls", [{}])[0].get("function") == call["function"] else None
                    result = rest[1]["content"] if source else "{}"
                    history += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
                    rest = rest[2:] if source else rest
                else:
                    harness.after_llm(verdict, completion(rest[0]))
                    history, rest = history + rest[:2], rest[2:]
    harness.flush()


def without_opening_the_loan(n):
    return episode(n)[:6] + episode(n)[8:]


def test_steady_traffic_raises_no_alarm(home):
    serve(Harness(home, HALF), episode, range(100, 300))
    code, found = status(home)
    assert (code, found["mode"], found["alarms"]) == (0, "live", [])


def test_waste_in_the_control_group_demotes_that_tool_on_every_replica_until_learn(home, either_journal):
    harness = Harness(home, HALF)
    serve(harness, episode, range(100, 140))
    serve(harness, without_opening_the_loan, range(140, 220))
    code, found = status(home)
    assert (code, [(alarm["what"], alarm["signal"]) for alarm in found["alarms"]]) == (3, [("get_loan", "waste")])
    assert "get_loan: waste 100% over the last" in run("status", "--home", home).stdout
    assert [verdict.reason for verdict in play(Harness(home), episode(900))[:3]] == ["accepted", "accepted", "demoted"]
    relearned = run_json("learn", "--home", home)
    assert "get_loan" not in relearned["profiles"][0]["tools"]
    assert status(home)[0] == 0
    assert [verdict.local for verdict in play(Harness(home), without_opening_the_loan(901))] == [
        True,
        True,
        False,
        False,
    ]


def test_errors_after_local_calls_demote_the_tool_in_a_running_process(home):
    def failing(n):
        return [*episode(n)[:5], episode(n)[5] | {"content": "Error: use get_patron"}, says("Sorry.")]

    harness = Harness(home)
    serve(harness, failing, range(100, 115))
    settle(home)
    serve(harness, failing, [115])
    assert harness.before_llm(request()).reason != "accepted"
    assert [(alarm["what"], alarm["signal"]) for alarm in status(home)[1]["alarms"]] == [("get_member", "tool errors")]


def test_a_collapse_of_the_accept_rate_demotes_the_point(home):
    def by_card(n):
        return [episode(n)[0], {"role": "user", "content": f"Renew it, card {n}."}, *episode(n)[8:]]

    serve(Harness(home), by_card, range(100, 160))
    assert [alarm["signal"] for alarm in status(home)[1]["alarms"]] == ["accept rate"]
    assert Harness(home).before_llm(request()).reason == "demoted"


def test_wrong_answers_demote_a_point(tmp_path):
    (tmp_path / "jevharness.yaml").write_text("points: {action: {mode: cascade}}")
    harness, rng = record(tmp_path, "action", 150), random.Random(1)
    run_json("learn", "--home", tmp_path)
    for _ in range(10):
        state, options, right = case("action", rng)
        harness.label(harness.decide("action", state, options), next(each for each in options if each != right))
    harness.flush()
    assert [alarm["what"] for alarm in status(tmp_path)[1]["alarms"]] == ["the point action"]
    decision = Harness(tmp_path).decide("action", state, options)
    assert (decision.reason, decision.decided) == ("demoted", False)


def test_status_shows_a_changed_prompt_with_the_cure(home):
    harness = Harness(home)
    play(harness, episode(1, SYSTEM + " Be brief."))
    harness.flush()
    shown = run("status", "--home", home)
    assert shown.exit_code == 0
    assert "The system prompt changed since `learn`: 5 steps" in shown.stdout and "goes live by itself" in shown.stdout


def test_learn_keeps_a_better_model_and_rollback_reaches_running_processes(home, tmp_path):
    harness, few = Harness(home), write_logs(tmp_path / "few.jsonl", map(episode, range(100, 108)))
    assert "Kept the current decider" in run("learn", few, "--home", home).stdout
    assert harness.before_llm(request()).local
    assert run_json("learn", few, "--home", home, "--force")["model"] == 2
    assert not harness.before_llm(request()).local
    assert run("rollback", "--home", home).exit_code == 0
    assert harness.before_llm(request()).local
    assert [run("rollback", *version, "--home", home).exit_code for version in ([], [7], [2])] == [1, 1, 0]


def test_learn_replaces_a_model_that_the_new_logs_contradict(home, tmp_path):
    changed = write_logs(tmp_path / "new.jsonl", map(without_opening_the_loan, range(100, 130)))
    assert run_json("learn", changed, "--home", home)["model"] == 2


@pytest.mark.parametrize(
    ("count", "loss", "verdict"), [(20, 0, "too early to say"), (300, 0, "non-inferior"), (300, 0.3, "worse")]
)
def test_the_control_group_gives_a_live_comparison(home, count, loss, verdict):
    harness, rng = Harness(home, HALF), random.Random(0)
    for n in range(count):
        with harness.episode(f"e{n}") as named:
            assisted = any(each.local for each in play(harness, episode(n)))
            named.outcome(success=not assisted or rng.random() >= loss)
    harness.flush()
    compared = run_json("report", "--home", home)["measured"]["comparison"]
    assert compared["success"]["verdict"] == verdict
    # A loss raises an alarm. That can cut one episode's local steps short, and later ones are in neither group.
    assert compared["measures"]["llm_calls"]["saved"] == pytest.approx(0.6, abs=0.02 if loss else 0)
    assert loss or compared["episodes"] + compared["control_episodes"] == count


def test_a_named_episode_in_the_control_group_is_left_alone_at_every_point(remote, home):
    harness, seen = Harness(home, remote.settings(action="replace") | HALF), set()
    for n in range(20):
        with harness.episode(f"e{n}"):
            seen.add((harness.before_llm(request(2)).local, harness.decide("action", "pick a", ["a", "b"]).decided))
    assert seen == {(True, True), (False, False)}
