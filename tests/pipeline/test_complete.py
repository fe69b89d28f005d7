"""`Harness.complete`, for a loop that cannot be wrapped."""

import asyncio

import openai
import pytest

from jevharness import Harness
from jevharness.formats import CHAT
from tests.formats.test_provider_rules import only_its_own_calls
from tests.pipeline.test_narrowing import SETTINGS, asking, llm
from tests.support import episode, librarian, request, rows, says, user
from tests.support.interfaces import make_client
from tests.support.librarian import gist, run_loop

MANNERS = ["plain", "streamed", "async", "async streamed"]


def asker(harness, provider, manner):
    is_streamed = "streamed" in manner

    async def through_event_loop(asked):
        async with make_client("chat", provider.origin, True) as client:
            reply = await harness.acomplete(asked, lambda sent: client.chat.completions.create(**sent))
            return [event async for event in reply] if is_streamed else reply

    def ask(asked):
        asked = asked | {"stream": is_streamed}
        if "async" in manner:
            reply = asyncio.run(through_event_loop(asked))
        else:
            client = make_client("chat", provider.origin, False)
            reply = harness.complete(asked, lambda sent: client.chat.completions.create(**sent))
        return (CHAT.collect(reply) if is_streamed else reply)["choices"][0]["message"]

    return ask


@pytest.mark.parametrize("manner", MANNERS)
def test_it_answers_locally_recovers_and_records(provider, home, manner):
    provider.answer = librarian.llm
    provider.rule = only_its_own_calls
    harness = Harness(home)
    assert gist(run_loop(asker(harness, provider, manner))) == gist(episode(900))
    harness.flush()
    assert [step["local"] for step in rows(home, "SELECT local FROM steps ORDER BY at")] == [1, 1, 1, 0, 0]
    assert harness.failures == {}


@pytest.mark.parametrize("manner", MANNERS)
def test_it_goes_through_hidden_turns(provider, tmp_path, manner):
    provider.answer = llm
    ask = asker(Harness(tmp_path, SETTINGS), provider, manner)
    (made,) = ask(asking(user("Invoices"), says("Done."), user("Put lunch in my calendar")))["tool_calls"]
    assert (made["function"]["name"], len(provider.received)) == ("add_calendar_event", 2)


@pytest.mark.parametrize("manner", MANNERS)
def test_the_providers_error_reaches_the_caller(provider, home, manner):
    provider.error = 429, {"error": {"message": "Slow down."}}
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        asker(Harness(home), provider, manner)(request(10))
    assert rows(home, "SELECT error FROM steps") == [{"error": "RateLimitError"}]


def test_the_loop_can_still_be_written_by_hand(provider, plain, tmp_path):
    provider.answer = llm
    harness = Harness(tmp_path, SETTINGS)
    verdict = harness.before_llm(asking(user("Invoices"), says("Done."), user("Put lunch in my calendar")))
    harness.after_llm(verdict, plain.chat.completions.create(**verdict.request))
    assert (verdict.again, verdict.reply) == (True, None)
    harness.after_llm(verdict, plain.chat.completions.create(**verdict.request))
    assert not verdict.again
    assert verdict.reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "add_calendar_event"
