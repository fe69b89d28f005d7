"""google-genai's own ways of running an agent, against a server with Gemini's rules."""

import asyncio
import gc
import json
import shutil

import pytest
from google import genai
from google.genai import errors, types

from jevharness import Harness, wrap
from jevharness.importers import read_logs
from tests.pipeline.test_narrowing import SETTINGS, asking, calling, converse, llm
from tests.pipeline.test_steering import forcing, judge, routing
from tests.support import SYSTEM, episode, learn, librarian, replies, request, rows, run_json, says, user
from tests.support.dialects import to_gemini
from tests.support.interfaces import Interface, google_client, serving
from tests.support.librarian import FUNCTIONS, gist, run_loop
from tests.support.provider import Provider, require

__all__ = ["judge"]
MODEL = "gemini-3-flash"


CONFIG = {"system_instruction": SYSTEM, "tools": FUNCTIONS, "temperature": 0}


def wish(who):
    return episode(who)[1]["content"]


def by_generate_content(client, who):
    return client.models.generate_content(model=MODEL, contents=wish(who), config=CONFIG).text


def by_chat(client, who):
    return client.chats.create(model=MODEL, config=CONFIG).send_message(wish(who)).text


def said_in(chunks):
    return "".join(part.text or "" for chunk in chunks for part in chunk.candidates[0].content.parts)


def by_streamed_chat(client, who):
    chat = client.chats.create(model=MODEL, config=CONFIG)
    said = said_in(chat.send_message_stream(wish(who)))
    assert chat.get_history(curated=True) == chat.get_history()
    return said


def by_async_chat(client, who):
    async def run():
        async with client.aio as aio:
            stream = await aio.chats.create(model=MODEL, config=CONFIG).send_message_stream(wish(who))
            return said_in([chunk async for chunk in stream])

    return asyncio.run(run())


def journalled(harness, home):
    harness.flush()
    assert harness.failures == {}
    steps = rows(home, "SELECT episode, local FROM steps ORDER BY at")
    return len({step["episode"] for step in steps}), [step["local"] for step in steps]


