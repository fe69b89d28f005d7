"""Our work stays off the caller's event loop, and splitting it up changes nothing that is stored."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from jevharness import Harness
from jevharness.formats.format import parse_tools
from tests.support import STRING, completion, episode, request, rows, run, says, tool, user
from tests.support.dialects import to_items, to_responses


def test_a_request_is_read_off_the_loop_even_while_the_hosts_threads_are_all_busy(home):
    harness, readers, release = Harness(home), set(), threading.Event()

    class Watched(dict):
        def get(self, *arguments):
            readers.add(threading.current_thread())
            return super().get(*arguments)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        busy = asyncio.create_task(asyncio.to_thread(release.wait))
        try:
            return await asyncio.wait_for(harness.abefore_llm(Watched(request())), 30)
        finally:
            release.set()
            await busy

    assert asyncio.run(main()).local
    assert readers and threading.current_thread() not in readers


def test_a_reply_is_recorded_though_its_task_is_cancelled(home):
    harness, cancelled = Harness(home), threading.Event()

    class Slow:
        def model_dump(self, **_):
            cancelled.wait(30)
            return completion(says("Done."))

    async def main():
        # More than there are threads, so that some have not begun.
        verdicts = [harness.before_llm(request(10, who=n)) for n in range(40)]
        tasks = [asyncio.create_task(harness.aafter_llm(verdict, Slow())) for verdict in verdicts]
        await asyncio.sleep(0)
        assert all(task.cancel() for task in tasks)
        await asyncio.gather(*tasks, return_exceptions=True)
        cancelled.set()
        async with asyncio.timeout(30):
            while len(rows(home, "SELECT id FROM steps WHERE reply IS NOT NULL")) < 41:
                await asyncio.sleep(0.01)

    harness.before_llm(request())
    harness.flush()
    asyncio.run(main())


def test_without_an_asyncio_loop_the_answer_comes_at_once(home):
    with pytest.raises(StopIteration) as ended:
        Harness(home).abefore_llm(request()).send(None)
    assert ended.value.value.local


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_threads_of_its_own(home):
    script = f"""import asyncio, os, jevharness
ask = lambda harness=jevharness.Harness({str(home)!r}): asyncio.run(harness.abefore_llm({request()!r})).local
assert ask()
if not os.fork():
    os._exit(not ask())
assert os.wait()[1] == 0"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=60)


def test_a_large_catalogue_keeps_the_digest_that_stored_models_know_it_by():
    tools = [tool(f"tōol_{n}", "Does  it.", b=STRING, a=STRING) for n in range(300)]
    assert len(parse_tools(tools)) == 300
    assert parse_tools(tools).digest == "5048b75055240d658c8de86e"


def test_a_long_chain_is_continued_whole_by_another_process(home):
    system, asked = episode(900)[:2]
    chat = [message for n in range(20) for message in (user(f"Please renew {n}"), says(f"Hi {n}"))]
    first = to_responses(request(messages=[system, *chat, asked]))
    reply = Harness(home).before_llm(first).reply
    result = to_items([episode(900)[3] | {"tool_call_id": reply["output"][0]["call_id"]}])
    second = first | {"input": result, "previous_response_id": reply["id"], "tool_choice": "none"}
    *sent, call, answer = Harness(home).before_llm(second).request["input"]
    assert (sent, call["name"], [answer]) == (first["input"], "find_member", result)


def test_long_histories_that_open_alike_are_each_recorded_as_they_were():
    harness = Harness("home")
    opening = [message for n in range(10) for message in (user(f"Hello {n}"), says(f"Hi {n}"))]
    edited = [*opening[:14], user("Edited"), *opening[15:]]
    histories = [[*history, user("Bye")] for history in (opening, edited, opening[:12], [*opening, *opening])]
    for n, history in enumerate(histories):
        harness.after_llm(harness.before_llm(request(messages=history, tools=[tool(f"t{n}")])), completion(says("Bye")))
    harness.flush()
    exported = [json.loads(line)["messages"] for line in run("export", "--home", "home").stdout.splitlines()]
    assert sorted(exported, key=str) == sorted(([*history, says("Bye")] for history in histories), key=str)
