"""`Harness.decide`: every point in each of its modes, hooks, labels, and learning from them."""

import asyncio
import json
import random
import sys

import pytest

from jevharness import ConfigError, Copy, Harness
from jevharness.calibration.cost_benefit import Case, cost_benefit_threshold, estimate_error_cost
from tests.proxy.test_proxy import send
from tests.support import rows, run, run_json
from tests.support.interfaces import serving

OPTIONS = ["north", "south", "east", "west"]
MODES = {
    "tool": "replace cascade assist guard",
    "argument": "replace cascade guard",
    "action": "replace cascade assist",
    "terminate": "replace cascade guard",
    "route": "cascade",
    "reflect": "trigger",
    "memory_write": "trigger",
    "memory_read": "trigger assist",
}
YES_NO = ("terminate", "route", "reflect", "memory_write")
PAIRINGS = [(point, mode) for point in MODES for mode in ("replace", "cascade", "assist", "guard", "trigger")]


def effect(decision):
    return decision.decided, decision.answer, decision.options, decision.approved, decision.fire


@pytest.mark.parametrize(("point", "mode"), PAIRINGS)
def test_each_mode_does_what_it_says_or_is_a_configuration_error(remote, point, mode):
    settings = remote.settings(**{point: {"mode": mode, "candidates": 1}})
    if mode not in MODES[point].split():
        with pytest.raises(ConfigError, match=f"points.{point}.mode: '{mode}' is not valid.*shadow"):
            Harness(config=settings)
        return
    harness = Harness(config=settings)
    options, right, wrong = (None, True, False) if point in YES_NO else (OPTIONS, "east", "west")
    state, everything = "pick yes" if point in YES_NO else "pick east", options or [True, False]
    sure, torn = (harness.decide(point, each, options, proposed=wrong) for each in (state, "no idea"))
    untouched = (False, None, everything, True, True)
    if mode in ("replace", "cascade"):
        assert effect(sure) == (True, right, everything, True, True)
        assert torn.decided if mode == "replace" else effect(torn) == untouched
    elif mode == "assist":
        assert effect(sure) == (False, None, [right], True, True)
    elif mode == "guard":
        assert (sure.approved, "rejected" in sure.objection, effect(torn)) == (False, True, untouched)
        assert harness.decide(point, state, options, proposed=right).approved
    else:
        assert (sure.fire, sure.answer, torn.fire) == (True, right, False)


@pytest.mark.parametrize("point", MODES)
def test_shadow_records_the_answer_changes_nothing_and_waits_for_nothing(remote, tmp_path, point):
    harness = Harness(tmp_path, remote.settings(**{point: "shadow"}))
    remote.awake.clear()
    assert effect(harness.decide(point, "pick east", OPTIONS, proposed="west")) == (False, None, OPTIONS, True, True)
    remote.awake.set()
    harness.flush()
    (row,) = rows(tmp_path, "SELECT * FROM decisions")
    assert (row["reason"], json.loads(row["probabilities"])["east"]) == ("shadow", pytest.approx(0.97))


@pytest.mark.parametrize("kind", ["jev", "logprobs"])
def test_typed_questions(remote, kind):
    harness = Harness(config=remote.settings(kind, argument="cascade"))
    assert harness.decide("argument", "pick 2", {1: "one", 2: "two"}).answer == 2
    assert harness.decide("argument", "pick no").answer is False
    assert harness.decide("argument", "Orders A-1 and B-2: pick B-2", Copy()).answer == "B-2"
    assert harness.decide("argument", "A-1, B-2 or C3? pick A-1", Copy(r"\w-\d")).options == ["A-1", "B-2"]
    assert harness.decide("argument", [{"role": "user", "content": "pick east"}], OPTIONS).answer == "east"
    assert asyncio.run(harness.adecide("argument", "pick west", OPTIONS)).answer == "west"
    assert harness.decide("argument", "nothing to copy", Copy(r"\d")).reason == "no_candidate"


