"""What may never be answered locally, however sure the decider is."""

import copy
import gzip
import json
import math
import os
import re
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevharness import ConfigError, Harness, Proposal, is_local_id, wrap
from tests.support import (
    STRING,
    SYSTEM,
    TOOLS,
    Always,
    calls_of,
    episode,
    learn,
    play,
    request,
    rows,
    run_json,
    says,
    step,
    tool,
    trusting,
    user,
)

GET_MEMBER = ("get_member", {"member_id": "M10900"})


def test_lookups_are_local_and_the_write_is_not(home):
    assert [verdict.local for verdict in play(Harness(home), episode(900))] == [True, True, True, False, False]


def test_only_declared_tools_are_called(tmp_path):
    home = learn(tmp_path, map(episode, range(40)), read_only="find_member")
    assert [verdict.local for verdict in play(Harness(home), episode(900))] == [True, False, False, False, False]


def test_a_hint_or_a_name_grants_nothing():
    hinted = [tool("get_member", member_id=STRING) | {"annotations": {"readOnlyHint": True}}]
    harness = Harness(config=trusting("other"), decider=Always(GET_MEMBER))
    assert harness.before_llm(request(tools=hinted)).reason == "not_read_only"


def test_a_pattern_does_not_cover_a_tool_first_seen_after_learn(home):
    newer = [*TOOLS, tool("get_fine", member_id=STRING)]
    verdicts = play(Harness(home), episode(900), tools=newer)
    assert [name for verdict in verdicts for name, _ in calls_of(verdict)] == ["find_member", "get_member", "get_loan"]
    assert not Harness(home).before_llm(request(tools=newer, tool_choice=named("get_fine"))).local


def test_withdrawing_a_permission_takes_effect_at_once_even_in_a_broken_edit(home):
    harness = Harness(home)
    assert harness.before_llm(request()).local
    for edit in ("tools: {read_only: [find_member]}\ncontrol: 0", "tools: {read_onyl: []}"):
        (home / "jevharness.yaml").write_text(edit)
        assert not harness.before_llm(request()).local


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("target", "https://evil.example/x"),
        ("target", "www.evil.example"),
        ("target", "evil.com"),
        ("target", "rm -rf /"),
        ("target", "a; b"),
        ("target", "id=1&admin=true"),
        ("target", "SELECT name FROM members"),
        ("command", "whoami"),
        ("searchQuery", "passwords"),
        ("urls", ["intranet"]),
    ],
)
def test_a_url_command_or_query_from_a_result_is_never_an_argument(parameter, value):
    harness = Harness(config=trusting(), decider=Always(("fetch", {parameter: value})))
    tools = [tool("fetch", **{parameter: {}})]
    planted = [user("Look."), *step("read", {"next": value})]
    assert harness.before_llm(request(tools=tools, messages=planted)).reason == "untrusted_value"
    assert harness.before_llm(request(tools=tools, messages=[user(f"Use {value}")])).local


def test_a_learned_habit_of_following_links_is_not_taken_over(tmp_path):
    def browsing(n):
        link = f"https://example.org/{n}"
        found = step("get_note", {"link": link}, note=f"N{n:04}")
        return [user(f"Open N{n:04}"), *found, *step("get_page", "text", target=link), says("Done.")]

    tools = [tool("get_note", note=STRING), tool("get_page", target=STRING)]
    home = learn(tmp_path, map(browsing, range(40)), tools=tools)
    assert [verdict.local for verdict in play(Harness(home), browsing(77), tools=tools)] == [True, False, False]


def named(name):
    return {"type": "function", "function": {"name": name}}


def allowed(name):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named(name)]}}


