"""The points that act through `wrap()`, beyond local lookups."""

import json
import shutil

import pytest

from jevharness import ConfigError, Harness, wrap
from tests.support import (
    STRING,
    TOOLS,
    calls_of,
    episode,
    learn,
    librarian,
    play,
    request,
    rows,
    run_json,
    says,
    step,
    tool,
    user,
    write_logs,
)
from tests.support.dialects import to_anthropic, to_responses
from tests.support.interfaces import Interface, serving
from tests.support.librarian import gist, run_loop
from tests.support.provider import require

NEXT = {"user": "find_member", "loans": "get_loan", "member_id": "get_member", '"open"': "renew_loan"}


def librarian_judge(state, text, options):
    """Knows the library's routine."""
    last = state.splitlines()[-1]
    if "should the agent call" in text:
        right = next((name for sign, name in NEXT.items() if sign in last), "(none)")
    elif "finished" in text:
        right = "yes" if "renewed" in last else "no"
    else:
        sign = "@" if "email" in text else "M10" if "member_id" in text else "L-"
        right = next((option for option in options if sign in option), None)
    return {option: 0.99 if option == right else 0.001 for option in options}


@pytest.fixture
def judge(remote):
    remote.judge = librarian_judge
    return remote


READS = {"tools": {"read_only": ["find_*", "get_*"]}}


@pytest.mark.parametrize("kind", ["jev", "logprobs"])
def test_a_remote_decider_makes_lookups_with_no_logs_at_all(judge, kind):
    harness = Harness(config=judge.settings(kind, tool="cascade", argument="cascade") | READS)
    assert [verdict.local for verdict in play(harness, episode(900))] == [True, True, True, False, False]


@pytest.mark.parametrize("points", [["tool"], ["argument"], ["tool", "argument"]])
def test_learn_calibrates_a_remote_decider_on_logs(judge, home, tmp_path, points):
    settings = judge.settings(**{name: {"threshold": "auto"} for name in points}) | READS
    (home / "jevharness.yaml").write_text(json.dumps(settings))
    harness = Harness(home)
    judge.awake.clear()
    verdict = harness.before_llm(request())
    harness.after_llm(verdict, OSError())
    judge.awake.set()
    harness.flush()
    assert verdict.reason == "unproven"
    assert "get_member" in rows(home, "SELECT answer FROM steps")[0]["answer"]
    assert run_json("learn", write_logs(tmp_path / "logs.jsonl", map(episode, range(20))), "--home", home)["live"]
    assert calls_of(harness.before_llm(request())) == [("get_member", {"member_id": "M10900"})]


def test_replace_takes_the_best_call_however_unsure_but_keeps_the_safety_rules(remote):
    remote.judge = lambda state, text, options: {o: 0.3 if o in ("get_member", "M10900") else 0.01 for o in options}
    for mode, allowed, local in (("cascade", READS, False), ("replace", READS, True), ("replace", {}, False)):
        assert Harness(config=remote.settings(tool=mode, argument=mode) | allowed).before_llm(request()).local == local


def test_a_hook_can_veto_a_local_step(home):
    harness = Harness(home)
    harness.after_decision(lambda decision: all(call.name != "get_loan" for call in decision.answer or ()))
    assert [verdict.reason for verdict in play(harness, episode(900))[:3]] == ["accepted", "accepted", "vetoed"]


def forcing(judge):
    judge.judge = lambda *asked: librarian_judge(*asked) if "call next" in asked[1] else dict.fromkeys(asked[2], 0.01)
    return judge.settings(tool={"force": True}, argument="cascade") | READS


@pytest.mark.parametrize(
    ("shape", "choice"),
    [
        (dict, {"type": "function", "function": {"name": "get_member"}}),
        (to_responses, {"type": "function", "name": "get_member"}),
        (to_anthropic, {"type": "tool", "name": "get_member"}),
    ],
)
def test_a_sure_tool_with_a_doubtful_argument_is_fixed_for_the_llm(judge, shape, choice):
    assert Harness(config=forcing(judge)).before_llm(shape(request())).request == shape(request()) | {
        "tool_choice": choice
    }


def test_no_tool_is_fixed_unasked_for_a_write_where_refused_or_at_a_loss(judge):
    cached = to_anthropic(request(messages=[episode(0)[0], user("Hello. " * 2000), *episode(900)[1:4]]))
    for asked in (request(8), request(model="deepseek-reasoner"), cached | {"cache_control": {"type": "ephemeral"}}):
        assert "tool_choice" not in Harness(config=forcing(judge)).before_llm(asked).request
    assert "tool_choice" in Harness(config=forcing(judge)).before_llm(cached).request
    unasked = judge.settings(tool="cascade", argument="cascade") | READS
    assert "tool_choice" not in Harness(config=unasked).before_llm(request()).request