def test_a_point_of_your_own(remote):
    harness = Harness(config=remote.settings(escalate={"mode": "trigger", "question": "Call a person?"}))
    assert [harness.decide("escalate", state).fire for state in ("pick yes", "pick no")] == [True, False]
    assert remote.received[0]["questions"]["escalate_0"]["instructions"] == "Call a person?"
    with pytest.raises(ValueError, match="no point 'escalade'"):
        harness.decide("escalade", "")
    with pytest.raises(ConfigError, match=r"points.rout is not a setting. Did you mean route\?"):
        Harness(config={"points": {"rout": {"mode": "cascade"}}})


def test_hooks_see_each_decision_and_may_veto_it(remote):
    harness, seen = Harness(config=remote.settings(action="replace")), []
    harness.before_decision(lambda question: "secret" not in question.state)
    harness.after_decision(lambda decision: seen.append(decision.answer))
    harness.after_decision(lambda decision: 1 / 0 if decision.answer == "north" else decision.answer != "west")
    states = ["pick east", "secret: pick east", "pick west", "pick north"]
    assert [harness.decide("action", state, OPTIONS).answer for state in states] == ["east", None, None, None]
    assert (seen, len(remote.received), harness.failures) == (["east", "west", "north"], 3, {"hook": 1})


@pytest.mark.parametrize("kind", ["jev", "logprobs"])
def test_a_remote_decider_is_retried_a_few_times_then_left_alone(remote, kind):
    harness = Harness(config=remote.settings(kind, action="replace"))
    remote.errors = [503, 429]
    assert harness.decide("action", "pick east", OPTIONS).answer == "east"
    remote.errors, remote.received = [401] + [500] * 99 + [401], []
    assert [harness.decide("action", "pick east", OPTIONS).reason for _ in range(8)] == ["failure"] * 8
    assert len(remote.received) == 1 + 4 * 3


@pytest.mark.parametrize(
    "judge", [lambda *_: {"up": 1.0}, lambda *_: {"east": 7.0}, None], ids=["unknown", "over 1", "hangs"]
)
def test_a_remote_decider_that_hangs_or_talks_nonsense_changes_nothing(remote, judge):
    remote.judge = judge
    if judge is None:
        remote.awake.clear()
    decision = Harness(config=remote.settings(deadline_ms=200, action="replace")).decide("action", "pick east", OPTIONS)
    assert (decision.reason, effect(decision)) == ("failure", (False, None, OPTIONS, True, True))


@pytest.mark.parametrize(("kind", "most"), [("jev", 255), ("logprobs", 20)])
def test_more_options_than_a_backend_takes_are_shortlisted(remote, kind, most):
    offered = []
    judge, remote.judge = remote.judge, lambda *asked: offered.append(len(asked[2])) or judge(*asked)
    options = [f"door{n}x" for n in range(600)]
    assert (
        Harness(config=remote.settings(kind, action="cascade")).decide("action", "pick door555x", options).answer
        == "door555x"
    )
    assert offered == [most]


@pytest.mark.parametrize("kind", ["jev", "logprobs"])
def test_a_providers_key_is_not_sent_to_another_server(remote, monkeypatch, kind):
    for name in ("OPENAI_API_KEY", "TYPESAFE_API_KEY", "MINE"):
        monkeypatch.setenv(name, f"key-{name}")
    settings = remote.settings(kind, action="replace")
    Harness(config=settings).decide("action", "?", OPTIONS)
    settings["deciders"]["remote"]["api_key_env"] = "MINE"
    Harness(config=settings).decide("action", "?", OPTIONS)
    assert [headers["authorization"] for _, headers, _ in remote.raw] == ["Bearer none", "Bearer key-MINE"]


