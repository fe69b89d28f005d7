"""Where the learned decider can find an argument."""

import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from jevharness import Harness
from jevharness.deciders.learned.spellings import essence, fields, nested, respell, spellings
from tests.support import STRING, calls_of, learn, request, says, step, tool, user

NAMES = ["Ann Lee", "Bo Berg", "Cy Ito", "Di Ng", "Ed Mora", "Flo Kaya", "Gus Fox"]


CITIES = [("Oslo", "OSL"), ("New York", "JFK"), ("Lima", "LIM"), ("Cape Town", "CPT"), ("Rome", "FCO")]


def route(n):
    return CITIES[n % 5], CITIES[(n + 1 + n // 5 % 4) % 5]


def from_result(render, argument=lambda code: code):
    return lambda n: ([user("Check it."), *step("get_index", render(f"K{n}"))], {"key": argument(f"K{n}")})


CASES = {
    "json": from_result(lambda code: json.dumps({"hit": {"code": code, "other": "Z1"}})),
    "yaml in braces": from_result(lambda code: f"{{code: {code}, at: 12:30, link: https://example.test/?a=1}}"),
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
    "numeric date": lambda n: ([user(f"On {n % 15 + 13}/03/2027 ({n})")], {"key": f"2027-03-{n % 15 + 13}"}),
    "upper case": lambda n: ([user(f"Booking ab{n}z please")], {"key": f"AB{n}Z"}),
    "snake case": lambda n: (
        [user(f"Ticket {n} is for {NAMES[n % 7]}")],
        {"key": NAMES[n % 7].lower().replace(" ", "_")},
    ),
    "punctuation": lambda n: (
        [user(f"Call (555) 010 0{n}" if n == 777 else f"Call 555-010-0{n}" if n % 2 else f"Call 5550100{n}")],
        {"key": f"555-010-0{n}"},
    ),
    "alias": lambda n: (
        [user("From {} to {}, {} seats".format(*(city for city, _ in route(n)), n))],
        dict(zip(("start", "end"), (code for _, code in route(n)), strict=True)),
    ),
    "one item": from_result(lambda code: json.dumps({"code": code}), lambda code: [code]),
    "column": from_result(lambda c: json.dumps([{"id": c, "n": 1}, {"id": c + "B", "n": 1}]), lambda c: [c, c + "B"]),
    "user's list": lambda n: ([user(f"Compare T{n} with T{n + 100}")], {"key": [f"T{n}", f"T{n + 100}"]}),
    "nested": lambda n: ([user(f"Ticket T{n} please")], {"key": {"where": {"id": f"T{n}"}, "full": True}}),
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


def test_what_the_user_wants_done_with_a_record_decides_whether_it_is_opened(tmp_path):
    things = ["Kettle", "Tent", "Drill", "Lamp", "Mat"]

    def whole(n):
        swapped, returned = random.Random(n).sample(range(5), 2)
        wishes = [f"Please swap my {things[swapped].lower()}.", f"Please refund my {things[returned].lower()}."]
        items = [{"name": thing, "sku": f"S{n}{k}"} for k, thing in enumerate(things)]
        found = step("get_basket", {"items": items}, basket=f"B{n}")
        opening = user(" ".join([f"It is B{n}.", *wishes[:: 1 if n % 2 else -1]]))
        return [opening, *found, *step("get_item", {}, sku=f"S{n}{swapped}"), says("Here.")], f"S{n}{swapped}"

    tools = [tool("get_basket", basket=STRING), tool("get_item", sku=STRING)]
    harness = Harness(learn(tmp_path, [whole(n)[0] for n in range(100, 160)], tools=tools))
    for messages, sku in map(whole, range(700, 706)):
        assert calls_of(harness.before_llm(request(tools=tools, messages=messages[:3]))) == [("get_item", {"sku": sku})]
        assert not harness.before_llm(request(tools=tools, messages=messages[:5])).local


def test_a_search_through_records_ends_at_the_one_that_holds_what_the_user_gave(tmp_path):
    def whole(n):
        lines, wanted = [f"L{n}{k}" for k in range(4)], random.Random(n).randrange(3)
        messages = [user(f"My number is 555-{n}-{wanted}000"), *step("get_lines", {"lines": lines})]
        for k in range(wanted + 1):
            messages += step("get_line", {"number": f"555-{n}-{k}000"}, line=lines[k])
        return [*messages, says("Here.")]

    tools = [tool("get_lines"), tool("get_line", line=STRING)]
    harness = Harness(learn(tmp_path, map(whole, range(100, 160)), tools=tools))
    for n in range(700, 706):
        messages = whole(n)
        verdicts = [harness.before_llm(request(tools=tools, messages=messages[:k])) for k in range(3, len(messages), 2)]
        expected = [[("get_line", {"line": f"L{n}{k}"})] for k in range(len(verdicts) - 1)]
        assert [calls_of(each) for each in verdicts[:-1]] == expected
        assert not verdicts[-1].local


def test_arguments_are_taken_from_one_record_however_many_there_are(tmp_path):
    def whole(n):
        legs = [{"code": f"F{n}{k}", "day": f"D{n * 3 + k * 7}"} for k in range(5)]
        checks = [message for leg in legs for message in step("get_status", {}, **leg)]
        return [user(f"Is trip {n} late?"), *step("get_trip", {"legs": legs}), *checks, says("No.")], legs

    tools = [tool("get_trip"), tool("get_status", code=STRING, day=STRING)]
    harness = Harness(learn(tmp_path, [whole(n)[0] for n in range(100, 140)], tools=tools))
    messages, legs = whole(777)
    for done in range(5):
        ((name, arguments),) = calls_of(harness.before_llm(request(tools=tools, messages=messages[: 3 + 2 * done])))
        assert name == "get_status" and arguments in legs[done:]


@given(st.from_regex(r"\(?[A-Z0-9]{1,4}\)?[ ._-][0-9]{2,5}", fullmatch=True))
def test_a_code_can_be_put_back_in_its_form(code):
    (form,) = [each for each in spellings(essence(code), code) if each.startswith("form")]
    assert respell(code.lower().replace("-", " "), form) == code
    assert respell(code + "1", form) == code + "1"


@given(
    st.dictionaries(st.text("ab."), st.recursive(st.integers(), lambda inner: st.dictionaries(st.text("ab."), inner)))
)
def test_nested_arguments_come_back_whole(arguments):
    assert nested(dict(fields(arguments))) == arguments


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
