"""`jevharness serve --decider`, asked by TypeSafe's own client. The decider behind it is a script."""

import json
import sys
from importlib import import_module

import pytest
import typesafe_sdk
from typesafe_sdk import Choice, Noul, RetryPolicy, Score, TypeSafeClient

from jevharness import Harness
from tests.deciders.test_decider_chains import WAYS, label
from tests.proxy.test_proxy import send
from tests.support import SYSTEM, request, run, run_json
from tests.support.deciders import DeciderServer, by_keyword
from tests.support.interfaces import serving

JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    home, behind = tmp_path_factory.mktemp("served"), DeciderServer()
    label(home, 60)
    run_json("learn", "--home", home)
    settings = behind.settings(deadline_ms=3000)
    settings["deciders"]["remote"]["send_rules"] = True
    (home / "jevharness.yaml").write_text(json.dumps(settings))
    with serving(None, home, "--decider", "remote", "--decider", "learned", "--decider", "learned,remote") as origin:
        yield origin, behind
    behind.stop()


@pytest.fixture
def behind(running):
    running[1].received.clear()
    running[1].judge = by_keyword
    return running[1]


@pytest.fixture
def client(running):
    return TypeSafeClient(api_key="any", base_url=running[0], retry=RetryPolicy(max_retries=0), compression=False)


def test_the_official_client_gets_each_kind_of_answer(client, behind):
    questions = {
        "way": Choice(instructions="Where?", criteria={"east": "the sunrise", "west": None}),
        "go": Noul(instructions={"task": "Go?"}),
        "speed": Score(instructions="How fast?", criteria=["slow", "brisk", "fast"]),
    }
    reply = client.system_one({"note": "pick west, pick yes, pick 2"}, questions)
    way, go, speed = map(reply.answers.__getitem__, questions)
    assert (reply.model, way.choice, way.confidence) == ("remote", "west", pytest.approx(0.97))
    assert go.noul == pytest.approx(0.97)
    assert speed.score == pytest.approx(0.015 + 2 * 0.97) and list(speed.legend.values()) == ["slow", "brisk", "fast"]
    assert reply.usage.input_tokens > 0 and "the sunrise" in json.dumps(behind.received)
    assert [model.name for model in client.models.list().models] == ["remote", "learned", "learned,remote"]


def test_the_learned_decider_and_chains_are_models_too(client, behind):
    def ask(model, state, name="action"):
        return client.system_one(state, {name: Choice(criteria=dict.fromkeys(WAYS))}, model=model).answers[name].choice

    assert ask("learned", "sign says south") == ask("learned,remote", "sign says south") == "south"
    assert behind.received == []
    assert ask("learned,remote", "riddle: pick west") == "west"
    with pytest.raises(typesafe_sdk.TypeSafeAPIError, match="named after a point that it learned: action"):
        ask("learned", "sign says south", "other")
    with pytest.raises(typesafe_sdk.TypeSafeAPIError, match="no model 'remot'"):
        ask("remot", "")


def test_another_harness_uses_it_as_a_jev_decider_and_sends_rules_only_if_told(running, behind):
    def decide(state, **settings):
        config = {
            "deciders": {"jev": {"base_url": running[0], "deadline_ms": 20_000, **settings}},
            "points": {"action": {"mode": "replace", "decider": "jev"}},
        }
        return Harness(config=config).decide("action", state, WAYS)

    assert decide("sign says east", model="learned").answer == "east"
    behind.judge = lambda state, text, options: {"north": 1}
    assert decide(request()).answer == decide(request(), send_rules=True).answer == "north"
    assert [SYSTEM in json.dumps(each) for each in behind.received] == [False, True]


def test_compressed_requests_are_read_within_the_limit(running, behind):
    zstd = import_module("compression.zstd") if sys.version_info >= (3, 14) else pytest.importorskip("backports.zstd")
    client = TypeSafeClient(api_key="any", base_url=running[0], compression="zstd")
    assert client.system_one("word " * 500 + "pick yes", {"go": Noul(instructions="Go?")}).answers["go"].noul > 0.9
    headers = JSON | {"content-encoding": "zstd"}
    large = send(running[0], "POST", "/v1/systemone", zstd.compress(b" " * 2**23), **headers)
    assert (large.status, json.load(large)["detail"]["error_type"]) == (400, "max_tokens_exceeded")
    assert send(running[0], "POST", "/v1/systemone", b"not zstd", **headers).status == 400


@pytest.mark.parametrize(
    "change",
    [
        {"questions": {}},
        {"questions": {str(n): {"type": "noul"} for n in range(65)}},
        {"questions": {"q": {"type": "box"}}},
        {"questions": {"q": {"type": "choice", "criteria": {}}}},
        {"state": None},
        {"assets": {"a": {"type": "image"}}},
    ],
)
def test_a_bad_request_gets_a_422_that_names_the_field(running, change):
    body = {"model": "jev-latest", "state": "", "questions": {"q": {"type": "noul"}}} | change
    response = send(running[0], "POST", "/v1/systemone", body, **JSON)
    assert (response.status, json.load(response)["detail"][0]["loc"][:2]) == (422, ["body", *change])


def test_a_form_is_refused_and_a_failure_is_one_that_clients_retry(running, client, behind):
    assert send(running[0], "POST", "/v1/systemone", {}).status == 415
    behind.errors = [400]
    with pytest.raises(typesafe_sdk.TypeSafeAPIError) as failure:
        client.system_one("", {"go": Noul(instructions="Go?")})
    assert failure.value.status == 503


def test_a_decider_that_cannot_be_served_stops_the_command():
    assert "no decider 'nope'" in run("serve", "--decider", "nope").output
    assert "one worker" in run("serve", "--decider", "learned", "--workers", 2).output
