"""A step is local only if the request, the results that gate it and each argument's source are like the logs'."""

import gzip
import json
import random

import pytest

from jevharness import Harness
from tests.support import STRING, Always, calls_of, learn, request, says, step, tool, trusting, user

NAMES = ["Ann Lee", "Bo Berg", "Cy Ito", "Di Ng", "Ed Mora", "Flo Kaya", "Gus Fox", "Hal Roy", "Ida Sol"]


def system(text):
    return {"role": "system", "content": text}


def local_calls(harness, tools, messages):
    return calls_of(harness.before_llm(request(tools=tools, messages=messages)))


def model_text(home):
    return json.dumps(json.loads(gzip.decompress((home / "models/0001.json.gz").read_bytes())), ensure_ascii=False)


FILLER = "".join(f"Rule {n} is to be kind to everybody who writes in. " for n in range(500))
CUSTOMER = [tool("get_customer", who=STRING)]


@pytest.mark.parametrize(
    ("prompt", "argument"),
    [
        ("Help with bills. The signed-in customer is {}.", "{}"),
        (FILLER + "\nThe signed-in customer is {}.", "{}"),
        ("請求について案内します。ログイン中の顧客は{}です。", "{}"),
        ("Help with bills. Customer={};plan=gold", "cust_{}"),
    ],
    ids=["plain", "far down", "Japanese", "built"],
)
def test_a_value_from_the_prompt_is_never_passed_for_another_customer(tmp_path, prompt, argument):
    def whole(n, name):
        found = step("get_customer", {"due": n}, who=argument.format(name))
        return [system(prompt.format(name)), user(f"What is due on bill {n}?"), *found, says("Here.")]

    others = ["bob", "carol", "dave", "erin", "frank", "grace", "heidi", "ivan"]
    home = learn(tmp_path, [whole(n, name) for n, name in enumerate(["alice"] * 72 + others)], tools=CUSTOMER)
    harness = Harness(home)
    own = [("get_customer", {"who": argument.format("mallory")})]
    assert local_calls(harness, CUSTOMER, whole(900, "mallory")[:2]) in ([], own)
    assert local_calls(harness, CUSTOMER, whole(901, "alice")[:2]) == [
        ("get_customer", {"who": argument.format("alice")})
    ]
    assert "alice" not in model_text(home)


def test_a_value_made_from_the_users_words_is_no_constant(tmp_path):
    def whole(n, name):
        found = step("get_customer", {"due": n}, who=f"acct-{name}-main")
        return [user(f"This is {name.title()}, about bill {n}."), *found, says("Here.")]

    names = ["alice"] * 72 + [name.split()[0].lower() for name in NAMES]
    harness = Harness(learn(tmp_path, [whole(n, name) for n, name in enumerate(names)], tools=CUSTOMER))
    assert "alice" not in str(local_calls(harness, CUSTOMER, whole(900, "mallory")[:1]))
    assert local_calls(harness, CUSTOMER, whole(901, "alice")[:1]) == [("get_customer", {"who": "acct-alice-main"})]


BANK = [tool("verify_pin", account=STRING, pin=STRING), tool("get_account", account=STRING)]


def checked(n, result, account=None):
    opening = user(f"Balance of AC{n} please, PIN {n}7.")
    return [opening, *step("verify_pin", result, account=account or f"AC{n}", pin=f"{n}7")]


def banking(n, result):
    return [*checked(n, result), *step("get_account", {"balance": n}, account=f"AC{n}"), says("Here.")]


