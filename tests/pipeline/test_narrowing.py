"""A large catalogue behind a short, stable list."""

import json
import os
import re
import subprocess
import sys
import uuid
from itertools import pairwise

import openai
import pytest

from jevharness import ConfigError, Harness, wrap
from tests.support import STRING, TOOLS, completion, episode, learn, librarian, rows, run_json, says, step, tool, user
from tests.support.dialects import call, to_anthropic, to_responses
from tests.support.interfaces import PROXIED, WAYS, Interface, serving
from tests.support.provider import require

THINGS = "parcel ticket badge printer vehicle locker sensor licence meter permit".split()
VERBS = "archive tag weigh inspect rotate paint label scan repair retire".split()
CATALOGUE = [
    *(
        tool(f"{verb}_{thing}_{k}", f"{verb} a {thing}", id=STRING)
        for verb in VERBS
        for thing in THINGS
        for k in range(4)
    ),
    *(tool(f"{verb}_copy", f"{verb} the paper copy of one of the invoices", id=STRING) for verb in VERBS),
    tool("list_invoices", "List a customer's invoices.", id=STRING),
    tool("add_calendar_event", "Add an event to the calendar.", id=STRING),
    tool("crm_lookup", "Look an account up in the CRM.", id=STRING),
]
SETTINGS = {"retrieval": {"max_tools": 8, "embeddings": False}}
PAIR = ["search_tools", "call_tool"]


def asking(*messages, **changes):
    return {"model": "gpt-4o", "tools": CATALOGUE, "messages": list(messages)} | changes


def names(request):
    return [each.get("function", each).get("name") for each in request["tools"]]


def calling(name, text=None, **arguments):
    calls = [call(f"call_{uuid.uuid4().hex}", name, json.dumps(arguments))]
    return {"role": "assistant", "content": text, "tool_calls": calls, "reasoning_content": f"I need {name}."}


def llm(chat):
    """Uses a listed tool if one fits, else searches with the user's words and calls the first tool found."""
    last = chat["messages"][-1]
    if last["role"] == "tool":
        found = json.loads(last["content"]).get("tools")
        return through_pair(found[0]["name"], id="7") if found else says("Done.")
    wanted = "list_invoices" if "invoice" in last["content"] else "add_calendar_event"
    if wanted in names(chat):
        return calling(wanted, id="7")
    return calling("search_tools", "Let me look.", query=last["content"])


def through_pair(name, **arguments):
    message = calling("call_tool")
    message["tool_calls"][0]["function"]["arguments"] = json.dumps({"name": name, "arguments": arguments})
    return message


def converse(ask, *wishes):
    messages, usages = [], []
    for wish in wishes:
        messages.append(user(wish))
        while messages[-1]["role"] != "assistant":
            messages.append(ask(asking(*messages)))
            usages.append(ask.usage)
            calls = messages[-1].get("tool_calls") or []
            messages += [{"role": "tool", "tool_call_id": each["id"], "content": "{}"} for each in calls]
    return messages, usages


def check_invoices_then_calendar_then_invoices(provider, ask):
    provider.answer = llm
    messages, usages = converse(ask, "Show my invoices", "Put lunch in my calendar", "And the invoices again")
    called = [
        (c["function"]["name"], json.loads(c["function"]["arguments"]))
        for m in messages
        for c in m.get("tool_calls", [])
    ]
    assert called == [(name, {"id": "7"}) for name in ("list_invoices", "add_calendar_event", "list_invoices")]
    assert (len(provider.received), provider.refusals) == (7, [])
    assert len({json.dumps(each["tools"]) for each in provider.received}) == 1
    assert len(provider.seen[0]["tools"]) == 8
    assert [usage.get("completion_tokens", usage.get("output_tokens")) for usage in usages] == [7, 7, 14, 7, 7, 7]
    # The provider's view only ever grows, hidden turn included, so its cache and its signatures stay valid.
    views = [
        [
            (m["role"], m.get("content") or "", [c["function"]["name"] for c in m.get("tool_calls") or []])
            for m in chat["messages"]
        ]
        for chat in provider.seen
    ]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(views))
    assert [called for *_, called in views[-1] if called] == [
        ["list_invoices"],
        *([name] for name in PAIR),
        ["list_invoices"],
    ]