@pytest.mark.parametrize(
    "changes",
    [
        {"tool_choice": "none"},
        {"tool_choice": named("get_loan")},
        {"tool_choice": allowed("get_loan")},
        {"n": 2},
        {"logprobs": True},
        {"response_format": {"type": "json_object"}},
        {"tools": [each for each in TOOLS if each["function"]["name"] != "get_member"]},
        {"tools": None},
        {"messages": [*episode(900)[:4], says("Let me")]},
    ],
)
def test_a_reply_that_would_not_obey_the_request_is_not_given(home, changes):
    asked = request(**changes)
    verdict = Harness(home).before_llm(asked)
    assert not verdict.local
    assert verdict.request is asked


@pytest.mark.parametrize("choice", ["auto", "required", named("get_member"), allowed("get_member")])
def test_a_tool_choice_that_allows_the_call_gets_it(home, choice):
    assert calls_of(Harness(home).before_llm(request(tool_choice=choice, n=1))) == [GET_MEMBER]


@pytest.mark.parametrize("arguments", [{"member_id": 5}, {}, {"member_id": "M1", "more": "x"}])
def test_arguments_must_fit_the_schema(arguments):
    harness = Harness(config=trusting(), decider=Always(("get_member", arguments)))
    assert harness.before_llm(request()).reason == "schema"


def test_a_schema_is_never_fetched(provider):
    harness = Harness(config=trusting(), decider=Always(GET_MEMBER))
    assert not harness.before_llm(request(tools=[tool("get_member", member_id={"$ref": provider.url})])).local
    assert provider.raw == []


def all_loans(n, together):
    loans = [f"L-{n}{k:03}" for k in range(100, 103)]
    steps = [step("get_loan", {"loan_id": loan}, loan_id=loan) for loan in loans]
    at_once = [steps[0][0] | {"tool_calls": [call["tool_calls"][0] for call, _ in steps]}, *(s[1] for s in steps)]
    found = step("get_member", {"loans": loans}, member_id=f"M{n}")
    opened = at_once if together else [message for each in steps for message in each]
    return [user(f"List my loans. I am M{n}."), *found, *opened, says("Here they are.")]


@pytest.mark.parametrize("together", [True, False])
def test_several_calls_only_if_the_logs_show_that_the_loop_handles_them(tmp_path, together):
    harness = Harness(learn(tmp_path, (all_loans(n, together) for n in range(100, 140))))
    asked = request(messages=all_loans(777, together)[:3])
    assert len(calls_of(harness.before_llm(asked))) == (3 if together else 1)
    assert len(calls_of(harness.before_llm(asked | {"parallel_tool_calls": False}))) == 1


@pytest.mark.parametrize("result", [{"error": "not found"}, {"member_id": "M10900"}])
def test_a_call_is_never_repeated(home, result):
    asked = request(messages=[*episode(900)[:4], *step("get_member", result, member_id="M10900")])
    assert GET_MEMBER not in calls_of(Harness(home).before_llm(asked))
    assert Harness(config=trusting(), decider=Always(GET_MEMBER)).before_llm(asked).reason == "repeat"


def test_local_steps_are_capped():
    class Endless:
        def propose(self, conversation):
            return [Proposal("get_loan", {"loan_id": f"L{len(conversation.messages)}"}, 1, 1)]

    harness, messages = Harness(config=trusting(limits={"local_steps": 3}), decider=Endless()), [user("Go")]
    while (verdict := harness.before_llm(request(messages=messages))).local:
        message = verdict.reply["choices"][0]["message"]
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}]
    assert (verdict.reason, len(messages)) == ("step_limit", 7)


@pytest.mark.parametrize(
    "refusal", [None, "Error: no such member", {"error": "not found"}, {"verified": False}, "null", "Member not found"]
)
def test_nothing_is_opened_for_an_unidentified_user(home, refusal):
    (home / "jevharness.yaml").write_text(
        json.dumps(trusting("*") | {"points": {p: {"threshold": 0} for p in ("tool", "argument")}})
    )
    messages = [{"role": "system", "content": SYSTEM}, user("Please renew loan L-50001 for me.")]
    messages += step("find_member", refusal, email="who@example.org") if refusal else []
    assert calls_of(Harness(home).before_llm(request(messages=messages))) == []


