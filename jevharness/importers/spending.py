"""The tokens and times of a logged LLM call, in the spellings of providers and tracers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from jevharness.conversation import BilledCall, Conversation, Json, TokenUsage
from jevharness.importers.source import LoggedCall, fields_of, first_of

_USAGE = ("usage", "usage_metadata", "usageDetails", "usage_details")
_PROMPT = ("prompt_tokens", "input_tokens", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_COMPLETION = ("completion_tokens", "output_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_CACHED = (
    "cached_tokens",
    "cache_read",
    "cached_input_tokens",
    "ai.usage.cachedInputTokens",
    "cache_read_input_tokens",
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_START = (
    "started_at",
    "startTime",
    "start_time",
    "startTimeUnixNano",
    "start_time_unix_nano",
    "timestamp",
    "created",
    "created_at",
)
_END = ("ended_at", "endTime", "end_time", "endTimeUnixNano", "end_time_unix_nano")
FIRST_TIME = 1e9
"""In 2001. An earlier time is a placeholder."""


def with_spending(call: LoggedCall, *records: Json) -> LoggedCall:
    """Fills in what the call lacks from the first of the records that says."""
    usage = call.usage if call.usage.prompt else next(filter(None, _usages(records)), call.usage)
    for record in records:
        start = _time(first_of(record, *_START))
        end = _time(first_of(record, *_END))
        if start and end and end > start:
            return call._replace(usage=usage, at=start, seconds=end - start)
        call = call._replace(at=call.at or start)
    return call._replace(usage=usage)


def billed_in(*records: Json, step: int = 0) -> BilledCall:
    """For a log of messages, in which a reply has its own usage."""
    call = with_spending(LoggedCall(Conversation(())), *records)
    return BilledCall(step, call.usage, call.at, call.seconds)


def _usages(records: tuple[Json, ...]) -> Iterator[TokenUsage | None]:
    for record in records:
        yield _usage(fields_of(first_of(record, *_USAGE)) or record)


def _usage(fields: Json) -> TokenUsage | None:
    """None also if it is silent on the cache, since a tracer that drops that count would look like a miss."""
    details = fields_of(first_of(fields, *_DETAILS))
    cached = next((part[key] for part in (details, fields) for key in _CACHED if part.get(key) is not None), None)
    prompt = _count(first_of(fields, *_PROMPT, "llm.token_count.prompt"))
    if "input_tokens" in fields and "cache_read_input_tokens" in fields and not details:
        # Anthropic counts what was read and written apart from the rest.
        prompt += _count(cached) + _count(fields.get("cache_creation_input_tokens"))
    if not prompt or cached is None:
        return None
    completion = _count(first_of(fields, *_COMPLETION, "llm.token_count.completion"))
    return TokenUsage(prompt, min(_count(cached), prompt), completion)


def _count(value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        return max(int(value), 0)
    return 0


def _time(value: Any) -> float | None:
    """From ISO 8601, or a count of seconds, or of their thousandths down to nanoseconds."""
    with suppress(TypeError, ValueError, OverflowError):
        seconds = float(value)
        while math.isfinite(seconds) and seconds > 100 * FIRST_TIME:
            seconds /= 1000
        return seconds if FIRST_TIME < seconds < math.inf else None
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
