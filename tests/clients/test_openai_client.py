import asyncio
import json

import openai
import pytest
from openai import AsyncAzureOpenAI, AsyncOpenAI, AzureOpenAI, OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import jevharness
from jevharness import Harness, wrap
from tests.support import episode, request, rows, says

LOCAL, PASSED = request(), request(upto=10)
both = pytest.mark.parametrize("asked", [LOCAL, PASSED], ids=["local", "llm"])


@pytest.fixture
def harness(home):
    return Harness(home)


@pytest.fixture
def client(plain, harness):
    return wrap(plain, harness=harness)


@pytest.fixture
def check(provider, harness, home):
    """The message is right, the LLM was asked only if needed, and the journal holds the one step with its reply."""

    def check(message, asked):
        if asked is LOCAL:
            (call,) = message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("get_member", {"member_id": "M10900"})
        else:
            assert message.content == "From the LLM."
        assert len(provider.received) == (asked is PASSED)
        harness.flush()
        (step,) = rows(home, "SELECT * FROM steps")
        assert step["reply"]
        assert (step["local"], step["prompt_tokens"]) == ((1, 0) if asked is LOCAL else (0, 100))

    return check


def joined(chunks):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    for chunk in chunks:
        assert type(chunk) is ChatCompletionChunk
        state.handle_chunk(chunk)
    return state.get_final_completion().choices[0].message


@both
def test_create(client, check, asked):
    reply = client.chat.completions.create(**asked)
    assert type(reply) is ChatCompletion
    check(reply.choices[0].message, asked)


@both
def test_streamed_create(client, check, asked):
    with client.chat.completions.create(**asked, stream=True) as stream:
        assert type(stream) is openai.Stream
        check(joined(stream), asked)


@both
def test_stream_helper(client, check, asked):
    with client.chat.completions.stream(**asked) as stream:
        check(stream.get_final_completion().choices[0].message, asked)


@both
def test_parse(client, check, asked):
    message = client.chat.completions.parse(**asked).choices[0].message
    check(message, asked)
    assert asked is PASSED or message.tool_calls[0].function.parsed_arguments == {"member_id": "M10900"}


@both
@pytest.mark.parametrize("stream", [False, True])
def test_raw_response(client, check, asked, stream):
    raw = client.chat.completions.with_raw_response.create(**asked, stream=stream)
    assert raw.status_code == 200
    check(joined(raw.parse()) if stream else raw.parse().choices[0].message, asked)
    assert raw.elapsed.total_seconds() >= 0


@both
@pytest.mark.parametrize("stream", [False, True])
def test_streaming_response(client, check, asked, stream):
    with client.with_streaming_response.chat.completions.create(**asked, stream=stream) as raw:
        message = joined(raw.parse()) if stream else raw.parse().choices[0].message
    check(message, asked)


@both
def test_with_options(client, check, asked):
    copy = client.with_options(timeout=5, http_client=openai.DefaultHttpxClient())
    check(copy.chat.completions.create(**asked).choices[0].message, asked)


@both
@pytest.mark.parametrize("way", ["plain", "streamed", "helper", "raw", "raw streamed", "streaming response"])
def test_async(provider, harness, check, asked, way):
    async def main():
        async with wrap(AsyncOpenAI(base_url=provider.url, api_key="k"), harness=harness) as client:
            completions = client.chat.completions
            if way == "helper":
                async with completions.stream(**asked) as stream:
                    return (await stream.get_final_completion()).choices[0].message
            if way == "streaming response":
                async with completions.with_streaming_response.create(**asked) as raw:
                    return (await raw.parse()).choices[0].message
            if way.startswith("raw"):
                reply = (await completions.with_raw_response.create(**asked, stream="streamed" in way)).parse()
            else:
                reply = await completions.create(**asked, stream="streamed" in way)
            if "streamed" not in way:
                return reply.choices[0].message
            assert type(reply) is openai.AsyncStream
            return joined([chunk async for chunk in reply])

    check(asyncio.run(main()), asked)


@both
@pytest.mark.parametrize("kind", [AzureOpenAI, AsyncAzureOpenAI])
def test_azure(provider, harness, check, asked, kind):
    client = wrap(kind(azure_endpoint=provider.origin, api_key="k", api_version="2024-10-21"), harness=harness)
    reply = client.chat.completions.create(**asked)
    check((asyncio.run(reply) if kind is AsyncAzureOpenAI else reply).choices[0].message, asked)
    assert all("/deployments/gpt-4o/chat/completions" in path for path, *_ in provider.raw)


def test_a_stream_is_relayed_as_it_comes_and_can_be_closed_early(client, provider, harness, home):
    provider.flowing.clear()
    stream = client.chat.completions.create(**PASSED, stream=True)
    assert next(stream).choices[0].delta.role == "assistant"
    stream.close()
    client.chat.completions.create(**LOCAL, stream=True).close()
    harness.flush()
    assert [step["reply"] is None for step in rows(home, "SELECT reply FROM steps ORDER BY at")] == [True, False]
    assert harness.failures == {}


