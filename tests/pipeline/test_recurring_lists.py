"""`max_tools="auto"`, and the lists that `learn` finds."""

import gzip
import json
import shutil
from itertools import pairwise

import pytest

from jevharness import ConfigError, Harness, wrap
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import hashed
from tests.pipeline.test_narrowing import CATALOGUE, PAIR, calling, names, through_pair
from tests.support import completion, learn, says, step, user
from tests.support.interfaces import Interface, serving
from tests.support.office import DEPARTMENTS, OFFICE, errands, wish

KEYWORDS = "retrieval: {embeddings: false}"


def asking(*messages, tools=OFFICE):
    return {"model": "gpt-4o", "tools": tools, "messages": list(messages)}


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    rare = [user("Okonkwo wants his insulin"), *step("payroll_rotate", {}, id="x"), says("Done.")]
    return learn(tmp_path_factory.mktemp("office"), [*errands(120), rare], "", KEYWORDS, tools=OFFICE)


@pytest.fixture
def home(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "home")


def test_auto_after_a_plain_learn_sends_a_few_lists_that_recur(home):
    harness = Harness(home, max_tools="auto")
    lists = set()
    for number in range(900, 940):
        words, needed = wish(number)
        sent = names(harness.before_llm(asking(user(words))).request)
        assert needed in sent and sent[-2:] == PAIR and len(sent) < len(OFFICE) / 2
        lists.add(tuple(sent))
    assert 1 < len(lists) <= 12 and not harness.failures


def test_a_number_caps_the_recurring_lists(home):
    harness = Harness(home, max_tools=4)
    lists = {tuple(names(harness.before_llm(asking(user(wish(n)[0]))).request)) for n in range(900, 940)}
    assert len(lists) <= 12 and set(map(len, lists)) == {4}


@pytest.mark.parametrize("way", ["chat", "responses", "anthropic"])
def test_an_expected_tool_is_shown_with_the_users_message_and_stays_there(provider, home, way):
    first, listed = wish(900)
    second, unlisted = wish(906)
    script = iter([calling(listed, id="7"), says("Done."), through_pair(unlisted, id="7"), says("Done."), says("Bye.")])
    provider.answer = lambda _: next(script)
    ask = Interface(way, provider.origin, lambda client: wrap(client, home, max_tools="auto"))
    messages = []
    for words in (first, second, "Thanks"):
        messages.append(user(words))
        while messages[-1]["role"] != "assistant":
            messages.append(ask(asking(*messages)))
            calls = messages[-1].get("tool_calls") or []
            messages += [{"role": "tool", "tool_call_id": call["id"], "content": "{}"} for call in calls]
    assert [call["function"]["name"] for m in messages for call in m.get("tool_calls") or []] == [listed, unlisted]
    assert len({json.dumps(request["tools"]) for request in provider.received}) == 1 and not provider.refusals
    assert unlisted not in names(provider.received[0])
    views = [[(m["role"], m.get("content") or "") for m in chat["messages"]] for chat in provider.seen]
    assert unlisted in str(views[2][-1]) and second in str(views[2][-1])
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(views))


def test_the_proxy_takes_auto(provider, home):
    provider.answer = lambda _: says("Done.")
    with serving(provider.url, home, "--max-tools", "auto") as origin:
        Interface("chat", origin, lambda client: client)(asking(user(wish(900)[0])))
    assert names(provider.received[0])[-2:] == PAIR


def test_with_no_logs_auto_narrows_only_a_huge_catalogue(tmp_path):
    harness = Harness(tmp_path, {"retrieval": {"max_tools": "auto", "embeddings": False}})
    assert harness.before_llm(asking(user("Invoices"))).request["tools"] == OFFICE
    assert len(harness.before_llm(asking(user("Invoices"), tools=CATALOGUE), "chat").request["tools"]) == 20


def test_auto_sends_every_tool_where_no_list_would_pay(tmp_path):
    """Any tool may follow any request."""
    everything = [tool["function"]["name"] for tool in OFFICE]
    episodes = [
        [user(f"Ticket {n}"), *(m for k in range(8) for m in step(everything[(n + 5 * k) % 40], {}, id=f"c{k}"))]
        for n in range(40)
    ]
    home = learn(tmp_path, episodes, "", KEYWORDS, tools=OFFICE)
    assert Harness(home, max_tools="auto").before_llm(asking(user("Ticket 99"))).request["tools"] == OFFICE


def test_a_conversation_that_began_with_every_tool_keeps_them_after_learn(learned, tmp_path):
    opening = user(wish(900)[0])
    before = Harness(tmp_path, max_tools="auto")
    before.after_llm(before.before_llm(asking(opening)), completion(says("Which one?")))
    before.flush()
    shutil.copytree(learned / "models", tmp_path / "models", dirs_exist_ok=True)
    after = Harness(tmp_path, max_tools="auto")
    assert after.before_llm(asking(opening, says("Which one?"), user("That"))).request["tools"] == OFFICE
    assert len(after.before_llm(asking(opening)).request["tools"]) < len(OFFICE)


def test_the_plan_holds_only_what_three_tasks_share(learned):
    (path,) = learned.glob("models/*.gz")
    (plan,) = json.loads(gzip.decompress(path.read_bytes()))["lists"]
    for forecast in (plan["opening"]["terms"], plan["turn"]["terms"]):
        assert "payroll_rotate" not in forecast["tools"]
        for word in ("okonkwo", "insulin", DEPARTMENTS[0]):
            assert (str(hashed(terms(word)[0])) in forecast["idf"]) == (word in DEPARTMENTS)


@pytest.mark.parametrize("size", ["all", 2.5, True])
def test_a_size_that_is_neither_fails_at_wrap(plain, size):
    with pytest.raises(ConfigError, match="max_tools"):
        wrap(plain, max_tools=size)
