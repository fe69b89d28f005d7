"""One model, learned from chat logs, serves every client in every format."""

import anthropic
import pytest

from jevharness import Harness, JevharnessError, wrap
from tests.support import TOOLS, episode, librarian, request, rows, run_json
from tests.support.dialects import to_anthropic, to_gemini, to_responses
from tests.support.interfaces import WAYS, Interface, make_client
from tests.support.librarian import gist, run_loop


@pytest.mark.parametrize("way", WAYS)
def test_an_episode_is_the_same_with_three_llm_calls_fewer(provider, home, way):
    provider.answer, harness = librarian.llm, Harness(home)
    messages = run_loop(Interface(way, provider.origin, lambda client: wrap(client, harness=harness)))
    assert gist(messages) == gist(episode(900))
    assert [gist(chat["messages"]) for chat in provider.seen] == [gist(episode(900)[:upto]) for upto in (8, 10)]
    assert provider.refusals == []
    harness.flush()
    steps = rows(home, "SELECT episode, local, prompt_tokens FROM steps WHERE reply IS NOT NULL ORDER BY at")
    assert [(step["local"], step["prompt_tokens"]) for step in steps] == [(1, 0)] * 3 + [(0, 100)] * 2
    assert len({step["episode"] for step in steps}) == 1
    assert harness.failures == {}
    assert not any(b"secret" in path.read_bytes() for path in home.glob("journal*"))


@pytest.mark.parametrize("way", ["chained", "anthropic streamed", "threaded", "gemini streamed"])
def test_a_model_learned_from_another_format_serves_chat(provider, tmp_path, way):
    provider.answer, harness = librarian.llm, Harness(tmp_path / "new")
    ask = Interface(way, provider.origin, lambda client: wrap(client, harness=harness))
    for who in range(15):
        run_loop(ask, who)
    harness.flush()
    assert run_json("learn", "--home", tmp_path / "new", "--read-only", "find_*,get_*")["episodes"] == 15
    assert harness.before_llm(request()).local


@pytest.mark.parametrize("upto", [2, 4, 6, 8, 10])
def test_one_conversation_gets_the_same_verdict_in_every_format(home, upto):
    harness = Harness(home)
    verdicts = [harness.before_llm(shape(request(upto))) for shape in (dict, to_responses, to_anthropic, to_gemini)]
    assert [verdict.format.name for verdict in verdicts] == ["chat", "responses", "anthropic", "gemini"]
    for verdict in verdicts:
        harness.after_llm(verdict, OSError())
    harness.flush()
    assert len(rows(home, "SELECT DISTINCT reason, answer FROM steps")) == 1
    # A history's digest holds its call ids, and Gemini's format has none.
    with_ids = rows(home, "SELECT request FROM steps ORDER BY at")[:3]
    assert with_ids == [with_ids[0]] * 3


def test_odd_tool_shapes_go_out_unchanged(provider, home):
    odd = {"name": "odd", "description": None, "strict": True, "parameters": {"properties": {"any": True}}}
    asked = request(10, tools=[*TOOLS, {"type": "function", "function": odd}])
    asked["messages"][1] = {"role": "user", "content": asked["messages"][1]["content"] + " la" * 70_000}
    harness = Harness(home)
    for way in ("chat", "responses", "anthropic"):
        ask = Interface(way, provider.origin, lambda client: wrap(client, harness=harness))
        ask(asked)
        assert provider.received[-1] == ask.translate(asked)
    assert harness.failures == {}


@pytest.mark.parametrize(
    "asked",
    [
        to_responses(request()) | {"tool_choice": "none"},
        to_responses(request()) | {"tool_choice": {"type": "function", "name": "get_loan"}},
        to_responses(request()) | {"tool_choice": {"type": "web_search_preview"}},
        to_responses(request()) | {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []}},
        to_responses(request()) | {"conversation": "conv_1"},
        to_responses(request()) | {"background": True},
        to_responses(request()) | {"prompt": {"id": "pmpt_1"}},
        to_responses(request()) | {"text": {"format": {"type": "json_object"}}},
        to_anthropic(request()) | {"tool_choice": {"type": "none"}},
        to_anthropic(request()) | {"tool_choice": {"type": "tool", "name": "get_loan"}},
        to_anthropic(request()) | {"thread": "th_1"},
    ],
)
def test_a_local_reply_obeys_each_format(home, asked):
    verdict = Harness(home).before_llm(asked)
    assert (verdict.local, verdict.request) == (False, asked)
    assert verdict.reason != "failure"


def test_a_result_marked_as_an_error_identifies_nobody(home):
    asked = to_anthropic(request())
    asked["messages"][-1]["content"][0]["is_error"] = True
    assert not Harness(home).before_llm(asked).local


@pytest.mark.parametrize("upto", [4, 10])
@pytest.mark.parametrize("name", ["anthropic", "bedrock", "vertex"])
def test_anthropic_keeps_its_own_types(provider, home, name, upto):
    plain = make_client(name, provider.origin, False)
    client, asked = wrap(wrap(plain, home)).with_options(timeout=5), to_anthropic(request(upto))
    assert isinstance(client, type(plain))
    assert type(client.messages.with_raw_response.create(**asked).parse()) is anthropic.types.Message
    assert type(client.beta.messages.create(**asked)) is anthropic.types.beta.BetaMessage
    with client.messages.with_streaming_response.create(**asked) as raw:
        assert raw.parse().role == "assistant"
    stream = client.messages.with_raw_response.create(**asked, stream=True).parse()
    assert isinstance(stream, anthropic.Stream) and next(stream).type == "message_start"
    stream.close()
    assert len(provider.received) == (0 if upto == 4 else 4)


def test_anthropic_objects_and_generators_in_a_request_reach_the_provider(provider, home):
    client, asked = wrap(make_client("anthropic", provider.origin, False), home), to_anthropic(request(10))
    given = [dict(turn) for turn in asked["messages"]]
    given[1]["content"] = [anthropic.types.ToolUseBlock(**given[1]["content"][0])]
    client.messages.create(**asked | {"messages": iter(given), "tools": iter(asked["tools"])})
    assert provider.received == [asked]


def test_an_sdk_without_the_hooks_is_refused_at_wrap(plain):
    class Future(type(plain)):
        _maybe_override_cast_to = None

    with pytest.raises(JevharnessError, match="lacks _maybe_override_cast_to"):
        wrap(Future(api_key="k"))


def test_the_litellm_module_and_a_router_stay_what_they_were(provider, home):
    router = make_client("router", provider.origin, False)
    import litellm

    wrapped = wrap(router, home)
    assert isinstance(wrapped, litellm.Router) and wrap(wrapped) is wrapped
    assert wrapped.embedding == router.embedding
    for function in (wrap(litellm, home).completion, wrap(wrap(litellm.completion, home), home)):
        reply = function("gpt-4o", request()["messages"], tools=TOOLS, api_base=provider.url, api_key="k")
        assert reply.choices[0].message.tool_calls[0].function.name == "get_member"
        assert litellm.completion_cost(reply) == 0
    assert provider.received == []
