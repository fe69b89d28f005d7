"""How late a timer on the caller's event loop comes while we work, on that loop or in our own threads."""

import asyncio
import gc
import os
import time

from agents import CATALOGUE, PROMPT, SIZES, catalogue, library_home, request
from clock import alone, heartbeat, p99
from time_decisions import LIVE, REPLY
from upstream import LONG, LONG_EVENTS, upstream

from jevharness import Harness, wrap
from tests.support import completion, episode

PAUSE = 0.01


def watched(name, work, harness=None):
    """Garbage collection is shown apart: it stops every thread, and takes as long as the whole heap is large."""
    pauses = []

    def collecting(phase, _):
        pauses.append(time.perf_counter() if phase == "start" else time.perf_counter() - pauses.pop())

    async def main():
        async with heartbeat() as late:
            gc.callbacks.append(collecting)
            await work()
            if harness:
                await asyncio.to_thread(harness.flush)
            gc.callbacks.remove(collecting)
        return late

    gc.collect()
    late = asyncio.run(main())
    assert not harness or not harness.failures, harness.failures
    longest = {"longest_ms": round(max(late), 1), "longest_collection_ms": round(1000 * max(pauses, default=0), 1)}
    return {"while": name, "p99_ms": p99(late)} | longest


def idle():
    return watched("nothing runs", lambda: asyncio.sleep(1))


def steps(name, home, config, size, fresh=False, tools=15, reload=False):
    harness, listed = Harness(home, config), catalogue(tools)
    asked = [request(size, n, n % 2 == 0, fresh, listed) for n in range(1000, 1020 if fresh else 1060)]

    async def work():
        for each in asked:
            if reload:
                os.utime(home / "jevharness.yaml")
            verdict = await harness.abefore_llm(each)
            await asyncio.sleep(PAUSE)
            await harness.aafter_llm(verdict, REPLY)

    return watched(name, work, harness)


def promoted(home):
    """The journal's thread tests a changed prompt on fresh episodes, and installs a new model."""
    harness, prompt = Harness(home, LIVE), f"{PROMPT} Never waive a fine."

    async def work():
        for n in range(1000, 2000):
            messages = episode(n, prompt)
            for index in range(2, len(messages), 2):
                verdict = await harness.abefore_llm(
                    {"model": "gpt-4o", "tools": CATALOGUE, "messages": messages[:index]}
                )
                if verdict.local:
                    return
                await harness.aafter_llm(verdict, completion(messages[index]))
            await asyncio.sleep(PAUSE)
        raise AssertionError("it never went live")

    return watched("a changed prompt goes live", work, harness)


def client(origin, home, size, streamed):
    from openai import AsyncOpenAI

    harness = Harness(home) if home else None
    plain = AsyncOpenAI(base_url=origin + (LONG.decode() if streamed else ""), api_key="key")
    create = (wrap(plain, harness=harness) if harness else plain).chat.completions.create
    asked = [request(size, n, False) | {"stream": streamed} for n in range(1000, 1004 if streamed else 1030)]

    async def work():
        for each in asked:
            reply = await create(**each)
            if streamed:
                async for _ in reply:
                    await asyncio.sleep(0)
            await asyncio.sleep(PAUSE)

    what = f"streams of {LONG_EVENTS:,} events" if streamed else f"{size} messages"
    return watched(f"AsyncOpenAI {'wrapped' if home else 'unwrapped'}, {what}", work, harness)


def measure(folder, shared):
    yield alone(idle)
    for size in SIZES:
        yield alone(steps, f"steps of {size} messages", library_home(folder), LIVE, size)
        yield alone(steps, f"steps of {size} messages, never seen", library_home(folder), LIVE, size, True)
    yield alone(steps, "the home is reloaded", library_home(folder), None, SIZES[0], False, 15, True)
    yield alone(promoted, library_home(folder))
    for tools in (1000, 10_000):
        config = {"retrieval": {"max_tools": 20, "embeddings": False}}
        name = f"{tools:,} tools are indexed and narrowed"
        yield alone(steps, name, folder / f"stalls-{tools}", config, SIZES[0], False, tools)
    with upstream() as origin:
        for size, streamed in ((SIZES[0], False), (SIZES[1], False), (SIZES[0], True)):
            for home in (None, library_home(folder)):
                yield alone(client, origin, home, size, streamed)