def streaming(run):
    is_old = genai.__version__.startswith("1.")
    return pytest.param(run, marks=pytest.mark.skipif(is_old, reason="this SDK loses calls in such a stream"))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A home that has learned from its own journal."""
    home, provider = tmp_path_factory.mktemp("google"), Provider()
    provider.answer, harness = librarian.llm, Harness(home)
    client = wrap(google_client(provider.origin), harness=harness)
    for who in range(15):
        by_generate_content(client, who)
    provider.stop()
    assert journalled(harness, home)[0] == 15
    run_json("learn", "--home", home, "--read-only", "find_*,get_*")
    return home


@pytest.mark.parametrize("run", [by_generate_content, by_chat, streaming(by_streamed_chat), streaming(by_async_chat)])
def test_automatic_function_calling_is_recorded_learned_and_served(provider, recorded, tmp_path, run):
    home = shutil.copytree(recorded, tmp_path / "home")
    provider.answer, harness = librarian.llm, Harness(home, {"control": 0})
    assert run(wrap(google_client(provider.origin), harness=harness), 900) == "It is renewed."
    assert (len(provider.received), provider.refusals) == (2, [])
    assert journalled(harness, home) == (16, [0] * 75 + [1, 1, 1, 0, 0])


@pytest.fixture(scope="module")
def learned_without_llm(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("any"), map(episode, range(20)), model=None)


@pytest.fixture
def any_llm(learned_without_llm, tmp_path):
    """A home whose logs named no LLM."""
    return shutil.copytree(learned_without_llm, tmp_path / "home")


@pytest.mark.parametrize("streamed", [False, True])
def test_langchain_drops_ids_and_local_steps_are_still_known_for_ours(provider, any_llm, streamed):
    pytest.importorskip("langchain_google_genai")
    from langchain.agents import create_agent
    from langchain_google_genai import ChatGoogleGenerativeAI

    provider.answer, harness = librarian.llm, Harness(any_llm)
    model = ChatGoogleGenerativeAI(model=MODEL, api_key="k", vertexai=False, base_url=provider.origin)
    agent = create_agent(wrap(model, harness=harness), FUNCTIONS, system_prompt=SYSTEM)
    del model
    gc.collect()
    modes = ["values", "messages"] if streamed else ["values"]
    *_, (_, state) = (
        item for item in agent.stream({"messages": [wish(900)]}, stream_mode=modes) if item[0] == "values"
    )
    assert state["messages"][-1].text == "It is renewed."
    assert provider.refusals == []
    assert journalled(harness, any_llm) == (1, [1, 1, 1, 0, 0])
    assert ("stream" in provider.raw[0][0]) == streamed


@pytest.mark.parametrize(
    ("way", "model", "allowed", "signature"),
    [
        ("gemini", MODEL, [], "skip_thought_signature_validator"),
        ("gemini-vertex", "gemini-2.5-flash", [], None),
        ("gemini-vertex", MODEL, ["gemini_on_vertex"], "skip_thought_signature_validator"),
    ],
)
def test_local_steps_go_out_without_ids_and_signed_where_they_must_be(
    provider, any_llm, way, model, allowed, signature
):
    provider.answer = librarian.llm
    ask = Interface(way, provider.origin, lambda client: wrap(client, any_llm, {"providers": {"allow": allowed}}))
    assert gist(run_loop(ask, model=model)) == gist(episode(900))
    assert (len(provider.received), provider.refusals) == (2, [])
    for sent in provider.received:
        (part,) = sent["contents"][1]["parts"]
        assert (part.get("thoughtSignature"), set(part["functionCall"])) == (signature, {"name", "args"})


def test_gemini_3_on_vertex_gets_no_local_step_unasked(provider, any_llm):
    provider.answer = librarian.llm
    run_loop(Interface("gemini-vertex", provider.origin, lambda client: wrap(client, any_llm)), model=MODEL)
    assert len(provider.received) == 5


def test_a_history_with_local_steps_can_be_counted_or_sent_unwrapped(provider, any_llm):
    provider.answer = librarian.llm
    messages = run_loop(Interface("gemini", provider.origin, lambda c: wrap(c, any_llm)), model=MODEL)[:8]
    assert Interface("gemini", provider.origin)(request(messages=messages, model=MODEL))["tool_calls"]
    vertex = wrap(google_client(provider.origin, is_vertex=True), any_llm)
    assert vertex.models.count_tokens(model=MODEL, contents=to_gemini(request(messages=messages))["contents"])
    assert provider.refusals == []


@pytest.mark.parametrize("way", ["gemini", "gemini streamed", "gemini async streamed"])
def test_a_rejected_history_is_retold(provider, home, way):
    provider.answer = librarian.llm
    provider.rule = lambda asked: require("get_loan" not in str(asked["contents"][1:]) or "Automatic" in str(asked), "")
    assert gist(run_loop(Interface(way, provider.origin, lambda client: wrap(client, home)))) == gist(episode(900))
    assert len(provider.refusals) == 2


def test_the_wrapped_client_keeps_its_type_its_errors_and_the_originals_connections(provider, home):
    plain = google_client(provider.origin)
    client = wrap(plain, home)
    assert isinstance(client, genai.Client) and wrap(client) is client
    asked = Interface("gemini", provider.origin).translate(request())
    assert client.models.generate_content(**asked).sdk_http_response.headers == {"x-jevharness": "local"}
    del client
    gc.collect()
    assert plain.models.generate_content(**asked).text == "From the LLM."
    provider.error = 429, {"error": {"code": 429, "message": "Slow down.", "status": "RESOURCE_EXHAUSTED"}}
    with pytest.raises(errors.ClientError, match="Slow down"):
        list(wrap(plain, home).models.generate_content_stream(model="gpt-4o", contents="Hi"))


def test_a_tracers_patch_still_sees_each_call(provider, home):
    client, seen = google_client(provider.origin), []
    original = client.models.generate_content
    client.models.generate_content = lambda **asked: seen.append(asked) or original(**asked)
    reply = wrap(client, home).models.generate_content(**Interface("gemini", provider.origin).translate(request()))
    assert (reply.function_calls[0].name, len(seen), provider.received) == ("get_member", 1, [])


def calling_config(**settings):
    return {"tool_config": {"function_calling_config": settings}}


@pytest.mark.parametrize(
    ("config", "is_local"),
    [
        ({"thinking_config": {"thinking_level": "low"}, "top_p": 0.5, "response_modalities": ["TEXT"]}, True),
        (calling_config(mode="ANY", allowed_function_names=["get_member"]), True),
        (calling_config(mode="ANY", allowed_function_names=["get_loan"]), False),
        (calling_config(mode="NONE"), False),
        ({"http_options": {"extra_body": {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}}}, False),
        ({"candidate_count": 2}, False),
        ({"response_modalities": ["AUDIO"]}, False),
        ({"cached_content": "cachedContents/1"}, False),
        ({"response_mime_type": "application/json"}, False),
        ({"speech_config": "Kore"}, False),
    ],
)
def test_a_local_reply_obeys_the_config_and_any_other_request_goes_out_unchanged(provider, home, config, is_local):
    plain, asked = google_client(provider.origin), Interface("gemini", provider.origin).translate(request())
    for client in (plain, wrap(plain, home)):
        client.models.generate_content(**asked | {"config": asked["config"] | config})
    sent = [(path, body) for path, _, body in provider.raw]
    assert sent == sent[:1] * (1 if is_local else 2)


def test_a_hosted_tool_or_its_part_is_named(home):
    harness, asked = Harness(home), to_gemini(request())
    executed = {"role": "model", "parts": [{"executableCode": {"code": "1"}}, *asked["contents"][1]["parts"]]}
    for change in (
        {"tools": [*asked["tools"], {"googleSearch": {}}]},
        {"contents": [asked["contents"][0], executed, asked["contents"][2]]},
    ):
        harness.after_llm(harness.before_llm(asked | change), OSError())
    harness.flush()
    blockers = [row["blocked_by"] for row in rows(home, "SELECT blocked_by FROM steps ORDER BY at")]
    assert blockers == ["tools.google_search", "item.executable_code"]


def test_googles_own_schemas_are_the_same_tools_and_are_obeyed(provider, home):
    asked = Interface("gemini", provider.origin).translate(request())
    functions = asked["config"]["tools"][0]["functionDeclarations"]
    for function in functions:
        function["parameters"] = types.Schema.model_validate(function.pop("parametersJsonSchema"))
    client = wrap(google_client(provider.origin), home)
    models = client.models
    assert models.generate_content(**asked).function_calls[0].name == "get_member"
    functions[1]["parameters"].properties["member_id"].max_length = 3
    assert models.generate_content(**asked).text == "From the LLM."


@pytest.mark.parametrize("way", ["gemini", "gemini-vertex streamed"])
def test_hidden_turns_keep_their_signatures_and_hosted_tools_stay(provider, tmp_path, way):
    provider.answer, ask = llm, Interface(way, provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))
    translate = ask.translate

    def with_search(asked):
        body = translate(asked | {"model": MODEL})
        body["config"]["tools"].append({"google_search": {}})
        return body

    ask.translate = with_search
    converse(ask, "Show my invoices", "Put lunch in my calendar")
    last = provider.received[-1]
    signatures = [part["thoughtSignature"] for c in last["contents"] for part in c["parts"] if "functionCall" in part]
    assert (set(signatures), provider.refusals) == (provider.signatures - {None}, [])
    assert last["tools"][1:] == [{"googleSearch": {}}]


@pytest.mark.parametrize("way", ["gemini", "gemini streamed"])
def test_a_call_whose_signature_was_on_a_hidden_one_is_accepted_without_the_journal(provider, tmp_path, way):
    both = calling("search_tools", query="calendar")
    both["tool_calls"] += calling("list_invoices", id="7")["tool_calls"]
    provider.answer = lambda chat: both if len(chat["messages"]) == 1 else says("Done.")
    opening = asking(user("Show my invoices"), model=MODEL)
    reply = Interface(way, provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))(opening)
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "{}"}
    assert Interface(way, provider.origin)(asking(*opening["messages"], reply, result, model=MODEL)) == says("Done.")


def test_a_tool_is_fixed_or_shortlisted(judge):
    asked = to_gemini(request())
    shortlisting = Harness(config=judge.settings(tool={"mode": "assist", "candidates": 1}))
    (group,) = shortlisting.before_llm(asked).request["tools"]
    assert [function["name"] for function in group["functionDeclarations"]] == ["find_member", "get_member"]
    forced = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["get_member"]}}
    assert Harness(config=forcing(judge)).before_llm(asked).request == asked | {"toolConfig": forced}


@pytest.mark.parametrize("way", ["gemini", "gemini-vertex streamed"])
def test_routing_changes_the_model_in_the_url(remote, provider, tmp_path, way):
    (tmp_path / "jevharness.yaml").write_text(json.dumps(routing(remote)))
    Interface(way, provider.origin, lambda client: wrap(client, tmp_path))(request())
    with serving(provider.origin, tmp_path) as origin:
        Interface(way, origin)(request())
    wrapped, proxied = (path for path, *_ in provider.raw)
    assert wrapped == proxied and "/models/gpt-4o-mini:" in wrapped
    assert provider.refusals == []


def test_a_model_that_demands_signatures_is_not_mixed_with_one_that_gives_none(remote):
    for cheap, sent in (("gemini-2.5-flash-lite", MODEL), ("gemini-3-flash-lite", "gemini-3-flash-lite")):
        settings = routing(remote)
        settings["points"]["route"]["cheap_model"] = cheap
        assert Harness(config=settings).before_llm(to_gemini(request(model=MODEL))).request["model"] == sent


@pytest.mark.parametrize("run", [by_generate_content, streaming(by_streamed_chat)])
def test_logged_bodies_are_imported_and_the_model_serves_the_sdk(provider, tmp_path, run):
    records = []

    def log(handler, asked):
        body = handler.generate_content(asked) | {"modelVersion": MODEL}
        events = b"".join(replies.sse(replies.gemini_events(body)))
        records.append({"request": asked, "response": events.decode() if "stream" in handler.path else body})
        handler.stream([events]) if "stream" in handler.path else handler.send(200, body)

    provider.answer, provider.script = librarian.llm, log
    for who in range(15):
        run(google_client(provider.origin), who)
    (tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
    (first, *others) = read_logs([tmp_path / "log"], None, pytest.fail).episodes
    assert (len(others), len(first.steps), first.conversation.llm) == (14, 5, MODEL)
    assert [call.usage for call in first.billed] == [(100, 60, 7)] * 5
    run_json("learn", tmp_path / "log", "--home", tmp_path / "home", "--read-only", "find_*,get_*")
    provider.received.clear()
    run(wrap(google_client(provider.origin), tmp_path / "home", {"control": 0}), 900)
    assert len(provider.received) == 2


def test_the_sdks_arguments_in_a_log_are_imported_and_local_steps_are_known(provider, home, tmp_path):
    provider.answer, records = librarian.llm, []
    ask = Interface("gemini", provider.origin, lambda client: wrap(client, home))
    send = ask.send

    def logged(body):
        reply = send(body)
        contents = [types.Content.model_validate(content).model_dump(mode="json") for content in body["contents"]]
        config = types.GenerateContentConfig.model_validate(body["config"]).model_dump(mode="json")
        asked = body | {"contents": contents, "config": config}
        records.append({"request": asked, "response": reply.model_dump(mode="json")})
        return reply

    ask.send = logged
    run_loop(ask)
    (tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
    (found,) = read_logs([tmp_path / "log"], None, pytest.fail).episodes
    conversation = found.conversation
    assert (conversation.system, len(conversation.tools), conversation.caveats) == (SYSTEM, 4, frozenset())
    assert [conversation.messages[step].local for step in found.steps] == [True, True, True, False, False]
