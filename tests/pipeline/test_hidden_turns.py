"""Whose hidden turns go back in a history, and which tools stay defined."""

import json
import uuid

import pytest

from jevharness import Harness, wrap
from tests.pipeline.test_narrowing import CATALOGUE, SETTINGS, asking, calling, llm, names, through_pair
from tests.support import STRING, completion, replies, says, tool, trimming, user
from tests.support.dialects import call, to_anthropic, to_responses
from tests.support.interfaces import Interface

OPENING = "Put lunch in my calendar"


def prompt(text):
    return {"role": "system", "content": text}


def picture(name):
    return user([{"type": "text", "text": OPENING}, {"type": "image_url", "image_url": {"url": f"data:{name}"}}])


def exchanged(harness, asked, *answers):
    """The request that follows these answers of the LLM's, as the caller would send it."""
    answers = iter(answers)
    reply = harness.complete(asked, lambda request: completion(next(answers)))["choices"][0]["message"]
    results = [{"role": "tool", "tool_call_id": made["id"], "content": "{}"} for made in reply.get("tool_calls", [])]
    return asked | {"messages": [*asked["messages"], reply, *(results or [user("Thanks")])]}


def search(secret):
    return calling("search_tools", query=secret)


def sent(harness, asked):
    return json.dumps(harness.before_llm(asked).request["messages"])


COUNTED = {"role": "assistant", "tool_calls": [call("functions.crm_lookup:0", "crm_lookup", '{"id": "7"}')]}
ALIKE = {
    "prompt": [asking(prompt(f"You serve {who}@example.org."), user(OPENING)) for who in ("alice", "bob")],
    "image": [asking(picture(who)) for who in ("alice", "bob")],
    "user": [asking(user(OPENING), user=who) for who in ("alice", "bob")],
    "speaker": [asking(user(OPENING) | {"name": who}) for who in ("alice", "bob")],
}


@pytest.mark.parametrize("reply", [says("Done."), COUNTED], ids=["text", "counted id"])
@pytest.mark.parametrize("difference", ALIKE)
def test_a_conversation_gets_its_own_hidden_turns_and_never_anothers(tmp_path, difference, reply):
    harness = Harness(tmp_path, SETTINGS)
    alice, bob = ALIKE[difference]
    following = exchanged(harness, alice, search("alice's secret"), reply)
    for replica in (harness, Harness(tmp_path, SETTINGS)):
        assert "secret" in sent(replica, following)
        assert "secret" not in sent(replica, bob | {"messages": bob["messages"] + following["messages"][-2:]})


@pytest.mark.parametrize("redact", [None, str.upper])
@pytest.mark.parametrize("bobs_turns", [[], [search("bob's secret")]])
def test_conversations_that_cannot_be_told_apart_get_no_hidden_turns(tmp_path, bobs_turns, redact):
    first, second = (Harness(tmp_path, SETTINGS, redact=redact) for _ in range(2))
    following = exchanged(first, asking(user(OPENING)), search("alice's secret"), says("Done."))
    assert "alice's secret" in sent(first, following)
    assert exchanged(second, asking(user(OPENING)), *bobs_turns, says("Done.")) == following
    assert "secret" not in sent(first, following) + sent(second, following)


@pytest.mark.parametrize("change", ["nonce", "note"])
def test_a_nonce_in_the_prompt_or_a_note_loses_neither_the_list_nor_the_turns(tmp_path, change):
    harness = Harness(tmp_path, SETTINGS)
    asked = asking(prompt(f"Request {uuid.uuid4()}."), user("Show my invoices"))
    following = exchanged(harness, asked, search("calendar"), through_pair("add_calendar_event", id="7"))
    if change == "nonce":
        following["messages"][0] = prompt(f"Request {uuid.uuid4()}.")
    else:
        following["messages"].insert(2, {"role": "developer", "content": "Mind the printers."})
    verdict = Harness(tmp_path, SETTINGS).before_llm(following)
    assert verdict.request["tools"] == harness.before_llm(asked).request["tools"]
    assert "I need search_tools." in json.dumps(verdict.request)