def test_another_package_adds_a_decider_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text(
        "class Fixed:\n"
        "    def __init__(self, deadline_ms, choice): self.choice = choice\n"
        "    def answer(self, questions): return [{self.choice: 1.0} for _ in questions]\n"
    )
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[jevharness.deciders]\nfixed = acme:Fixed\n")
    settings = {
        "deciders": {"fixed": {"choice": "south"}},
        "points": {"action": {"mode": "replace", "decider": "fixed"}},
    }
    with pytest.raises(ConfigError, match="no decider 'fixed'"):
        Harness(config=settings)
    monkeypatch.syspath_prepend(tmp_path)
    assert Harness(config=settings).decide("action", "", OPTIONS).answer == "south"
    del sys.modules["acme"]


def case(point, rng):
    """A state, options and the right answer."""
    noise = " ".join(rng.sample("alpha beta gamma delta omega kappa sigma theta".split(), 3))
    if point in YES_NO:
        right = rng.random() < 0.5
        return f"Task {rng.random()}\n{noise} {'all tests pass' if right else 'two tests fail'}", None, right
    if point == "argument":
        right, other = (f"K{rng.randrange(10**6)}" for _ in range(2))
        return " ".join(rng.sample([f"not {other},", f"cancel {right},", noise], 3)), Copy(), right
    things = rng.sample([f"{a}{b}" for a in ("red", "old", "tin", "big") for b in ("key", "box", "map", "cup")], 4)
    return f"{noise}\nYou need the {things[0]}.", sorted(f"take {each}" for each in things), f"take {things[0]}"


def record(home, point, count, truth=lambda rng, right: right):
    harness, rng = Harness(home), random.Random(0)
    for _ in range(count):
        state, options, right = case(point, rng)
        harness.label(harness.decide(point, state, options), truth(rng, right))
    harness.flush()
    return harness


@pytest.mark.parametrize(("point", "mode"), [(point, mode) for point in MODES for mode in MODES[point].split()[-2:]])
def test_learn_trains_and_calibrates_every_point_from_labels(tmp_path, point, mode):
    (tmp_path / "jevharness.yaml").write_text(f"points: {{{point}: {{mode: {mode}, candidates: 1}}}}")
    harness, rng = record(tmp_path, point, 600 if point == "terminate" else 150), random.Random(1)
    assert harness.decide(point, *case(point, rng)[:2]).reason == "no_model"
    assert run_json("learn", "--home", tmp_path)["points"][point]["accuracy"] > 0.95
    if (point, mode) == ("memory_read", "trigger"):
        # Memory was needed every time, so there is nothing to tell apart.
        assert harness.decide(point, *case(point, rng)[:2]).reason == "not_calibrated"
        return
    for _ in range(20):
        state, options, right = case(point, rng)
        decision = harness.decide(point, state, options, proposed=right)
        if mode == "guard":
            wrong = next(option for option in decision.options if option != right)
            assert decision.approved and not harness.decide(point, state, options, proposed=wrong).approved
        elif mode == "cascade" and point in ("route", "terminate") and not right:
            assert not decision.answer
        else:
            assert {"assist": decision.options[0], "trigger": decision.fire}.get(mode, decision.answer) == right


@pytest.mark.parametrize(("point", "mode"), [("route", "cascade"), ("reflect", "trigger"), ("terminate", "guard")])
def test_labels_that_cannot_be_predicted_delegate_nothing(tmp_path, point, mode):
    (tmp_path / "jevharness.yaml").write_text(f"points: {{{point}: {{mode: {mode}}}}}")
    harness = record(tmp_path, point, 200, lambda rng, _: rng.random() < 0.5)
    assert point in run("learn", "--home", tmp_path).stdout
    assert harness.decide(point, "all tests pass", proposed=True).reason == "not_calibrated"


def test_what_the_llm_chose_is_a_label_only_in_episodes_that_succeed(tmp_path):
    harness, rng = Harness(tmp_path), random.Random(0)
    for n in range(30):
        with harness.episode(f"ticket-{n}"):
            state, options, right = case("action", rng)
            harness.taken(harness.decide("action", state, options), right)
    later = Harness(tmp_path)
    for n in range(20):
        later.episode(f"ticket-{n}").outcome(success=n < 12)
    harness.flush(), later.flush()
    assert run_json("learn", "--home", tmp_path)["points"]["action"]["examples"] == 12