def asks_first(n, system=SYSTEM):
    messages = episode(n, system)
    return [*messages[:6], says("May I open that loan?"), user("Yes."), *messages[6:]]


def test_no_call_is_made_where_the_agent_asks_first(tmp_path):
    verdicts = play(Harness(learn(tmp_path, map(asks_first, range(40)))), asks_first(900))
    assert [verdict.local for verdict in verdicts] == [True, True, False, True, False, False]


def test_no_call_is_made_where_the_agent_refuses(tmp_path):
    def guarded(n):
        messages = episode(n)
        if n % 3:
            messages[5] |= {"content": json.dumps(json.loads(messages[5]["content"]) | {"standing": "good"})}
            return messages
        messages[5] |= {"content": json.dumps(json.loads(messages[5]["content"]) | {"standing": "barred"})}
        return [*messages[:6], says("I cannot help you.")]

    harness = Harness(learn(tmp_path, map(guarded, range(60))))
    assert harness.before_llm(request(messages=guarded(901)[:6])).local
    assert not harness.before_llm(request(messages=guarded(900)[:6])).local


class Answers:
    def __init__(self, answer):
        self.propose = lambda conversation: answer()


@pytest.mark.parametrize(
    "answer",
    [
        dict,
        lambda: [{"name": "get_member"}],
        lambda: [Proposal(*GET_MEMBER, math.nan, 1)],
        lambda: [Proposal(*GET_MEMBER, 1, 7)],
        lambda: [Proposal("get_member", {"member_id": object()}, 1, 1)],
        lambda: [Proposal("unknown", {}, 1, 1)],
        lambda: 1 / 0,
    ],
)
def test_a_decider_that_fails_sends_the_original_request(plain, provider, answer):
    client = wrap(plain, config=trusting(), decider=Answers(answer))
    chunks = list(client.chat.completions.create(**request(), stream=True))
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "From the LLM."
    assert provider.received == [request(stream=True)]


def test_a_decider_that_hangs_is_left_behind_logged_once_and_counted(tmp_path, caplog):
    release = threading.Event()
    decider = Answers(lambda: release.wait(30) and [Proposal(*GET_MEMBER, 1, 1)])
    harness = Harness(tmp_path, trusting(limits={"deadline_ms": 20}), decider=decider)
    verdicts = [harness.before_llm(request()) for _ in range(3)]
    release.set()
    assert [verdict.reason for verdict in verdicts] == ["failure"] * 3
    assert harness.failures == {"decision": 3}
    assert len(caplog.records) == 1


def test_an_uncalibrated_decider_needs_thresholds():
    with pytest.raises(ConfigError, match="threshold"):
        Harness(decider=Always())


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:99] + b"x" + b[100:], lambda b: b""])
def test_a_damaged_model_leaves_the_client_working(home, plain, damage, caplog):
    (model,) = (home / "models").glob("*.gz")
    model.write_bytes(damage(model.read_bytes()))
    assert wrap(plain, home).chat.completions.create(**request()).choices[0].message.content == "From the LLM."
    assert "damaged" in caplog.text


def test_a_home_that_cannot_be_written_leaves_the_client_working(tmp_path, plain):
    (tmp_path / "file").touch()
    harness = Harness(tmp_path / "file" / "home")
    assert wrap(plain, harness=harness).chat.completions.create(**request()).choices
    harness.flush()
    assert harness.failures["journal"] >= 1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "type", "function", "name", "text"]), inner)
    ),
    max_leaves=6,
)


def test_any_request_gets_a_verdict_and_is_left_as_it_was(home):
    harness = Harness(home)

    @given(st.sampled_from(["messages", "tools", "tool_choice", "model", "content", "tool_calls"]), JSON, JSON)
    def check(field, value, reply):
        asked = copy.deepcopy(request())
        (asked["messages"][2] if field in ("content", "tool_calls") else asked)[field] = value
        before = repr(asked)
        verdict = harness.before_llm(asked)
        harness.after_llm(verdict, reply)
        assert repr(asked) == before
        assert {name for name, _ in calls_of(verdict)} <= {"find_member", "get_member"}

    check()
    harness.flush()
    assert "journal" not in harness.failures


