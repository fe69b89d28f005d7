"""Keeping the caller's event loop free: our work runs in other threads, and those do not cling to the interpreter."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

SLICE_SECONDS = 0.001
MAX_THREADS = 32


class _Thread(threading.local):
    gives_way = False


_thread = _Thread()


def give_way() -> None:
    """Marks this thread as one of ours, in which `paced` pauses."""
    _thread.gives_way = True


def paced(items: Iterable[T]) -> Iterable[T]:
    """For long loops. Python lets a busy thread run for 5 ms each time that an event loop makes a system call."""
    if _thread.gives_way:
        return _pausing(items)
    return items


def _pausing(items: Iterable[T]) -> Iterator[T]:
    due = time.perf_counter() + SLICE_SECONDS
    for item in items:
        if time.perf_counter() > due:
            # A sleep of 0 can end before a waiting thread has woken.
            time.sleep(1e-5)
            due = time.perf_counter() + SLICE_SECONDS
        yield item


@cache
def _pool() -> ThreadPoolExecutor:
    """Not the loop's own, which the host's blocking tools may have filled."""
    return ThreadPoolExecutor(MAX_THREADS, "jevharness", initializer=give_way)


async def off_loop(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The work is done even if the caller is cancelled."""
    import asyncio  # Slow to import, and a synchronous agent never needs it.

    context = copy_context()
    try:
        done = asyncio.get_running_loop().run_in_executor(_pool(), lambda: context.run(work, *arguments))
    except RuntimeError:
        # The loop is Trio's, or the interpreter is exiting and starts no more work in pools.
        return work(*arguments)
    return await asyncio.shield(done)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
