"""Odd streams, through a narrowing client beside an unwrapped one."""

import json
import random
import threading

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from jevharness import Harness, wrap
from jevharness.formats import FORMATS
from tests.pipeline.test_narrowing import SETTINGS, asking
from tests.proxy.test_proxy import send
from tests.support import quirks, replies, rows, user
from tests.support.dialects import to_anthropic, to_gemini, to_responses
from tests.support.interfaces import Interface, make_client, serving
from tests.support.quirks import chunk

SHAPES = {"chat": dict, "responses": to_responses, "anthropic": to_anthropic}
SEEDS = range(80)
TOOLS = ["list_invoices", "crm_lookup", "scan_copy", "search"]


def drawn_calls(draw):
    values = ["7", "é😀", 'a "b" {c}', "注文"]
    return [
        (draw.choice(TOOLS), json.dumps({"id": f"{number}{draw.choice(values)}"}, ensure_ascii=False))
        for number in range(draw.randrange(4))
    ]


def read(client, name, opening):
    """The bytes that the caller gets."""
    resource = client.chat.completions if name == "chat" else getattr(client, name.replace("anthropic", "messages"))
    with resource.with_streaming_response.create(**SHAPES[name](asking(user(opening))), stream=True) as response:
        return response.read()


def calls_in(name, stream):
    format = FORMATS[name]
    return [(call.name, call.parsed) for call in format.parse_reply(format.body_of(stream)).message.calls]


def parsed(calls):
    return [(name, json.loads(arguments)) for name, arguments in calls]


def without_keep_alives(stream):
    return [line for line in stream.splitlines() if line and not line.startswith(b":")]


def playing(*turns):
    turns = iter(turns)
    return lambda handler, request: handler.stream(next(turns))


def journalled_calls(home):
    query = """SELECT body FROM steps JOIN histories ON histories.digest = reply JOIN texts ON texts.digest = message
               ORDER BY at DESC LIMIT 1"""
    return [(name, json.loads(arguments)) for _, name, arguments in json.loads(rows(home, query)[0]["body"])[2]]


@pytest.mark.parametrize("name", SHAPES)
def test_a_stream_with_no_call_of_ours_is_the_providers_own_and_is_recorded_right(provider, tmp_path, name):
    plain = make_client(name, provider.origin, False)
    harnesses = {"narrowing": Harness(tmp_path / "narrowing", SETTINGS), "recording": Harness(tmp_path / "recording")}
    clients = {home: wrap(plain, harness=harness) for home, harness in harnesses.items()}
    for seed in SEEDS:
        draw = random.Random(seed)
        calls = drawn_calls(draw)
        chunks = quirks.on_the_wire(quirks.EVENTS[name]("Ça va 😀", calls, draw), draw)
        provider.script = playing(chunks, chunks, chunks)
        expected = without_keep_alives(read(plain, name, "Hi"))
        for home, client in clients.items():
            assert without_keep_alives(read(client, name, f"Hi {seed}")) == expected, seed
            harnesses[home].flush()
            assert journalled_calls(tmp_path / home) == parsed(calls), seed
    assert [harness.failures for harness in harnesses.values()] == [{}, {}]


def turns_with_calls_of_ours(name, calls, draw):
    made = [
        ("call_tool", f'{{"name": "{tool}", "arguments": {arguments}}}')
        if tool != "search" and draw.random() < 0.5
        else (tool, arguments)
        for tool, arguments in calls
    ]
    searches = [("search_tools", '{"query": "calendar"}')]
    turns = [searches] * draw.randrange(3) + [made]
    if made and draw.random() < 0.3:
        made.insert(draw.randrange(len(made) + 1), searches[0])
    return [quirks.on_the_wire(quirks.EVENTS[name]("Hm.", turn, draw), draw) for turn in turns]


@pytest.mark.parametrize("name", SHAPES)
def test_beside_calls_of_ours_none_is_lost_or_doubled(provider, tmp_path, name):
    harness = Harness(tmp_path, SETTINGS)
    client = wrap(make_client(name, provider.origin, False), harness=harness)
    for seed in SEEDS:
        draw = random.Random(seed)
        calls = drawn_calls(draw)
        provider.script = playing(*turns_with_calls_of_ours(name, calls, draw))
        stream = read(client, name, f"Hi {seed}")
        assert sorted(calls_in(name, stream), key=str) == sorted(parsed(calls), key=str), seed
        assert b"search_tools" not in stream and b"call_tool" not in stream, seed
    assert harness.failures == {}


