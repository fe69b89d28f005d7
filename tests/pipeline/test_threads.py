"""Anthropic conversations that continue by `thread`, as those of the SDK's tool runner do."""

import asyncio
import json
import shutil
from functools import wraps
from itertools import cycle

import anthropic
import pytest

from jevharness import Harness, wrap
from jevharness.importers import read_logs
from tests.pipeline.test_narrowing import SETTINGS, converse, llm
from tests.pipeline.test_steering import routing
from tests.support import SYSTEM, episode, librarian, replies, request, rows, run_json, says
from tests.support.dialects import to_anthropic
from tests.support.interfaces import Interface, make_client
from tests.support.librarian import FUNCTIONS, gist, run_loop

CREATE = {"thread": {"type": "create"}}


def run_tools(client, who, **settings):
    """The text of the runner's last reply."""
    is_async = isinstance(client, anthropic.AsyncAnthropic)
    tools = [*map(anthropic.beta_async_tool if is_async else anthropic.beta_tool, map(as_text(is_async), FUNCTIONS))]
    opening = {"model": "gpt-4o", "max_tokens": 999, "system": SYSTEM, "messages": episode(who)[1:2]}
    last = client.beta.messages.tool_runner(**opening, tools=tools, **settings).until_done()
    return (asyncio.run(last) if is_async else last).content[0].text


def as_text(is_async):
    def convert(function):
        def call(**arguments):
            return json.dumps(function(**arguments))

        async def acall(**arguments):
            return call(**arguments)

        return wraps(function)(acall if is_async else call)

    return convert


def threads_sent(provider):
    return [asked.get("thread", {}).get("type") for asked in provider.received]


needs_threads = pytest.mark.skipif(
    not hasattr(anthropic.Anthropic(api_key="k").beta.messages, "thread"), reason="this SDK has no threads"
)


@needs_threads
@pytest.mark.parametrize(("is_async", "stream"), [(False, False), (False, True), (True, False), (True, True)])
def test_the_tool_runners_runs_are_episodes_that_are_learned_and_served(provider, tmp_path, is_async, stream):
    provider.answer, harness = librarian.llm, Harness(tmp_path, {"control": 0})
    client = wrap(make_client("anthropic", provider.origin, False), harness=harness)
    for who in range(15):
        run_tools(client, who)
    assert threads_sent(provider) == ["create", *["continue"] * 4] * 15
    harness.flush()
    assert run_json("learn", "--home", tmp_path, "--read-only", "find_*,get_*")["episodes"] == 15
    provider.received.clear()
    client = wrap(make_client("anthropic", provider.origin, is_async), harness=harness)
    assert run_tools(client, 900, stream=stream) == "It is renewed."
    assert (threads_sent(provider), provider.refusals) == (["create", "continue"], [])
    harness.flush()
    assert (len(rows(tmp_path, "SELECT id FROM episodes")), harness.failures) == (16, {})


@needs_threads
def test_a_lost_thread_is_sent_again_and_stays_one_episode(provider, home):
    def forgetful(chat):
        provider.answer = librarian.llm
        provider.rule = lambda asked: provider.threads.clear()
        return librarian.llm(chat)

    provider.answer, harness = forgetful, Harness(home)
    assert run_tools(wrap(make_client("anthropic", provider.origin, False), harness=harness), 900) == "It is renewed."
    assert threads_sent(provider) == ["create", "continue", "create"]
    harness.flush()
    assert len(rows(home, "SELECT id FROM episodes")) == 1


def test_a_thread_goes_on_in_any_process_that_has_the_journal(provider, home, either_journal):
    provider.answer, ask = librarian.llm, Interface("threaded", provider.origin)
    plain = ask.client

    def ask_a_new_harness(asked):
        harness = Harness(home)
        ask.client = wrap(plain, harness=harness)
        message = ask(asked)
        harness.flush()
        return message

    assert gist(run_loop(ask_a_new_harness)) == gist(episode(900))
    assert (threads_sent(provider), provider.refusals) == (["create", "continue"], [])
    assert len(rows(home, "SELECT id FROM episodes")) == 1