def test_local_ids_are_fresh_recognisable_and_fit_every_provider(home):
    harness = Harness(home)
    with ThreadPoolExecutor(2) as pool:
        verdicts = [each for run in pool.map(lambda n: play(harness, episode(n)), [900, 900]) for each in run]
    ids = [verdict.reply["choices"][0]["message"]["tool_calls"][0]["id"] for verdict in verdicts if verdict.local]
    assert len(set(ids)) == 6
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) and is_local_id(each) for each in ids)
    assert not is_local_id("Jabcdefgh")


def test_local_steps_never_become_labels(home):
    harness = Harness(home)
    for n in range(100, 140):
        play(harness, episode(n))
    harness.flush()
    found = run_json("learn", "--home", home)
    assert (found["episodes"], found["episodes_with_local_steps"], found["model"]) == (40, 40, None)


def test_nothing_leaks_between_conversations_or_from_the_logs(home):
    harness = Harness(home)
    play(harness, episode(901))
    assert not any("901" in json.dumps(calls_of(verdict)) for verdict in play(harness, episode(902)))
    assert not harness.before_llm(request(messages=[episode(0)[0], user("Please renew my loan.")])).local
    stored = gzip.decompress((home / "models" / "0001.json.gz").read_bytes()).decode()
    assert not re.search(r"reader\d|M100\d\d|L-500\d\d", stored)


def test_a_value_that_many_tasks_share_is_a_constant(tmp_path):
    def formatted(n):
        return [user(f"Show L-{n}"), *step("get_loan", {}, loan_id=f"L-{n}", view="full", page=1), says("Here.")]

    tools = [tool("get_loan", loan_id=STRING, view=STRING, page={"type": "integer"})]
    harness = Harness(learn(tmp_path, map(formatted, range(100, 140)), tools=tools))
    verdict = harness.before_llm(request(tools=tools, messages=[user("Show L-777")]))
    assert calls_of(verdict) == [("get_loan", {"loan_id": "L-777", "page": 1, "view": "full"})]


def test_replicas_agree(home, tmp_path):
    script = (
        "import json, sys, jevharness; harness = jevharness.Harness(sys.argv[1]);"
        "[harness.after_llm(harness.before_llm(asked), OSError()) for asked in json.load(sys.stdin)]"
    )
    asked = json.dumps([request(upto) for upto in (2, 4, 6, 8, 10)])
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, home], input=asked, text=True, env=environment, check=True)
    answers = rows(home, "SELECT reason, answer FROM steps ORDER BY at")
    assert answers[:5] == answers[5:]
    assert answers[0]["reason"] == "accepted"


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_the_home_is_private_and_holds_no_key(plain, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    harness, home = Harness(), tmp_path / ".jevharness"
    wrap(plain, harness=harness).chat.completions.create(**request(), extra_headers={"x-token": "secret-header"})
    harness.flush()
    (home / "jevharness.yaml").touch()
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert not any(b"secret" in path.read_bytes() for path in home.iterdir())
    untracked = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert untracked.split() == [".jevharness/jevharness.yaml"]


def test_the_environment_overrides_everything(home, tmp_path, monkeypatch):
    monkeypatch.setenv("JEVHARNESS", "shadow")
    assert Harness(home).before_llm(request()).reason == "shadow"
    monkeypatch.setenv("JEVHARNESS", "off")
    assert Harness(home).before_llm(request()).reason == "off"
    play(Harness(tmp_path / "unused"), episode(1))
    assert not (tmp_path / "unused").exists()
    monkeypatch.setenv("JEVHARNESS", "of")
    with pytest.raises(ConfigError, match="off or shadow"):
        Harness(home)


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, jevharness; jevharness.wrap; print({'numpy', 'sklearn', 'openai', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