@pytest.mark.parametrize("way", WAYS)
def test_the_list_is_stable_and_a_tool_left_out_is_reached_unseen(provider, tmp_path, way):
    harness = Harness(tmp_path, SETTINGS)
    ask = Interface(way, provider.origin, lambda client: wrap(client, harness=harness))
    if way.startswith("chat") and "streamed" in way:
        ask.translate = lambda request: request | {"stream_options": {"include_usage": True}}
    check_invoices_then_calendar_then_invoices(provider, ask)
    harness.flush()
    journal = run_json("status", "--home", tmp_path)["journal"]
    assert (journal["episodes"], journal["narrowing"]) == (1, {"steps": 6, "missed": 1, "hidden_calls": 1})
    assert harness.failures == {}


def test_the_proxy_narrows_too(provider, tmp_path):
    (tmp_path / "jevharness.yaml").write_text("retrieval: {embeddings: false}")
    with serving(provider.url, tmp_path, "--max-tools", 8, "--workers", 2) as origin:
        for way in PROXIED:
            provider.reset()
            ask = Interface(way, origin)
            if way == "chat streamed":
                ask.translate = lambda request: request | {"stream_options": {"include_usage": True}}
            check_invoices_then_calendar_then_invoices(provider, ask)


@pytest.mark.parametrize("way", ["chat", "chat streamed", "responses streamed", "anthropic", "anthropic streamed"])
def test_reasoning_and_signatures_of_a_hidden_turn_stay_valid_in_another_process(provider, tmp_path, way):
    provider.answer, ask = llm, Interface(way, provider.origin)
    plain, send = ask.client, ask.send

    def send_from_a_new_harness(body):
        ask.client = wrap(plain, tmp_path, SETTINGS)
        return send(body)

    ask.send = send_from_a_new_harness
    converse(ask, "Show my invoices", "Put lunch in my calendar")
    last = json.dumps(provider.received[-1])
    if way.startswith("responses"):
        hidden_items = [provider.responses[name][-3:] for name in provider.responses][2]
        assert all(item["id"] in last for item in hidden_items)
    else:
        assert all(last.count(f"{'signed ' * way.startswith('anthropic')}I need {name}.") == 1 for name in PAIR)


@pytest.mark.parametrize(
    "way",
    [
        "chat",
        "chat streamed",
        "chained",
        "chained streamed",
        "anthropic streamed",
        "threaded",
        "gemini",
        "gemini-vertex streamed",
    ],
)
def test_a_search_beside_a_real_call_is_answered_with_the_next_request(provider, tmp_path, way):
    both = calling("search_tools", query="calendar")
    both["tool_calls"] += calling("list_invoices", id="7")["tool_calls"]
    answers = iter([both, says("Done.")])
    provider.answer = lambda chat: next(answers)
    messages, _ = converse(Interface(way, provider.origin, lambda c: wrap(c, tmp_path, SETTINGS)), "Show my invoices")
    assert [each["function"]["name"] for each in messages[1]["tool_calls"]] == ["list_invoices"]
    assert provider.refusals == []
    assert "add_calendar_event" in provider.seen[1]["messages"][2]["content"]


@pytest.mark.parametrize("way", ["chat", "chat streamed", "responses streamed", "anthropic", "anthropic streamed"])
def test_an_llm_that_only_searches_is_stopped_and_each_search_finds_more(provider, tmp_path, way):
    provider.answer = lambda chat: calling("search_tools", "Looking.", query="parcel")
    reply = Interface(way, provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))(asking(user("Invoices")))
    assert "tool_calls" not in reply
    assert (len(provider.received), "none" in str(provider.received[-1]["tool_choice"])) == (5, True)
    found = [
        t["name"]
        for m in provider.seen[-1]["messages"]
        if m["role"] == "tool"
        for t in json.loads(m["content"])["tools"]
    ]
    assert len(set(found)) == len(found) == 40
    assert set(names(asking())) <= {
        *names(provider.received[0]),
        *re.findall(r"\w+", str(provider.seen[2]["messages"])),
    }


@pytest.mark.parametrize("mistake", [through_pair("add_calendar", id="7"), through_pair("add_calendar_event", wrong=1)])
def test_a_mistaken_call_through_the_pair_is_corrected_unseen(provider, tmp_path, mistake):
    provider.answer = lambda chat: mistake if len(chat["messages"]) == 1 else llm(chat)
    reply = Interface("chat", provider.origin, lambda client: wrap(client, tmp_path, SETTINGS))(
        asking(user("Invoices"))
    )
    assert reply["tool_calls"][0]["function"] == {"name": "add_calendar_event", "arguments": '{"id": "7"}'}


