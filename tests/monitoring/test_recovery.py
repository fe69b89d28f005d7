"""Savings come back by themselves after a change, and evidence from shadow adds to that from the logs."""

import json
import random
from itertools import pairwise

import pytest

from jevharness import Harness
from tests.support import STRING, SYSTEM, TOOLS, completion, episode, learn, request, run_json, says, step, tool, user


def call_of(message):
    return json.dumps(message.get("tool_calls", [{}])[0].get("function"))


def serve(harness, messages, **changes):
    """An agent loop whose LLM leaves out the lookups that were made locally. Gives the names of those."""
    results = {
        call_of(message): result["content"] for message, result in pairwise(messages) if message.get("tool_calls")
    }
    history, made, local = [], set(), []
    for message in messages:
        if (message["role"] == "tool" and history[-1].get("tool_calls")) or message["role"] in ("system", "user"):
            history.append(message)
        while message["role"] == "assistant" and call_of(message) not in made:
            verdict = harness.before_llm(request(messages=list(history)) | changes)
            if not verdict.local:
                harness.after_llm(verdict, completion(message))
                history.append(message)
                break
            reply = verdict.reply["choices"][0]["message"]
            (call,) = reply["tool_calls"]
            made.add(key := call_of(reply))
            local.append(call["function"]["name"])
            history += [reply, {"role": "tool", "tool_call_id": call["id"], "content": results.get(key, "{}")}]
    harness.flush()
    return local


def with_new_field(n):
    messages = episode(n)
    messages[5] |= {"content": json.dumps(json.loads(messages[5]["content"]) | {"branch": "north"})}
    return messages


REWORDED = [*TOOLS[:2], tool("get_loan", "Fetch one loan, with its due date.", loan_id=STRING), TOOLS[3]]


@pytest.mark.parametrize(
    ("make", "changes"), [(with_new_field, {}), (episode, {"tools": REWORDED})], ids=["new field", "reworded tool"]
)
def test_a_tool_that_was_held_back_comes_back_while_the_others_go_on(home, make, changes):
    harness = Harness(home)
    local = [serve(harness, make(n), **changes) for n in range(100, 128)]
    assert local[:20] == [["find_member", "get_member"]] * 20
    assert local[-1] == serve(Harness(home), episode(900)) == ["find_member", "get_member", "get_loan"]
    assert not harness.failures


def test_a_result_that_the_llm_does_not_go_on_from_stays_a_stop(home):
    harness = Harness(home)
    for n in range(100, 145):
        assert "get_loan" not in serve(harness, [*with_new_field(n)[:6], says("That branch is closed.")])


def test_a_few_logs_and_a_few_fresh_episodes_prove_together_what_neither_does(tmp_path):
    def whole(n):
        messages = episode(n)
        return [*messages[:2], says("No.")] if n % 16 == 0 else [*messages[:4], says("Found.")]

    home = learn(tmp_path, map(whole, range(1, 17)))
    assert run_json("status", "--home", home)["mode"] == "shadow"
    harness = Harness(home)
    for n in (n for n in range(100, 120)):
        serve(harness, whole(n))
    (profile,) = run_json("status", "--home", home)["profiles"]
    assert (profile["calibrated"], profile["tasks"]) == (True, 36)


def test_after_an_edit_savings_climb_to_what_they_were(tmp_path):
    def whole(n, system=SYSTEM):
        draw = random.Random(n)
        member = f"M{n}"
        opening = [{"role": "system", "content": system}, user(f"I am {member}, about loan L-{n}.")]
        loan = step("get_loan", {"loan_id": f"L-{n}"}, loan_id=f"L-{n}") if draw.random() < 0.8 else []
        return [*opening, *step("get_member", {"member_id": member}, member_id=member), *loan, says("Here.")]

    harness = Harness(learn(tmp_path, map(whole, range(100, 300))))
    before = [serve(harness, whole(n)) for n in range(300, 340)]
    local = [serve(harness, whole(n, f"{SYSTEM} Be brief.")) for n in range(400, 620)]
    assert not any(local[:20]) and any(local[20:30])
    assert sum(map(len, local[-40:])) >= 0.95 * sum(map(len, before)) > 60