def test_an_async_stream_can_be_closed_early(provider, harness, home):
    async def main():
        client = wrap(AsyncOpenAI(base_url=provider.url, api_key="k"), harness=harness)
        for asked in (PASSED, LOCAL):
            stream = await client.chat.completions.create(**asked, stream=True)
            assert (await anext(stream)).choices[0].delta.role == "assistant"
            await stream.close()

    provider.flowing.clear()
    asyncio.run(main())
    harness.flush()
    assert len(rows(home, "SELECT * FROM steps")) == 2


def test_a_local_stream_reports_usage_if_asked(client):
    *_, last = client.chat.completions.create(**LOCAL, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.total_tokens) == ([], 0)


def test_streamed_tool_calls_are_recorded_whole(plain, provider, tmp_path):
    harness, messages = Harness(tmp_path / "new"), episode(1)
    provider.answer = lambda asked: messages[len(asked["messages"])]
    for upto in (2, 4, 6, 8, 10):
        list(wrap(plain, harness=harness).chat.completions.create(**request(upto, who=1), stream=True))
    harness.flush()
    assert len(rows(tmp_path / "new", "SELECT * FROM episodes")) == 1


@both
def test_wrapping_twice_decides_once(client, harness, check, asked):
    assert wrap(client) is client
    check(wrap(client, harness=harness).chat.completions.create(**asked).choices[0].message, asked)


def test_the_wrapped_client_is_still_an_openai_client_and_the_original_is_untouched(client, plain, provider):
    assert isinstance(client, OpenAI)
    assert client.embeddings.create(model="e", input="x").data[0].embedding == [0.5]
    assert plain.chat.completions.create(**LOCAL).choices[0].message.content == "From the LLM."


def patching_tracer(client, spans):
    create = client.chat.completions.create
    client.chat.completions.create = lambda **asked: spans.append(1) or create(**asked)
    return client


def forwarding_tracer(client, spans):
    class Forward:
        def __init__(self, target):
            self.target = target

        def __getattr__(self, name):
            spans.extend([1] * (name == "create"))
            return (
                Forward(getattr(self.target, name)) if name in ("chat", "completions") else getattr(self.target, name)
            )

    return Forward(client)


@both
@pytest.mark.parametrize("tracer", [patching_tracer, forwarding_tracer])
@pytest.mark.parametrize("outside", [True, False])
def test_a_tracer_on_either_side_sees_one_span(plain, harness, check, asked, tracer, outside):
    spans = []
    client = tracer(wrap(plain, harness=harness), spans) if outside else wrap(tracer(plain, spans), harness=harness)
    check(client.chat.completions.create(**asked).choices[0].message, asked)
    assert spans == [1]


def test_extra_body_is_part_of_the_request(client, provider):
    client.chat.completions.create(**LOCAL, extra_body={"tool_choice": "none"})
    assert provider.received[0]["tool_choice"] == "none"


def test_sdk_objects_in_the_history_are_understood(client, provider):
    first = client.chat.completions.create(**request(upto=2)).choices[0].message
    result = episode(900)[3] | {"tool_call_id": first.tool_calls[0].id}
    second = client.chat.completions.create(**request(messages=[*episode(900)[:2], first, result]))
    assert second.choices[0].message.tool_calls[0].function.name == "get_member"
    assert provider.received == []


def test_provider_errors_reach_the_caller_and_retries_are_one_step(client, provider, harness, home):
    provider.error = 500, {"error": {"message": "overloaded"}}
    with pytest.raises(openai.InternalServerError, match="overloaded"):
        client.with_options(max_retries=1).chat.completions.create(**PASSED)
    harness.flush()
    assert len(provider.received) == 2
    assert rows(home, "SELECT error FROM steps") == [{"error": "InternalServerError"}]


def test_with_no_model_requests_and_replies_pass_unchanged(plain, provider):
    provider.answer = lambda _: says("Hej då") | {"reasoning_content": "hm"}
    replies = [each.chat.completions.create(**LOCAL, temperature=0.3) for each in (plain, wrap(plain))]
    (_, plain_headers, plain_body), (_, headers, body) = provider.raw
    assert (body, headers.items()) == (plain_body, plain_headers.items())
    assert replies[0] == replies[1]


def test_an_unsupported_object_is_refused_with_what_is_supported():
    with pytest.raises(TypeError, match="AsyncOpenAI"):
        wrap(object())


def test_a_bad_configuration_fails_at_wrap(plain, tmp_path):
    (tmp_path / "mine.yaml").write_text("points:\n  tool:\n    mode: casade\n")
    with pytest.raises(jevharness.ConfigError, match=r"mine.yaml:3: points.tool.mode: 'casade'.*cascade"):
        wrap(plain, config=tmp_path / "mine.yaml")