@pytest.mark.parametrize("trim", [trimming.windowed, trimming.pinned, trimming.stubbed])
def test_a_trimmed_history_keeps_its_list_and_the_hidden_turns_of_what_is_left(tmp_path, trim):
    harness = Harness(tmp_path, SETTINGS)
    asked = asking(prompt("You help in an office."), user("Show my invoices"))
    listed = harness.before_llm(asked).request["tools"]
    for _ in range(3):
        asked = exchanged(harness, asked, calling("list_invoices", id="7"))
    asked = exchanged(harness, asked, search("calendar"), through_pair("add_calendar_event", id="7"))
    asked = exchanged(harness, asked, search("printers"), says("Done."))
    asked["messages"][-1] = user("Now weigh a parcel")
    request = Harness(tmp_path, SETTINGS).before_llm(asked | {"messages": trim(asked["messages"])}).request
    assert request["tools"] == listed
    assert json.dumps(request["messages"]).count("I need search_tools.") == 2


def test_a_tool_that_the_history_refers_to_stays_defined(tmp_path):
    asked = to_anthropic(asking(user("Invoices")))
    harness = Harness(tmp_path, SETTINGS)
    assert "retire_permit_3" not in names(harness.before_llm(asked).request)
    use = {"type": "tool_use", "id": "toolu_1", "name": "list_invoices", "input": {}}
    reference = {"type": "tool_reference", "tool_name": "retire_permit_3"}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [reference]}
    asked["messages"] += [{"role": "assistant", "content": [use]}, user([result])]
    assert "retire_permit_3" in names(harness.before_llm(asked).request)


@pytest.mark.parametrize("name", ["office::add_calendar_event", "add_calendar_event"])
def test_tools_in_a_namespace_are_narrowed_and_reached(tmp_path, name):
    flat = to_responses(asking(user("Show my invoices")))
    asked = flat | {"tools": [{"type": "namespace", "name": "office", "description": "", "tools": flat["tools"]}]}
    received = []

    def send(request):
        received.append(request)
        return replies.responses_reply(through_pair(name, id="7"))

    made = Harness(tmp_path, SETTINGS).complete(asked, send)["output"][-1]
    assert (made["namespace"], made["name"]) == ("office", "add_calendar_event")
    namespace, *pair = received[0]["tools"]
    assert (len(namespace["tools"]), len(pair), "list_invoices" in names(namespace)) == (6, 2, True)


def test_different_tools_with_one_name_are_all_sent(tmp_path):
    twins = [tool("twin", "Weigh a stone.", grams=STRING), tool("twin", "Sing a song.")]
    request = Harness(tmp_path, SETTINGS).before_llm(asking(user("Invoices"), tools=[*twins, *CATALOGUE])).request
    assert request["tools"][:2] == twins and len(request["tools"]) == 10


def test_reasoning_that_came_in_pieces_goes_back_whole(provider, tmp_path):
    pieces = [{"text": "I should "}, {"text": "search."}, {"signature": "signed"}]

    def script(handler, request):
        provider.script = None
        first, *rest = replies.chat_events(replies.chat_reply(search("calendar")))
        details = [{"reasoning_details": [{"type": "reasoning.text", "index": 0} | piece]} for piece in pieces]
        thoughts = [first | {"choices": [{"index": 0, "delta": delta}]} for delta in details]
        handler.stream(replies.sse([first, *thoughts, *rest]))

    provider.script = script
    provider.answer = llm
    Interface("chat streamed", provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))(asking(user("Hi")))
    whole = {"type": "reasoning.text", "index": 0, "text": "I should search.", "signature": "signed"}
    assert provider.received[1]["messages"][1]["reasoning_details"] == [whole]
