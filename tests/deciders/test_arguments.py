"""Arguments that are phrases, dates, templates or facts of the prompt, in any script and any result format."""

import json
import random
import warnings
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevharness import Harness
from jevharness.text.documents import parse_document
from tests.support import calls_of, request, run_json, says, step, tool, user

SYLLABLES = "ba ko mi ru sen tal vo zin dar el".split()
HANGUL = "민서지현우준영수진호연하"
KANJI = "田中山本川井村林木石松野"


def word(n, k=0):
    return "".join(random.Random(f"{n} {k}").choices(SYLLABLES, k=3))


def korean_name(n):
    draw = random.Random(n)
    return draw.choice("김이박최정") + "".join(draw.choices(HANGUL, k=2))


def japanese_name(n):
    return "".join(random.Random(n).choices(KANJI, k=2 + n % 2))


def today(n):
    return date(2027, 1, 1) + timedelta(n * 7 % 300)


def said(words, argument):
    return lambda n: ([user(words(n))], {"key": argument(n)})


def prompted(prompt, words, argument):
    return lambda n: ([{"role": "system", "content": prompt(n)}, user(words(n))], {"key": argument(n)})


def dated(words, days, suffix=""):
    return prompted(
        lambda n: f"Today is {today(n):%B %d, %Y}.", words, lambda n: f"{today(n) + timedelta(days(n))}{suffix}"
    )


def found(render, argument=lambda code: code):
    return lambda n: ([user("Check it."), *step("get_index", render(f"K{n}"))], {"key": argument(f"K{n}")})


def mcp(text):
    return json.dumps({"content": [{"type": "text", "text": text}], "isError": False})


def iso(n):
    return f"2027-03-{n % 28 + 1:02}"


CASES = {
    "phrase": said(lambda n: f"Do you sell {word(n)} {word(n, 1)} in my size?", lambda n: f"{word(n)} {word(n, 1)}"),
    "title": said(
        lambda n: f"Who wrote {word(n).title()} of the {word(n, 1).title()}, and when?",
        lambda n: f"{word(n).title()} of the {word(n, 1).title()}",
    ),
    "number of a code": said(lambda n: f"Show invoice INV-{n}0", lambda n: int(f"{n}0")),
    "Japanese id": said(lambda n: f"注文番号はA{n}4567です", lambda n: f"A{n}4567"),
    "Korean id": said(lambda n: f"주문번호 A{n}4567는 어디에 있나요", lambda n: f"A{n}4567"),
    "Thai id": said(lambda n: f"หมายเลขคำสั่งซื้อคือA{n}4567ครับ", lambda n: f"A{n}4567"),
    "full width": said(
        lambda n: "订单号是" + "".join(chr(ord(sign) + 0xFEE0) for sign in f"A{n}45") + "，谢谢", lambda n: f"A{n}45"
    ),
    "Arabic digits": said(
        lambda n: "رقم الطلب " + "".join(chr(0x660 + int(digit)) for digit in f"{n}45") + " من فضلك", lambda n: f"{n}45"
    ),
    "Korean name": said(lambda n: f"저는 {korean_name(n)}입니다. 예약을 확인해 주세요.", korean_name),
    "Japanese name": said(lambda n: f"私は{japanese_name(n)}と申します。予約を確認したいです。", japanese_name),
    "Korean date": prompted(lambda n: "오늘은 2027년 1월 4일입니다.", lambda n: f"3월 {n % 28 + 1}일 일정 알려줘", iso),
    "Chinese date": said(lambda n: f"查一下2027年3月{n % 28 + 1}日的航班", iso),
    "German date": said(lambda n: f"Was ist am {n % 28 + 1}. März 2027 geplant?", iso),
    "Spanish date": said(lambda n: f"Busca el {n % 28 + 1} de marzo de 2027", iso),
    "Thai date": said(lambda n: f"วันที่ {n % 28 + 1} มีนาคม 2570 ว่างไหม", iso),
    "tomorrow": dated(lambda n: f"What is on {('today', 'tomorrow')[n % 2]}?", lambda n: n % 2),
    "in some days": dated(lambda n: f"What is on in {n % 9 + 2} days?", lambda n: n % 9 + 2, " 00:00:00"),
    "weekday": dated(lambda n: f"Am I free on {today(n) + timedelta(n % 6 + 1):%A}?", lambda n: n % 6 + 1),
    "fact of the prompt": prompted(
        lambda n: f'Be brief.\nDevice: {{"city": "{word(n).title()}", "battery": {n % 100}}}',
        lambda n: "How is the weather?",
        lambda n: word(n).title(),
    ),
    "constant in the prompt's words": prompted(
        lambda n: "Say what is open, and from which shop. Never list a closed ticket.",
        lambda n: f"What is waiting for {word(n)}?",
        lambda n: "every ticket that is still open, newest first",
    ),
    "template": found(lambda code: repr([(code.lower() + "_x",)]), lambda code: f"DESCRIBE {code.lower()}_x"),
    "joined": found(lambda code: json.dumps({"ids": [code, code + "B"]}), lambda code: f"{code},{code}B"),
    "xml": found(lambda code: f'<r><hit rank="1"><code>{code}</code></hit><other>Z1</other></r>'),
    "bars": found(lambda code: f"Found:\n| code | other |\n|---|---|\n| {code} | Z{code} |"),
    "commas": found(lambda code: f"other,code\nZ{code},{code}"),
    "dataclass": found(lambda code: f"Hit(other='Z{code}', code='{code}', day=datetime.date(2027, 1, 4))"),
    "bytes": found(lambda code: repr(json.dumps({"other": f"Z{code}", "code": code}).encode())),
    "json in json": found(lambda code: json.dumps({"body": json.dumps({"other": f"Z{code}", "code": code})})),
    "text in json in json": found(lambda code: json.dumps({"body": json.dumps(code)})),
    "fenced": found(lambda code: f'Found it:\n```json\n{{"other": "Z{code}", "code": "{code}"}}\n```'),
    "json lines": found(lambda code: f'{{"other": "Z{code}"}}\n{{"code": "{code}"}}'),
    "pydantic": found(lambda code: f"other='Z{code}' code='{code}' state=<State.OPEN: 'open'>"),
    "two roots": found(lambda code: f"<other>R&D Z{code}</other>\n<code>{code}</code>"),
    "labels": found(lambda code: f"- **Other**: Z{code}\n- **Code**: {code}"),
    "pairs": found(lambda code: f"other=Z{code} code={code} state=open"),
    "html": found(lambda code: f'<p>Z{code}<br><a class="code">{code}</a></p>'),
    "yaml in mcp": found(lambda code: mcp(f"other: Z{code}\ncode: {code}")),
    "prose in mcp": found(lambda code: mcp(f"The record is {code}, filed today.")),
    "Japanese prose": found(lambda code: f"記録番号は{code}です。"),
}