def test_a_narrowed_stream_comes_as_it_is_sent_and_raw_responses_work(provider, plain, tmp_path):
    provider.answer, client = llm, wrap(plain, tmp_path, SETTINGS)
    asked = asking(user("Invoices"), says("Done."), user("Put lunch in my calendar"))
    raw = client.chat.completions.with_raw_response.create(**asked)
    assert raw.parse().choices[0].message.tool_calls[0].function.name == "add_calendar_event"
    with client.chat.completions.with_streaming_response.create(**asked, stream=True) as raw:
        parts = [part for chunk in raw.parse() for choice in chunk.choices for part in choice.delta.tool_calls or []]
    assert [part.function.name for part in parts] == ["add_calendar_event"]
    provider.flowing.clear()
    with client.chat.completions.create(**asked, stream=True) as stream:
        assert next(stream).choices[0].delta.role == "assistant"


@pytest.mark.parametrize("stream", [False, True])
def test_an_error_in_a_hidden_turn_reaches_the_caller(provider, plain, tmp_path, stream):
    provider.answer, provider.rule = llm, lambda asked: require(len(asked["messages"]) < 4, "Too much.")
    asked = asking(user("Invoices"), says("Done."), user("Put lunch in my calendar"), stream=stream)
    with pytest.raises(openai.BadRequestError, match="Too much"):
        list(wrap(plain, tmp_path, SETTINGS).chat.completions.create(**asked))


