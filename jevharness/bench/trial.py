"""The same tasks with an LLM alone and behind jevharness: success, calls, tokens and wall time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence

from jevharness.bench.llm import RealLLM
from jevharness.bench.loop import TaskRun
from jevharness.bench.paired import ALPHA, non_inferiority
from jevharness.bench.stand_in import StandIn
from jevharness.conversation import Json
from jevharness.learning.findings import percent


def measured(llm: RealLLM | StandIn, play: Callable[[], TaskRun]) -> TaskRun:
    calls = llm.calls
    tokens = llm.tokens
    started = time.perf_counter()
    run = play()
    run.seconds = time.perf_counter() - started
    run.llm_calls = llm.calls - calls
    run.tokens = llm.tokens - tokens
    return run


def interleaved(tasks: int) -> Iterator[tuple[int, int]]:
    """The numbers of a task to run alone and of one to run wrapped.

    They take turns, so that load falls on both alike. They differ, so that neither finds its prompt in the cache.
    """
    for number in range(tasks):
        yield number, (number + tasks // 2) % tasks


def compare_runs(alone: Sequence[TaskRun], wrapped: Sequence[TaskRun]) -> Json:
    """Both in the order of their tasks."""
    before = totals(alone)
    after = totals(wrapped)
    pairs = [(first.success, second.success) for first, second in zip(alone, wrapped, strict=True)]
    p_value = non_inferiority([run.success for run in alone], [run.success for run in wrapped])
    return {
        "tasks": len(pairs),
        "before": before,
        "after": after,
        "calls_saved": percent(before["llm_calls"] - after["llm_calls"], before["llm_calls"]),
        "tokens_saved": percent(before["tokens"] - after["tokens"], before["tokens"]),
        "speed": round(sum(run.seconds for run in alone) / sum(run.seconds for run in wrapped), 2),
        "won": pairs.count((False, True)),
        "lost": pairs.count((True, False)),
        "non_inferior": p_value < ALPHA,
    }


def totals(runs: Sequence[TaskRun]) -> Json:
    llm_calls = sum(run.llm_calls for run in runs)
    return {
        "success": percent(sum(run.success for run in runs), len(runs)),
        "llm_calls": llm_calls,
        "local_steps": max(0, sum(run.turns for run in runs) - llm_calls),
        "tokens": sum(run.tokens for run in runs),
        "seconds": round(sum(run.seconds for run in runs), 1),
    }