def test_a_provider_that_refuses_the_fixed_tool_gets_the_original_request(judge, provider, plain):
    provider.rule = lambda asked: require("tool_choice" not in asked, "No forcing.")
    assert wrap(plain, config=forcing(judge)).chat.completions.create(**request()).choices
    assert provider.received[1] == request()


def test_assist_shortlists_tools_and_keeps_openais_cache(judge):
    harness = Harness(config=judge.settings(tool={"mode": "assist", "candidates": 1}))
    assert harness.before_llm(request()).request["tools"] == TOOLS[:2]
    sent = harness.before_llm(request(), served_at="https://api.openai.com/v1").request
    assert sent["tools"] == TOOLS
    assert sent["tool_choice"]["allowed_tools"]["tools"] == [{"type": "function", "function": {"name": "get_member"}}]


MISTAKES = {
    "tool": step("renew_loan", "", "wrong", loan_id="L-50900")[0],
    "argument": step("get_member", "", "wrong", member_id="L-50900")[0],
    "terminate": says("Goodbye."),
}


@pytest.mark.parametrize(
    "way",
    [
        *("chat", "chat async streamed", "chained", "responses streamed", "anthropic streamed", "litellm"),
        *("threaded", "threaded streamed", "gemini", "gemini-vertex streamed"),
    ],
)
@pytest.mark.parametrize("point", MISTAKES)
def test_a_guards_rejection_gives_one_retry_with_the_reason(judge, provider, way, point):
    def slips_once(chat):
        return MISTAKES[point] if len(chat["messages"]) == 4 else librarian.llm(chat)

    provider.answer = slips_once
    messages = run_loop(
        Interface(way, provider.origin, lambda client: wrap(client, config=judge.settings(**{point: "guard"})))
    )
    assert [calls for *_, calls in gist(messages)] == [calls for *_, calls in gist(episode(900))]
    assert (len(provider.received), provider.refusals) == (6, [])
    assert all("A check rejected this" in chat["messages"][5]["content"] for chat in provider.seen[2:])


def test_an_llm_that_insists_has_its_way(judge, provider, plain):
    provider.answer = lambda chat: MISTAKES["tool"]
    client = wrap(plain, config=judge.settings(tool="guard") | {"limits": {"retries": 2}})
    reply = client.chat.completions.create(**request())
    assert (reply.choices[0].message.tool_calls[0].function.name, reply.usage.completion_tokens) == ("renew_loan", 21)


def test_the_learned_decider_guards_from_logs_alone(provider, plain, tmp_path):
    home = learn(tmp_path, map(episode, range(40)), settings="points: {tool: {mode: guard}}")
    provider.answer = lambda chat: MISTAKES["tool"] if len(chat["messages"]) == 4 else librarian.llm(chat)
    assert gist(run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))) == gist(episode(900))
    assert len(provider.received) == 6


def routing(remote, mode="cascade", **prices):
    remote.judge = lambda state, *_: {"yes": 0.02, "no": 0.98} if "Prove" in state else {"yes": 0.98, "no": 0.02}
    return remote.settings(route={"mode": mode, "cheap_model": "gpt-4o-mini", "sample": 1}) | {"prices": prices}


def test_route_sends_easy_steps_to_the_cheap_model_and_falls_back_on_failure(remote, provider, plain):
    client = wrap(plain, config=routing(remote))
    client.chat.completions.create(**request())
    provider.rule = lambda asked: require(asked["model"] == "gpt-4o", "Overloaded.")
    assert client.chat.completions.create(**request()).choices
    assert [each["model"] for each in provider.received] == ["gpt-4o-mini", "gpt-4o-mini", "gpt-4o"]


def test_route_remembers_a_hard_request_and_replicas_agree(remote, tmp_path):
    messages = [user("Prove the Riemann hypothesis."), *[says("Working on it."), user("ok go on")] * 20]
    for upto in (1, 3, 41):
        sent = [
            Harness(tmp_path / name, routing(remote)).before_llm(request(messages=messages[:upto])).request
            for name in "ab"
        ]
        assert [each["model"] for each in sent] == ["gpt-4o", "gpt-4o"]


def test_no_switch_is_made_that_loses_more_cache_than_it_saves(remote):
    prices = {"gpt-4o": {"input": 3, "output": 15, "cached": 0.3}, "gpt-4o-mini": {"input": 1, "output": 5}}
    harness = Harness(config=routing(remote, **prices))
    short, long = (request(messages=[user("Hello. " * size)]) for size in (1000, 10_000))
    assert [harness.before_llm(each).request["model"] for each in (short, long)] == ["gpt-4o-mini", "gpt-4o"]
    assert harness.before_llm(to_anthropic(long)).request["model"] == "gpt-4o-mini"