def test_a_replica_with_its_own_journal_lets_the_provider_ask_for_the_history(provider, home, tmp_path):
    ask = Interface("threaded", provider.origin)
    clients = cycle([wrap(ask.client, shutil.copytree(home, tmp_path / name)) for name in "ab"])

    def ask_the_next_replica(asked):
        ask.client = next(clients)
        return ask(asked)

    with pytest.raises(anthropic.NotFoundError, match="thread_not_found"):
        run_loop(ask_the_next_replica)


def test_local_steps_after_a_real_reply_continue_from_its_id(provider, home, monkeypatch):
    provider.answer, ask = librarian.llm, Interface("threaded", provider.origin, lambda client: wrap(client, home))

    def ask_in_shadow_at_first(asked):
        monkeypatch.setenv("JEVHARNESS", "shadow" if len(asked["messages"]) == 2 else "")
        return ask(asked)

    assert gist(run_loop(ask_in_shadow_at_first)) == gist(episode(900))
    second = provider.received[1]
    assert (second["thread"]["previous_message_id"], len(second["messages"])) == (next(iter(provider.threads)), 5)
    assert provider.refusals == []


def test_joined_requests_keep_only_the_last_ones_cache_markers(provider, home):
    provider.answer, ask = librarian.llm, Interface("threaded", provider.origin, lambda client: wrap(client, home))
    translate = ask.translate

    def marked(asked):
        body = translate(asked)
        body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return body

    ask.translate = marked
    run_loop(ask)
    assert ["cache_control" in turn["content"][-1] for turn in provider.received[0]["messages"]] == [False] * 6 + [True]


def answering(reply):
    use = next(block for block in reply["content"] if block["type"] == "tool_use")
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": episode(900)[3]["content"]}
    thread = {"type": "continue", "previous_message_id": reply["id"]}
    return {"model": "gpt-4o", "max_tokens": 9, "messages": [{"role": "user", "content": [result]}], "thread": thread}


@pytest.mark.parametrize("blocks", [[], [{"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}]])
def test_a_servers_tool_in_a_reply_that_the_thread_holds_is_left_to_the_provider(home, blocks):
    first = Harness(home)
    first.before_decision(lambda question: False)
    reply = replies.anthropic_reply(episode(900)[2])
    reply["content"] += blocks
    first.complete(to_anthropic(request(2)) | CREATE, lambda asked: reply)
    first.flush()
    assert Harness(home).before_llm(answering(reply)).reason == ("request_forbids" if blocks else "accepted")


def test_a_thread_that_the_provider_holds_is_neither_narrowed_nor_routed(provider, remote, tmp_path):
    provider.answer, ask = llm, Interface("threaded", provider.origin)
    plain = ask.client
    clients = iter([wrap(plain, tmp_path), wrap(plain, tmp_path, SETTINGS | routing(remote))])
    send = ask.send

    def send_with_new_settings(body):
        ask.client = next(clients)
        return send(body)

    ask.send = send_with_new_settings
    converse(ask, "Show my invoices")
    assert (threads_sent(provider), provider.refusals) == (["create", "continue"], [])


def test_with_routing_the_thread_is_held_here(provider, remote):
    provider.answer = librarian.llm
    ask = Interface("threaded streamed", provider.origin, lambda client: wrap(client, config=routing(remote)))
    assert gist(run_loop(ask)) == gist(episode(900))
    assert {(asked["model"], "thread" in asked) for asked in provider.received} == {("gpt-4o-mini", False)}
    assert gist(provider.seen[-1]["messages"]) == gist(episode(900)[:10])


def test_a_logged_thread_is_one_episode(tmp_path):
    opening = replies.anthropic_reply(episode(900)[2])
    records = [
        {"request": answering(opening), "response": replies.anthropic_reply(says("Found you."))},
        {"request": to_anthropic(request(2)) | CREATE, "response": opening},
    ]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, records)))
    (found,) = read_logs([tmp_path / "log"], None, pytest.fail).episodes
    conversation = found.conversation
    assert (len(found.steps), conversation.system, len(conversation.tools), conversation.caveats) == (
        2,
        SYSTEM,
        4,
        set(),
    )