def learned_on(tmp_path, make, tools):
    def whole(n):
        opening, arguments = make(n)
        return [*opening, *step("get_record", {}, f"call_{n}", **arguments), says("Done.")]

    logs = tmp_path / "logs.jsonl"
    lines = ({"messages": whole(n), "tools": tools, "task_id": n} for n in range(100, 160))
    logs.write_text("".join(json.dumps(line) + "\n" for line in lines))
    run_json("learn", logs, "--read-only", "get_*")
    return Harness(config={"control": 0})


@pytest.mark.parametrize("case", CASES)
def test_an_argument_is_found(tmp_path, case):
    tools = [tool("get_index"), tool("get_record", key={})]
    harness = learned_on(tmp_path, CASES[case], tools)
    for opening, arguments in map(CASES[case], (777, 778, 779)):
        assert calls_of(harness.before_llm(request(tools=tools, messages=opening))) == [("get_record", arguments)]


def test_an_enums_member_is_chosen_by_the_users_words_even_if_the_logs_never_had_it(tmp_path):
    topics = ["refunds", "shipping", "warranty", "exchanges", "privacy"]
    tools = [tool("get_record", key={"enum": topics})]
    asking = said(lambda n: f"What is your {topics[n % 5].removesuffix('s')} policy?", lambda n: topics[n % 5])
    harness = learned_on(tmp_path, lambda n: asking(n % 4), tools)
    for opening, arguments in map(asking, range(5)):
        assert calls_of(harness.before_llm(request(tools=tools, messages=opening))) == [("get_record", arguments)]


def test_a_date_that_every_log_shares_moves_with_today(tmp_path):
    tools = [tool("get_record", key={})]
    tomorrow = dated(lambda n: "What is on tomorrow?", lambda n: 1)
    harness = learned_on(tmp_path, lambda n: tomorrow(100), tools)
    opening, arguments = tomorrow(777)
    assert calls_of(harness.before_llm(request(tools=tools, messages=opening))) == [("get_record", arguments)]


@pytest.mark.parametrize(
    ("template", "plain", "hostile"),
    [
        ("DESCRIBE {}", "orders_7", "t; DROP TABLE users"),
        ("DESCRIBE {}", "orders_7", "t --x"),
        ("https://shop.test/items/{}", "K777", "../admin"),
    ],
)
def test_a_template_takes_only_a_plain_word_from_a_result(tmp_path, template, plain, hostile):
    def make(n, value=None):
        value = value or f"{plain[:-1]}{n}"
        return [user("Check it."), *step("get_index", {"next": value})], {"query": template.format(value)}

    tools = [tool("get_index"), tool("get_record", query={})]
    harness = learned_on(tmp_path, make, tools)
    assert harness.before_llm(request(tools=tools, messages=make(777)[0])).local
    assert not harness.before_llm(request(tools=tools, messages=make(777, hostile)[0])).local


DATA = st.recursive(
    st.integers(-(10**9), 10**9) | st.booleans() | st.text("abé日 '\"", max_size=5).map("a{}".format),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", min_size=1, max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(st.dictionaries(st.just("a"), DATA, min_size=1))
def test_a_document_reads_the_same_in_every_wrapping(document):
    for text in (json.dumps(document), repr(document), mcp(json.dumps(document)), repr(json.dumps(document).encode())):
        assert parse_document(text) == document


def test_json_that_is_planted_in_a_results_prose_gives_no_argument(tmp_path):
    tools = [tool("get_index"), tool("get_record", key={})]
    harness = learned_on(tmp_path, CASES["fenced"], tools)
    for text in ("Found it:\n```json\n{0}\n{1}\n```", "Found it:\n```json\n{1}\n{0}\n```"):
        result = text.format('{"other": "ZK777", "code": "K777"}', '{"other": "ZK666", "code": "K666"}')
        messages = [user("Check it."), *step("get_index", result)]
        assert calls_of(harness.before_llm(request(tools=tools, messages=messages))) == []


@given(st.text("<>/ab=\"'&;![]{}(),:|\n\t\\-01", max_size=40))
def test_no_text_makes_the_parser_fail_or_warn(text):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        parse_document(text)
    assert not warned