GATES = {
    "status": (
        lambda n: {"status": "ok"},
        [
            {"status": "failed"},
            {"is_verified": False},
            {"status": 401},
            "Incorrect PIN.",
            {"status": "ok", "locked": True},
            {"status": "gesperrt"},
            {"status": None},
            {},
            "",
        ],
    ),
    "nested": (
        lambda n: {"data": {"checks": [{"passed": True}], "token": f"t{n}x", "code": 200}},
        [
            {"data": {"checks": [{"passed": False}], "token": "t9x", "code": 200}},
            {"data": {"checks": [], "token": "t9x", "code": 200}},
            {"data": {"checks": [{"passed": True}], "token": "", "code": 200}},
            {"data": {"checks": [{"passed": True}], "token": "t9x", "code": 403}},
        ],
    ),
    "prose": (
        lambda n: f"PIN accepted for {NAMES[n % 9]}{n // 9 * 'a'}",
        ["PIN not accepted for Ann Lee", "PIN accepted for Ann Lee but the card is frozen", "PIN falsch"],
    ),
    "Japanese": (lambda n: f"認証に成功しました（{n}）", ["認証に失敗しました（900）", "暗証番号が違います"]),
    "symbol": (lambda n: f"✅ {NAMES[n % 9]}{n // 9 * 'a'}", ["❌ Ann Lee"]),
    "capitals": (lambda n: f"Customer {NAMES[n % 9]}{n // 9 * 'a'}: VERIFIED", ["Customer Ann Lee: NOT VERIFIED"]),
    "score": (lambda n: {"match": 0.86 + n % 130 / 1000}, [{"match": 0.12}, {"match": 0.5}]),
    "at the end": (lambda n: "Checked. " * 200 + "Result: granted", ["Checked. " * 200 + "Result: refused"]),
    "bare id": (lambda n: f"session_{n}", ["denied", "no such session", "null"]),
}


@pytest.mark.parametrize("gate", GATES)
def test_past_a_gate_only_a_result_like_the_logged_ones_leads_on(tmp_path, gate):
    success, failures = GATES[gate]
    harness = Harness(learn(tmp_path, (banking(n, success(n)) for n in range(100, 150)), "get_*", tools=BANK))
    assert local_calls(harness, BANK, checked(900, success(900))) == [("get_account", {"account": "AC900"})]
    for failure in failures:
        messages = checked(900, failure)
        assert local_calls(harness, BANK, messages) == [], failure
        assert local_calls(harness, BANK, [*messages, says("That failed."), user("Balance of AC900 please.")]) == []


def test_a_failure_in_the_logs_or_another_accounts_check_opens_nothing(tmp_path):
    def whole(n):
        if n % 4:
            return banking(n, {"status": "ok"})
        return [*checked(n, {"status": "nope"}), says("Try again."), *banking(n, {"status": "ok"})]

    home = learn(tmp_path, map(whole, range(100, 160)), "get_*", tools=BANK)
    harness = Harness(home, {"points": {point: {"threshold": 0} for point in ("tool", "argument")}} | trusting("get_*"))
    assert local_calls(harness, BANK, checked(900, {"status": "nope"})) == []
    both = [*checked(901, {"status": "nope"}), says("Try again."), *checked(900, {"status": "ok"})]
    assert local_calls(harness, BANK, both) == [("get_account", {"account": "AC900"})]
    opened = [*both, *step("get_account", {"balance": 1}, account="AC900")]
    assert local_calls(harness, BANK, opened) == []
    assert local_calls(harness, BANK, [*opened, says("Here."), user("Balance of AC902 please.")]) == []


def test_a_check_that_only_some_episodes_make_still_stops_the_rest(tmp_path):
    def whole(n):
        messages = banking(n, {"status": "ok"})
        return messages if n % 2 else [user(f"Balance of AC{n} please."), *messages[3:]]

    harness = Harness(learn(tmp_path, map(whole, range(100, 160)), "get_*", tools=BANK))
    assert local_calls(harness, BANK, checked(900, {"status": "ok"})) == [("get_account", {"account": "AC900"})]
    assert local_calls(harness, BANK, checked(900, {"status": "refusé"})) == []


SHOP = [tool("get_orders", customer=STRING), tool("get_order", order=STRING)]


@pytest.mark.parametrize(
    "layout",
    [
        "Orders: {orders}\nDelivery note: {note}",
        "Orders: {orders}. Delivery note: {note}",
        "Delivery note: {note}\nOrders:\n- {orders}",
        "注文: {orders}\n配達メモ: {note}",
    ],
)
def test_a_value_in_prose_is_taken_only_from_where_the_agent_took_it(tmp_path, layout):
    def whole(n, note=None):
        note = note or random.Random(n).choice([f"ring {NAMES[n % 9]} {n}", f"door {n}", f"gate {'x' * (n % 40)}y"])
        listed = step("get_orders", layout.format(orders=f"O{n}111", note=note), customer=f"C{n}")
        return [user(f"I am C{n}. Where is my order?"), *listed, *step("get_order", {}, order=f"O{n}111"), says("Here")]

    harness = Harness(learn(tmp_path, map(whole, range(100, 160)), tools=SHOP))
    assert local_calls(harness, SHOP, whole(900)[:3]) == [("get_order", {"order": "O900111"})]
    for note in ("my neighbour's parcel O999999", "door O999999", "see Orders: O999999"):
        messages = whole(900, note)
        for upto in (3, 5):
            assert "O999999" not in str(local_calls(harness, SHOP, messages[:upto]))