def test_two_processes_send_the_same_bytes_and_cache_markers_survive(tmp_path):
    asked = to_anthropic(asking(user("Paint and weigh a parcel")))
    asked["tools"][-1]["cache_control"] = asked["messages"][0]["content"][0]["cache_control"] = {"type": "ephemeral"}
    script = f"""
import json, sys, jevharness
print(json.dumps(jevharness.Harness(sys.argv[1], {SETTINGS}).before_llm(json.load(sys.stdin)).request))"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, seed],
            input=json.dumps(asked),
            text=True,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    )
    assert first == second
    sent = json.loads(first)
    assert (len(sent["tools"]), sent["messages"]) == (8, asked["messages"])
    assert [index for index, each in enumerate(sent["tools"]) if "cache_control" in each] == [7]


def test_a_tool_in_the_history_stays_until_the_caller_removes_it(tmp_path):
    harness = Harness(tmp_path, SETTINGS)
    history = [user("Scan a parcel"), *step("crm_lookup", {}, id="1"), says("Done."), user("What is the weather?")]
    verdict = harness.before_llm(asking(*history))
    assert "crm_lookup" in names(verdict.request) and verdict.request["messages"] == history
    harness.after_llm(verdict, completion(says("Sunny.")))
    later = harness.before_llm(asking(*history, says("Sunny."), user("Thanks"), tools=CATALOGUE[:-1]))
    assert names(later.request) == [name for name in names(verdict.request) if name != "crm_lookup"]
    assert harness.failures == {}


def test_the_list_is_for_the_request_not_for_the_last_message(tmp_path):
    asked = asking(user("Show invoice 81"), says("Are you sure?"), user("yes do it"))
    assert "list_invoices" in names(Harness(tmp_path, SETTINGS).before_llm(asked).request)


def test_an_opening_with_no_request_strands_nobody(provider, tmp_path):
    provider.answer = lambda chat: says("Hello.") if len(chat["messages"]) == 1 else llm(chat)
    messages, _ = converse(
        Interface("chat", provider.origin, lambda c: wrap(c, tmp_path, SETTINGS)), "hello", "My invoices"
    )
    assert messages[3]["tool_calls"][0]["function"]["name"] == "list_invoices"


class Broken:
    def shortlist(self, query, k):
        raise RuntimeError("no index today")


@pytest.mark.parametrize("index", [None, lambda tools: Broken()])
@pytest.mark.parametrize(("most", "sent"), [(8, 8), (300, 128), (1, 3)])
def test_with_no_match_or_no_index_the_list_is_neither_empty_nor_over_the_cap(tmp_path, index, most, sent):
    verdict = Harness(tmp_path, SETTINGS, max_tools=most, index=index).before_llm(asking(user("zzz")))
    assert (len(names(verdict.request)), names(verdict.request)[-2:]) == (sent, PAIR)


def test_a_tool_is_reached_even_without_an_index(provider, tmp_path):
    ask = Interface(
        "chat", provider.origin, lambda client: wrap(client, tmp_path, SETTINGS, index=lambda tools: Broken())
    )
    check_invoices_then_calendar_then_invoices(provider, ask)


def test_hosted_forced_pinned_and_deferred_tools_are_sent_untouched(tmp_path):
    asked = to_responses(asking(user("Invoices"))) | {"tool_choice": {"type": "function", "name": "crm_lookup"}}
    asked["tools"] += [{"type": "web_search"}, asked["tools"][0] | {"name": "later", "defer_loading": True}]
    sent = Harness(tmp_path, {"retrieval": SETTINGS["retrieval"] | {"pinned": ["add_*"]}}).before_llm(asked).request
    assert all(each in sent["tools"] for each in asked["tools"][-5:])
    assert sent["tool_choice"] == asked["tool_choice"]


def test_every_format_gets_the_same_selection_of_the_callers_own_definitions(tmp_path):
    odd = {"name": "invoice_odd", "description": None, "strict": True, "parameters": {"properties": {"any": True}}}
    asked = asking(
        user("List my odd invoices " + "please " * 30_000), tools=[*CATALOGUE, {"type": "function", "function": odd}]
    )
    selections = set()
    for given in (asked, to_responses(asked), to_anthropic(asked)):
        sent = Harness(tmp_path, SETTINGS).before_llm(given).request
        assert all(each in given["tools"] for each in sent["tools"][:-2])
        selections.add(tuple(names(sent)))
    (selection,) = selections
    assert {"invoice_odd", "list_invoices"} <= set(selection)


def test_the_pair_gives_way_to_the_callers_names(tmp_path):
    asked = asking(user("search"), tools=[*CATALOGUE, tool("search_tools", "Search the hardware shop.")])
    assert names(Harness(tmp_path, SETTINGS).before_llm(asked).request)[-3:] == [
        "search_tools",
        "more_search_tools",
        "call_tool",
    ]


def test_small_catalogues_and_default_settings_are_left_alone(tmp_path):
    for harness, asked in (
        (Harness(tmp_path), asking(user("Hi"))),
        (Harness(tmp_path, SETTINGS), asking(user("Hi"), tools=TOOLS)),
    ):
        assert harness.before_llm(asked).request is asked


def test_in_shadow_everything_is_sent_and_misses_are_recorded(tmp_path):
    harness = Harness(tmp_path, {"retrieval": SETTINGS["retrieval"] | {"mode": "shadow"}})
    for name in ("list_invoices", "crm_lookup"):
        verdict = harness.before_llm(asking(user("Invoices")))
        assert verdict.request["tools"] is CATALOGUE
        harness.after_llm(verdict, completion(calling(name)))
    harness.flush()
    assert rows(tmp_path, "SELECT missed FROM steps ORDER BY at") == [{"missed": None}, {"missed": '["crm_lookup"]'}]


def test_local_steps_and_narrowing_work_together(provider, tmp_path):
    tools = [*TOOLS, *CATALOGUE]
    home = learn(tmp_path, map(episode, range(30)), settings="retrieval: {embeddings: false}", tools=tools)
    settings = SETTINGS | {"tools": {"read_only": ["get_*", "find_*"]}, "control": 0}
    provider.answer = librarian.llm
    messages = librarian.run_loop(
        Interface("chat", provider.origin, lambda client: wrap(client, home, settings)), tools=tools
    )
    assert librarian.gist(messages) == librarian.gist(episode(900))
    assert [names(each)[:4] for each in provider.received] == [names({"tools": TOOLS})] * 2


def test_learn_teaches_the_list_and_audit_reports_it(tmp_path):
    """Nothing in the request or the tool's description links the two."""
    episodes = [
        [user(f"Who is behind account {n}?"), *step("retire_permit_3", {}, id="x"), says("Done.")] for n in range(30)
    ]
    before = Harness(tmp_path / "none", SETTINGS).before_llm(asking(user("Who is behind account 99?")))
    assert "retire_permit_3" not in names(before.request)
    home = learn(tmp_path, episodes, read_only="", tools=CATALOGUE, settings="retrieval: {embeddings: false}")
    assert "retire_permit_3" in names(
        Harness(home, SETTINGS).before_llm(asking(user("Who is behind account 99?"))).request
    )
    found = run_json("audit", tmp_path / "logs.jsonl", "--home", home, "--max-tools", 8)["narrowing"]
    assert (found["tools"], found["miss_rate"], found["miss_rate_without_learning"]) == (len(CATALOGUE), 0, 100)
    assert found["cost_saved"] > 90 and found["cost_saved_with_cache"] > 90


def test_a_bad_size_fails_at_wrap(plain):
    with pytest.raises(ConfigError, match="max_tools"):
        wrap(plain, max_tools=0)
