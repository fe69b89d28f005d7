"""`Harness.complete`: the exchange loop round a function of the user's, with dicts in and dicts out."""

from __future__ import annotations

from functools import partial
from typing import Any

from jevharness.conversation import Json
from jevharness.formats.format import plain
from jevharness.pipeline.framing import ObjectFraming
from jevharness.pipeline.loop import BLOCKING, ExchangeLoop, Runner, Send, Transport
from jevharness.pipeline.verdict import Verdict


async def complete(verdict: Verdict, send: Send, runner: Runner) -> Any:
    if verdict.exchange is None:
        if not verdict.streamed:
            return verdict.reply
        return runner.each(verdict.events)
    loop = ExchangeLoop(verdict.exchange, Transport(send, body=_as_sent, chunks=partial(_events, runner)), runner)
    await loop.send()
    if verdict.streamed:
        return loop.stream(ObjectFraming(dict, dict))
    response = await loop.finish()
    return verdict.reply or _as_sent(response)


def _as_sent(reply: Any) -> Json:
    """An SDK's object, with the fields that the provider sent."""
    if hasattr(reply, "model_dump"):
        return dict(reply.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False))
    return plain(reply)


def _events(runner: Runner, stream: Any) -> Any:
    if runner is BLOCKING:
        return map(_as_sent, stream)
    return (_as_sent(event) async for event in stream)