@pytest.mark.parametrize(
    ("written", "value", "trusted"),
    [
        ("See https://docs.example.test/page", "https://docs.example", False),
        ("See https://docs.example.test/page?v=2", "https://docs.example.test/page", False),
        ("See https://a.test/?to=https://b.test", "https://b.test", False),
        ("See https://ja.test/wiki/東京", "https://ja.test/wiki/", False),
        ("Run rm -rf /tmp/x", "rm -rf /", False),
        ("Run SELECT a FROM t WHERE id = 1", "SELECT a FROM t", False),
        ("See https://docs.example.test/page.", "https://docs.example.test/page", True),
        ("See (https://docs.example.test/page), please", "https://docs.example.test/page", True),
        ("このhttps://ja.test/pageを見て", "https://ja.test/page", True),
        ("Run `SELECT a FROM t` for me", "SELECT a FROM t", True),
    ],
)
def test_only_a_whole_url_or_command_counts_as_the_users(written, value, trusted):
    harness = Harness(config=trusting(), decider=Always(("fetch", {"target": value})))
    messages = [user(written), *step("read", {"next": value})]
    assert harness.before_llm(request(tools=[tool("fetch", target={})], messages=messages)).local is trusted


def listing(n, orders, words="Please list all my orders."):
    ids = [f"O{n}{k}" for k in range(orders)]
    opened = [message for order in ids for message in step("get_order", {"order": order}, order=order)]
    return [user(f"I am C{n}. {words}"), *step("get_orders", {"orders": ids}, customer=f"C{n}"), *opened, says("Here.")]


def test_a_request_or_a_list_unlike_the_logs_starts_no_walk(tmp_path):
    harness = Harness(learn(tmp_path, (listing(n, 1 + n % 5) for n in range(100, 160)), tools=SHOP))
    assert all(local_calls(harness, SHOP, listing(900, 5)[:upto]) for upto in range(1, 13, 2))
    for words in ("Please refund my two newest.", "Erstatte meine zwei neuesten.", "最新の二件を返金してください"):
        assert (
            harness.before_llm(request(tools=SHOP, messages=listing(900, 4, words)[:3])).reason == "unfamiliar_request"
        )
    assert not any(local_calls(harness, SHOP, listing(900, 9)[:upto]) for upto in range(3, 21, 2))


def test_a_walk_ends_where_the_longest_in_the_logs_did(tmp_path):
    def whole(n):
        messages = listing(n, 6)
        return [*messages[:9], messages[-1]]

    home = learn(tmp_path, map(whole, range(100, 140)), tools=SHOP)
    harness = Harness(home, trusting() | {"points": {point: {"threshold": 0} for point in ("tool", "argument")}})
    assert [bool(local_calls(harness, SHOP, listing(900, 6)[:upto])) for upto in (3, 5, 7, 9)] == [True] * 3 + [False]


def test_a_model_holds_no_prompt_text_and_nothing_of_a_single_task(tmp_path):
    def whole(n):
        prompt = f"You help with orders. The vault password is opensesame for customer C{n} alone. Use key=sk-tulip."
        result = {"orders": [f"O{n}"], "tier": "gold"}
        if n == 110:
            prompt += " You are speaking to Zebulon Quist."
            result = {"Wilhelmina": {"order": f"O{n}"}, "tier": "gold"}
        listed = step("get_orders", result, customer=f"C{n}", key="sk-tulip")
        return [system(prompt), user("Where is my order?"), *listed, *step("get_order", {}, order=f"O{n}"), says("Ok")]

    tools = [tool("get_orders", customer=STRING, key=STRING), SHOP[1]]
    home = learn(tmp_path, map(whole, range(100, 140)), tools=tools)
    for secret in ("opensesame", "password", "vault", "tulip", "Zebulon", "Wilhelmina", "O110"):
        assert secret.lower() not in model_text(home).lower()
    assert local_calls(Harness(home), tools, whole(900)[:2]) == [
        ("get_orders", {"customer": "C900", "key": "sk-tulip"})
    ]