def test_geminis_streams_through_the_proxy_are_its_own_or_lose_no_call(provider, tmp_path):
    (tmp_path / "jevharness.yaml").write_text(json.dumps(SETTINGS))

    def stream(origin, opening):
        body = {key: value for key, value in to_gemini(asking(user(opening))).items() if key != "model"}
        return send(origin, "POST", "/v1beta/models/gemini-3-flash:streamGenerateContent?alt=sse", body).read()

    with serving(provider.origin, tmp_path) as origin:
        for seed in SEEDS:
            draw = random.Random(seed)
            calls = drawn_calls(draw)
            chunks = quirks.on_the_wire(quirks.gemini_events("Ça va 😀", calls, draw), draw)
            provider.script = playing(chunks, *turns_with_calls_of_ours("gemini", calls, draw))
            assert without_keep_alives(stream(origin, f"Hi {seed}")) == without_keep_alives(b"".join(chunks)), seed
            spliced = stream(origin, f"Hello {seed}")
            assert calls_in("gemini", spliced) == parsed(calls), seed
            assert b"search_tools" not in spliced and b"call_tool" not in spliced, seed
            assert (spliced.count(b"finishReason"), spliced.count(b"thoughtSignature")) == (1, bool(calls)), seed
        assert json.load(send(origin, "GET", "/healthz"))["failures"] == {}


def test_the_assembler_agrees_with_the_sdks_own_wherever_that_can_read_a_stream(provider, plain):
    compared = 0
    for seed in range(400):
        draw = random.Random(seed)
        calls = drawn_calls(draw)
        events = quirks.chat_events("Hello.", calls, draw)
        parts = [p for e in events for c in e["choices"] for p in c["delta"].get("tool_calls", [])]
        is_regular = {part.get("index") for part in parts} == set(range(len(calls)))
        if not calls or not is_regular or "".join(p["function"].get("name", "") for p in parts) != "".join(dict(calls)):
            continue
        provider.script = playing(replies.sse(events))
        state = ChatCompletionStreamState()
        for event in plain.chat.completions.create(**asking(user("Hi"), tools=[]), stream=True):
            state.handle_chunk(event)
        theirs = [made.function for made in state.current_completion_snapshot.choices[0].message.tool_calls]
        whole = [(made.name, made.arguments.encode("utf-16", "surrogatepass").decode("utf-16")) for made in theirs]
        assert calls_in("chat", b"".join(replies.sse(events))) == parsed(whole), seed
        compared += 1
    assert compared > 20


def test_a_freeform_call_reaches_the_caller_beside_one_of_ours(provider, plain, tmp_path):
    ours = {"name": "call_tool", "arguments": '{"name": "crm_lookup", "arguments": {"id": "7"}}'}
    parts = [
        {"index": 0, "id": "a", "type": "function", "function": ours},
        {"index": 1, "id": "b", "type": "custom", "custom": {"name": "shell", "input": "ls "}},
        {"index": 1, "custom": {"input": "-l"}},
    ]
    provider.script = playing(
        replies.sse([*(chunk({"tool_calls": [part]}) for part in parts), chunk({}, "tool_calls")])
    )
    stream = read(wrap(plain, tmp_path, SETTINGS), "chat", "Hi")
    freeform, function = FORMATS["chat"].body_of(stream)["choices"][0]["message"]["tool_calls"]
    assert (freeform["custom"], function["function"]["name"]) == ({"name": "shell", "input": "ls -l"}, "crm_lookup")


@pytest.mark.parametrize("way", ["chat streamed", "litellm streamed"])
def test_a_call_whose_id_changes_stays_one_call(provider, tmp_path, way):
    functions = [{"name": "crm_lookup", "arguments": '{"id"'}, {"arguments": ': "7"}'}]
    parts = [{"index": 0, "id": f"call_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    events = [chunk({"role": "assistant"}), *(chunk({"tool_calls": [part]}) for part in parts), chunk({}, "tool_calls")]
    provider.script = playing(replies.sse(events), replies.sse(events))
    asked = asking(user("Hi"), tools=asking()["tools"][-20:])
    narrowed = Interface(way, provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))(asked)
    assert narrowed["tool_calls"] == Interface(way, provider.origin)(asked)["tool_calls"]
    assert len(narrowed["tool_calls"]) == 1


def test_keep_alives_and_text_come_on_time_through_the_proxy_while_a_call_is_held(provider, tmp_path):
    """The provider sends each piece only once the caller has seen a sign of the one before."""
    seen = threading.Semaphore(0)
    opening = {"index": 0, "id": "a", "type": "function", "function": {"name": "call_tool", "arguments": ""}}
    rest = {"index": 0, "function": {"arguments": '{"name": "crm_lookup", "arguments": {"id": "7"}}'}}
    held, text, *ending = replies.sse(
        [chunk({"tool_calls": [opening]}), chunk({"content": "Wait."}), chunk({"tool_calls": [rest]}, "tool_calls")]
    )

    def paced():
        for piece in (b": thinking\n", held, b": still\n", text):
            yield piece
            assert seen.acquire(timeout=30)
        yield from ending

    provider.script = playing(paced())
    (tmp_path / "jevharness.yaml").write_text(json.dumps(SETTINGS))
    with serving(provider.url, tmp_path) as origin:
        response = send(origin, "POST", "/v1/chat/completions", asking(user("Hi"), stream=True))
        for expected in (b": thinking\n", b":\n\n", b": still\n", text):
            assert response.read(len(expected)) == expected
            seen.release()
        assert calls_in("chat", response.read()) == [("crm_lookup", {"id": "7"})]