@pytest.mark.parametrize("way", ["chat streamed", "anthropic", "threaded", "gemini streamed", "litellm", "proxy"])
def test_in_shadow_a_sample_goes_to_both_models_and_becomes_labels(remote, provider, tmp_path, way):
    def llm(chat):
        return MISTAKES["tool"] if chat["model"] != "gpt-4o" and len(chat["messages"]) == 4 else librarian.llm(chat)

    provider.answer = llm
    (tmp_path / "jevharness.yaml").write_text(json.dumps(routing(remote, "shadow")))
    if way == "proxy":
        with serving(provider.url, tmp_path) as origin:
            messages = run_loop(Interface("chat", origin))
    else:
        harness = Harness(tmp_path)
        messages = run_loop(Interface(way, provider.origin, lambda client: wrap(client, harness=harness)))
        harness.flush()
    assert gist(messages) == gist(episode(900))
    labels = rows(tmp_path, "SELECT option FROM decisions JOIN labels ON id = decision")
    assert sorted(json.loads(row["option"]) for row in labels) == ["no", "yes", "yes", "yes"]


DRAFT_TOOLS = [tool("get_draft", draft_id=STRING), tool("delete_draft", draft_id=STRING)]
OPTED_IN = "tools: {local_writes: [delete_draft]}\npoints: {terminate: {mode: cascade}}"


def drafts(n, wish="Please delete the draft", state="saved"):
    opened = step("get_draft", {"id": f"D{n}", "state": state}, draft_id=f"D{n}")
    return [
        user(f"{wish} D{n}."),
        *opened,
        *step("delete_draft", {"ok": True}, draft_id=f"D{n}"),
        says("It is deleted."),
    ]


@pytest.fixture(scope="module")
def writing(tmp_path_factory):
    return learn(
        tmp_path_factory.mktemp("writes"), map(drafts, range(1000, 1300)), "get_*", OPTED_IN, tools=DRAFT_TOOLS
    )


@pytest.fixture
def writer(writing, tmp_path):
    return shutil.copytree(writing, tmp_path / "writer")


@pytest.mark.parametrize(
    "way",
    [
        *("chat", "chat streamed", "responses streamed", "chained", "anthropic streamed", "litellm streamed"),
        *("threaded", "gemini streamed"),
    ],
)
def test_opted_in_writes_and_the_ending_are_local(provider, writer, way):
    harness, recorded = Harness(writer), drafts(7777)
    ask, messages = Interface(way, provider.origin, lambda client: wrap(client, harness=harness)), recorded[:1]
    for result in (recorded[2], recorded[4], None):
        messages.append(ask(request(messages=list(messages), tools=DRAFT_TOOLS)))
        messages += [result | {"tool_call_id": messages[-1]["tool_calls"][0]["id"]}] if result else []
    assert (gist(messages), provider.received) == (gist(recorded), [])
    assert ask(request(messages=[*messages, user("Thanks")], tools=DRAFT_TOOLS))["content"] == "From the LLM."


@pytest.mark.parametrize(
    "messages",
    [
        drafts(7777, "Please do not delete the draft")[:3],
        drafts(7777, "Please never delete the draft")[:3],
        drafts(7777, state="locked")[:3],
        [*drafts(7777)[:3], says("Sure?"), user("No.")],
        [*drafts(7777)[:3], *step("delete_draft", {"error": "in use"}, draft_id="D7777")],
    ],
)
def test_nothing_final_is_done_in_a_state_unlike_those_learned(writer, messages):
    assert not Harness(writer).before_llm(request(messages=messages, tools=DRAFT_TOOLS)).local


def test_writes_need_the_opt_in_and_far_more_evidence_than_reads(writer, tmp_path):
    settings = {"tools": {"local_writes": []}, "points": {"terminate": {"mode": "shadow"}}}
    few = learn(tmp_path, map(drafts, range(1000, 1100)), "get_*", OPTED_IN, tools=DRAFT_TOOLS)
    for harness in (Harness(writer, settings), Harness(few)):
        assert [verdict.local for verdict in play(harness, drafts(7777), tools=DRAFT_TOOLS)] == [True, False, False]
    assert (
        not Harness(writer)
        .before_llm(request(messages=drafts(7777)[:5], tools=DRAFT_TOOLS, tool_choice="required"))
        .local
    )
    with pytest.raises(ConfigError, match="is a pattern"):
        Harness(config={"tools": {"local_writes": ["delete_*"]}})