def test_a_remote_decider_is_calibrated_from_its_answers_in_shadow(remote, tmp_path):
    def configure(mode, model="m"):
        settings = remote.settings(action={"mode": mode, "threshold": "auto"})
        settings["deciders"]["remote"]["model"] = model
        (tmp_path / "jevharness.yaml").write_text(json.dumps(settings))

    configure("shadow")
    harness = Harness(tmp_path)
    for n in range(60):
        harness.label(harness.decide("action", f"{n} pick east" if n % 6 else f"{n}", OPTIONS), "east")
        harness.flush()
    assert run_json("learn", "--home", tmp_path)["points"]["action"]["delegated"] == pytest.approx(50 / 60)
    assert len(remote.received) == 60
    configure("cascade")
    assert [harness.decide("action", state, OPTIONS).answer for state in ("pick west", "hm")] == ["west", None]
    configure("cascade", model="newer")
    assert harness.decide("action", "pick west", OPTIONS).reason == "not_calibrated"


def test_the_cost_benefit_rule_gives_the_published_threshold():
    """With a calibrated decider and a constant LLM accuracy q, it is q - call cost / error cost."""
    cases = [Case(c / 100, k < c, k < 90) for c in range(50, 100) for k in range(100)]
    assert cost_benefit_threshold(cases, error_cost=0.1, call_cost=0.0105) == 0.8
    assert cost_benefit_threshold([Case(0.9, False)] * 40, 1, 0.01) is None
    assert cost_benefit_threshold([Case(0.9, True)] * 19, 1, 0.01) is None
    episodes = [(False, k < 9) for k in range(10)] + [(True, k < 6) for k in range(10)] + [(True, None)]
    assert estimate_error_cost(episodes) == pytest.approx(0.3)


def test_the_cost_benefit_rule_accepts_cheap_errors_that_the_bound_does_not(tmp_path):
    harness = record(tmp_path, "route", 300, lambda rng, right: right if rng.random() < 0.85 else not right)
    for calibration, decided in (("{}", False), ("{rule: cost_benefit, error_cost: 0.01, call_cost: 0.01}", True)):
        (tmp_path / "jevharness.yaml").write_text(f"points: {{route: {{mode: cascade}}}}\ncalibration: {calibration}")
        run_json("learn", "--home", tmp_path)
        assert harness.decide("route", "Task\nall tests pass").decided == decided


def test_decisions_over_http(remote, tmp_path):
    (tmp_path / "jevharness.yaml").write_text(
        json.dumps(remote.settings(action="cascade") | {"retrieval": {"embeddings": False}})
    )
    with serving(None, tmp_path) as origin:

        def post(name, **body):
            response = send(origin, "POST", f"/jevharness/{name}", body, **{"content-type": "application/json"})
            return response.status, json.load(response)

        _, decision = post("decide", point="action", state="pick east", options=OPTIONS, episode="e1")
        assert (decision["decided"], decision["answer"]) == (True, "east")
        assert (
            post("label", id=decision["id"], answer="west") == post("outcome", episode="e1", success=True) == (200, {})
        )
        tools = [{"name": "read_file"}, {"name": "send_mail"}]
        assert post("shortlist", tools=tools, query="mail Bo", k=1) == (200, {"tools": ["send_mail"]})
        assert post("decide", point="nope", state="")[0] == post("decide")[0] == post("other")[0] == 400
        assert send(origin, "POST", "/jevharness/label", {"id": "x", "answer": 1}).status == 415
        assert send(origin, "GET", "/v1/models").status == 404
    assert rows(tmp_path, "SELECT name, option FROM decisions JOIN labels ON id = decision") == [
        {"name": "e1", "option": '"west"'}
    ]
