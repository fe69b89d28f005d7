"""What a wrapped client or the proxy passes on unread is named, once."""

import json
from contextlib import suppress

import pytest

from jevharness import Harness, wrap
from tests.support import episode, request
from tests.support.dialects import to_responses
from tests.support.interfaces import Interface, google_client, make_client


def named(caplog):
    lines = [record.getMessage() for record in caplog.records if record.name == "jevharness"]
    return [line.removeprefix("jevharness: ").partition(" is not covered")[0] for line in lines]


def test_openais_other_ways_to_an_llm(provider, plain, home, caplog):
    provider.script = lambda handler, asked: handler.send(200, {"data": [{"embedding": [0.5]}]})
    client = wrap(plain, home).with_options(timeout=5)
    client.embeddings.create(model="e", input="Hi")
    client.chat.completions.create(**request())
    assert named(caplog) == []
    for _ in range(2):
        client.completions.create(model="m", prompt="Hi")
        client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f")
    assert named(caplog) == ["The text completions API", "The Batch API"]


def test_a_websocket(provider, plain, home, caplog):
    websockets = pytest.importorskip("websockets")
    client = wrap(plain, home).with_options(websocket_base_url=provider.url.replace("http", "ws"))
    with suppress(websockets.InvalidStatus):
        client.realtime.connect(model="m").enter()
    assert (named(caplog), len(provider.raw)) == (["A WebSocket connection"], 1)


def test_googles_other_apis(provider, home, caplog):
    client = wrap(google_client(provider.origin), home)
    assert client.files and client.chats and named(caplog) == []
    assert client.aio.live and client.batches and client.aio.batches
    assert named(caplog) == ["The Live API", "The Batch API"]


def test_litellms_other_functions(provider, home, caplog):
    router = wrap(make_client("router", provider.origin, False), home)
    assert router.embedding and router.text_completion and router.text_completion
    assert named(caplog) == ["litellm's text_completion"]


def test_litellms_other_responses_functions_know_local_ids(provider, home):
    ask = Interface("litellm-responses", provider.origin)
    import litellm

    client, asked = wrap(litellm, harness=Harness(home)), ask.translate(request(2))
    reply = client.responses(**asked)
    assert client.get_responses(reply.id).output == reply.output
    result = {"type": "function_call_output", "call_id": reply.output[0].call_id, "output": episode(900)[3]["content"]}
    provider.script = lambda handler, body: handler.send(200, json.loads(reply.model_dump_json()))
    following = {key: value for key, value in asked.items() if key != "tools"}
    client.compact_responses(**following | {"input": [result], "previous_response_id": reply.id})
    (sent,) = provider.received
    assert sent["input"][0] == to_responses(request(2))["input"][0] and "previous_response_id" not in sent
    assert client.delete_responses(response_id=reply.id).deleted
