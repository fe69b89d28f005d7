"""Local steps, against servers that enforce each provider's rules."""

import re
import time

import openai
import pytest

from jevharness import Harness, is_local_id, wrap
from tests.support import episode, learn, librarian, request, run, run_json, write_logs
from tests.support.dialects import to_anthropic
from tests.support.interfaces import Interface
from tests.support.librarian import gist, run_loop
from tests.support.provider import require


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The logs name no LLM, so the model serves any."""
    return learn(tmp_path_factory.mktemp("any"), map(episode, range(30)), model=None)


def steps_in(asked):
    return [message for message in asked["messages"] if message.get("tool_calls")]


def gemini(asked):
    for message in steps_in(asked):
        signature = message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")
        expected = "skip_thought_signature_validator" if is_local_id(message["tool_calls"][0]["id"]) else "real"
        require(signature == expected, "Function call is missing a thought_signature")


def reasoning(asked):
    require(all(message.get("reasoning_content") for message in steps_in(asked)), "reasoning_content is missing")


def kimi_k2(asked):
    reasoning(asked)
    for index, (call,) in enumerate(message["tool_calls"] for message in steps_in(asked)):
        require(call["id"] == f"functions.{call['function']['name']}:{index}", "bad id")


def mistral(asked):
    require(all(re.fullmatch("[a-zA-Z0-9]{9}", m["tool_calls"][0]["id"]) for m in steps_in(asked)), "bad id")


def thinking_llm(call_id=None):
    def answer(chat):
        message = librarian.llm(chat)
        for call in message.get("tool_calls", []):
            call |= {"extra_content": {"google": {"thought_signature": "real"}}, "id": call_id or call["id"]}
        return message | {"reasoning_content": "Hm."}

    return answer


@pytest.mark.parametrize(
    ("model", "rule", "call_id"),
    [
        ("gemini-3-flash", gemini, None),
        ("deepseek-reasoner", reasoning, None),
        ("kimi-k3", reasoning, None),
        ("moonshotai/Kimi-K2-Thinking", kimi_k2, "functions.renew_loan:3"),
        ("mistral-large", mistral, "abcDEF123"),
    ],
)
def test_outgoing_history_is_repaired(provider, home, model, rule, call_id):
    provider.answer, provider.rule = thinking_llm(call_id), rule
    messages = run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)), model=model)
    assert gist(messages) == gist(episode(900))
    assert (len(provider.received), provider.refusals) == (2, [])
    assert provider.received[1]["messages"][8] == messages[8]
    assert set(messages[2]) == {"role", "tool_calls"} and is_local_id(messages[2]["tool_calls"][0]["id"])


@pytest.mark.parametrize("rule", [gemini, reasoning])
def test_a_model_behind_an_alias_is_known_by_its_own_steps(provider, home, rule):
    provider.answer, provider.rule = thinking_llm(), rule
    ask = Interface("chat", provider.origin, lambda client: wrap(client, home))
    run_loop(
        lambda asked: ask(asked | {"tool_choice": "none"} if len(asked["messages"]) == 2 else asked), model="house"
    )
    assert (len(provider.received), provider.refusals) == (3, [])


def test_other_models_get_the_history_as_it_is(provider, home):
    provider.answer = librarian.llm
    messages = run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))
    assert provider.received[-1]["messages"] == messages[:-1]


@pytest.mark.parametrize(
    ("asked", "served_at", "rule"),
    [
        (
            to_anthropic(request()) | {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            "",
            "claude_manual_thinking",
        ),
        (request(model="anthropic/claude-sonnet-4-5", reasoning_effort="low"), "", "claude_manual_thinking"),
        (request(model="vertex_ai/gemini-3-pro"), "", "gemini_on_vertex"),
        (request(model="google/gemini-3-pro"), "https://aiplatform.googleapis.com/v1", "gemini_on_vertex"),
    ],
)
def test_a_step_that_is_invalid_or_lowers_quality_is_opt_in(home, asked, served_at, rule):
    assert Harness(home).before_llm(asked, served_at=served_at).reason == "provider_rule"
    settings = {"tools": {"read_only": ["*"]}, "providers": {"allow": [rule]}}
    assert Harness(home, settings).before_llm(asked, served_at=served_at).local


def test_adaptive_thinking_needs_no_opt_in(home):
    assert Harness(home).before_llm(to_anthropic(request()) | {"thinking": {"type": "adaptive"}}).local


def test_a_forced_tool_that_the_model_refuses_is_not_hidden_by_a_local_step(home):
    forced = to_anthropic(request()) | {"tool_choice": {"type": "tool", "name": "get_member"}}
    assert Harness(home).before_llm(forced | {"model": "claude-sonnet-4-5"}).local
    assert not Harness(home).before_llm(forced | {"model": "claude-sonnet-5-5"}).local


def only_its_own_calls(asked):
    require(not any(map(is_local_id, re.findall(r"\w+", str(asked)))), "Invalid request.")


@pytest.mark.parametrize(
    "way",
    [
        "chat",
        "chat async streamed",
        "responses",
        "chained streamed",
        "anthropic async",
        "bedrock",
        "litellm",
        "router async",
    ],
)
def test_a_rejected_history_is_recovered_and_that_model_gets_no_more_local_steps(provider, home, way):
    provider.answer, provider.rule = librarian.llm, only_its_own_calls
    ask = Interface(way, provider.origin, lambda client: wrap(client, home))
    assert gist(run_loop(ask)) == gist(episode(900))
    assert (len(provider.seen), len(provider.refusals)) == (2, 2)
    replica = Harness(home)
    assert replica.before_llm(request()).reason == "provider_refused"
    assert replica.before_llm(request(model="another")).local


def test_status_fails_while_a_refusal_keeps_the_agent_from_saving(provider, home):
    provider.answer, provider.rule = librarian.llm, only_its_own_calls
    harness = Harness(home)
    ask = Interface("chat", provider.origin, lambda client: wrap(client, harness=harness))
    for who in range(900, 904):
        run_loop(ask, who)
    shown = run("status", "--home", home)
    assert shown.exit_code == 3 and "lapses after an hour" in shown.stdout


def test_status_names_the_model_that_refused_and_learn_lets_it_try_again(provider, home, tmp_path):
    provider.answer, provider.rule = librarian.llm, only_its_own_calls
    run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))
    assert run_json("status", "--home", home)["journal"]["refused_by"] == ["gpt-4o"]
    run_json("learn", write_logs(tmp_path / "logs.jsonl", map(episode, range(20))), "--home", home)
    assert Harness(home).before_llm(request()).local


@pytest.mark.parametrize(("problem", "sent"), [("Unknown parameter 'x'", 3), ("maximum context length is 8192", 1)])
def test_a_rejection_that_is_not_ours_reaches_the_caller_and_stops_nothing(provider, home, problem, sent):
    provider.rule = lambda asked: require(False, f"{problem} in request {len(provider.received)}")
    with pytest.raises(openai.BadRequestError, match=f"{problem} in request 1"):
        run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))
    assert len(provider.received) == sent
    assert Harness(home).before_llm(request()).local


def fails_once(provider, message):
    def rule(asked):
        provider.rule = lambda asked: None
        require(False, message)

    provider.rule = rule


@pytest.mark.parametrize("message", ["tool_use_failed", "Timeout while downloading the image.", "Ungültige Anfrage"])
def test_a_rejection_that_passes_rewrites_nothing_and_stops_nothing(provider, home, message):
    provider.answer = librarian.llm
    fails_once(provider, message)
    run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))
    assert provider.received[0] == provider.received[1]
    assert "Automatic lookup" not in str(provider.received)
    assert Harness(home).before_llm(request()).local


def test_one_conversations_rejection_never_rewrites_another_and_the_blame_lapses(provider, home, monkeypatch):
    provider.answer = librarian.llm
    ask = Interface("chat", provider.origin, lambda client: wrap(client, home))
    other = run_loop(ask, who=901)[:-1]
    provider.rule = only_its_own_calls
    rejected = run_loop(ask)[:-1]
    replica = Harness(home)
    assert replica.before_llm(request()).reason == "provider_refused"
    assert replica.before_llm(request(messages=other)).request["messages"] == other
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert replica.before_llm(request()).local
    assert replica.before_llm(request(messages=rejected)).request == provider.received[-1]


def test_recover_retells_at_once_and_blames_nobody(provider, plain, home):
    provider.answer = librarian.llm
    messages = run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))[:8]
    provider.rule = only_its_own_calls
    harness = Harness(home)
    verdict = harness.before_llm(request(messages=messages))
    with pytest.raises(openai.BadRequestError) as raised:
        plain.chat.completions.create(**verdict.request)
    assert harness.recover(verdict, raised.value)
    harness.after_llm(verdict, plain.chat.completions.create(**verdict.request))
    assert harness.before_llm(request()).local


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4-6", "bedrock/us.anthropic.claude-opus-5-v1:0"])
def test_reasoning_effort_is_no_obstacle_where_it_means_adaptive_thinking(home, model):
    assert Harness(home).before_llm(request(model=model, reasoning_effort="low")).local


@pytest.mark.parametrize("model", ["moonshotai/kimi-k2-instruct", "deepseek-r1-distill-llama-70b"])
def test_a_host_that_rejects_reasoning_content_gets_none(provider, home, model):
    provider.answer = librarian.llm
    messages = run_loop(Interface("chat", provider.origin, lambda client: wrap(client, home)))[:8]
    sent = Harness(home).before_llm(request(messages=messages, model=model), served_at="https://api.groq.com").request
    assert "reasoning_content" not in str(sent)
