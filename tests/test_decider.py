"""Where the learned decider can find an argument."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import STRING, calls_of, learn, request, says, step, tool, user

from jevharness import Harness

NAMES = ["Ann Lee", "Bo Berg", "Cy Ito", "Di Ng", "Ed Mora", "Flo Kaya", "Gus Fox"]


def from_result(render, argument=lambda code: code):
    return lambda n: ([user("Check it."), *step("get_index", render(f"K{n}"))], {"key": argument(f"K{n}")})


CASES = {
    "json": from_result(lambda code: json.dumps({"hit": {"code": code, "other": "Z1"}})),
    "yaml": from_result(lambda code: yaml.dump([{"code": code, "note": "x"}])),
    "python": from_result(lambda code: repr({"code": code})),
    "prose": from_result(lambda code: f"The record is {code}, filed today."),
    "bare": from_result(lambda code: code),
    "keys": from_result(lambda code: json.dumps({code: {"size": 1}})),
    "list": from_result(lambda code: json.dumps({"all": [code, code + "B"]}), lambda code: [code, code + "B"]),
    "lines": from_result(lambda code: f"Found these: Inn {code}\nLodge {code}\n", lambda c: [f"Inn {c}", f"Lodge {c}"]),
    "integer": lambda n: ([user(f"Ticket {n} please")], {"key": n}),
    "prefix": lambda n: ([user(f"Ticket T{n} please")], {"key": f"#T{n}"}),
    "quoted": lambda n: ([user(f"Find 'the {n} steps' for me")], {"key": f"the {n} steps"}),
    "date": lambda n: ([user(f"What is on March {n % 28 + 1}th, 2027? ({n})")], {"key": f"2027-03-{n % 28 + 1:02}"}),
    "several": lambda n: (
        [user(f"Hello There. My name is {NAMES[n % 7]} and my zip is 10{n}.")],
        dict(zip(("first", "last", "zip"), [*NAMES[n % 7].split(), f"10{n}"], strict=True)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_argument_is_found(tmp_path, case):
    def whole(n):
        opening, arguments = CASES[case](n)
        return [*opening, *step("get_record", {}, **arguments), says("Done.")]

    opening, arguments = CASES[case](777)
    tools = [tool("get_index"), tool("get_record", **{name: {} for name in arguments})]
    episodes = [whole(n) for n in range(100, 160)]
    for n, messages in enumerate(episodes):
        messages[0] = user(f"{messages[0]['content']} {'!' * n}")
    harness = Harness(learn(tmp_path, episodes, tools=tools))
    assert calls_of(harness.before_llm(request(tools=tools, messages=opening))) == [("get_record", arguments)]


def test_the_record_that_the_user_named_is_picked_from_a_list(tmp_path):
    things = ["Kettle", "Tent", "Drill", "Lamp", "Mat"]

    def whole(n):
        wanted = n * 7 // 3 % 5
        items = [{"name": thing, "sku": f"S{n}{k}"} for k, thing in enumerate(things)]
        found = step("get_basket", {"items": items}, basket=f"B{n}")
        opened = step("get_item", {}, sku=f"S{n}{wanted}")
        return [user(f"Tell me about the {things[wanted].lower()} in B{n}"), *found, *opened, says("Here.")]

    tools = [tool("get_basket", basket=STRING), tool("get_item", sku=STRING)]
    harness = Harness(learn(tmp_path, map(whole, range(100, 150)), tools=tools))
    for n in range(700, 705):
        verdict = harness.before_llm(request(tools=tools, messages=whole(n)[:3]))
        assert calls_of(verdict) == [("get_item", {"sku": f"S{n}{n * 7 // 3 % 5}"})]


HOSTILE = [
    "[" * 100_000,
    "- " * 10_000,
    "a: &a [x, x]\nb: [*a, *a]",
    "x" * 5_000_000,
    "{\ud800}",
    '{"member_id": 1e999}',
]


def test_no_result_or_message_makes_the_decider_fail(home):
    harness = Harness(home)

    def check(text):
        for messages in ([*request()["messages"][:2], *step("find_member", text, email="a@b.c")], [user(text)]):
            harness.before_llm(request(messages=[request()["messages"][0], *messages[-3:]]))
        assert harness.failures == {}

    for text in HOSTILE:
        check(text)
    given(st.text(alphabet="{}[]:,-'\"\n aA1@#.é İſ") | st.text())(check)()
