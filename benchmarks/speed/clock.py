"""Measuring: time, memory, and how long an event loop is kept waiting."""

import asyncio
import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager

TICK = 0.0005


def ms(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start)


def median(times):
    return round(statistics.median(times), 2)


def p99(times):
    return round(sorted(times)[len(times) * 99 // 100], 2)


def allocated_kb(function, *arguments):
    """The most that Python held at once during one call, beyond what it held before."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1] // 1024
    finally:
        tracemalloc.stop()


def peak_mb(usage=None):
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss // (
        2**20 if sys.platform == "darwin" else 1024
    )


def alone(function, *arguments):
    """In a new process, so that its caches are cold and its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@asynccontextmanager
async def heartbeat():
    """Yields a list of how late, in milliseconds, each tick of a timer on this loop came."""
    late = []

    async def beat():
        while True:
            due = time.perf_counter() + TICK
            await asyncio.sleep(TICK)
            late.append(1000 * (time.perf_counter() - due))

    task = asyncio.create_task(beat())
    await asyncio.sleep(2 * TICK)
    try:
        yield late
        await asyncio.sleep(2 * TICK)
    finally:
        task.cancel()
