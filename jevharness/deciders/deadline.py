"""Runs a decider that jevharness did not write: it may hang, fail or return nonsense."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from jevharness.conversation import Conversation
from jevharness.deciders import Decider, Proposal

MAX_RUNNING = 64


@dataclass(frozen=True)
class Supervised:
    decider: Decider
    seconds: float = 0
    slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_RUNNING))

    def within(self, seconds: float) -> Supervised:
        return replace(self, seconds=seconds)

    def propose(self, conversation: Conversation) -> Sequence[Proposal]:
        if not self.slots.acquire(blocking=False):
            raise TimeoutError(f"{MAX_RUNNING} earlier decisions have not returned")
        answer: Future[Sequence[Proposal]] = Future()
        # A daemon thread, since a pool's threads would keep the process alive for as long as a decider hangs.
        threading.Thread(target=self._run, args=(conversation, answer), daemon=True).start()
        try:
            return answer.result(self.seconds)
        except TimeoutError:
            raise TimeoutError(f"the decider took over {self.seconds * 1000:g} ms") from None

    def _run(self, conversation: Conversation, answer: Future[Sequence[Proposal]]) -> None:
        try:
            answer.set_result(_checked(self.decider.propose(conversation)))
        except Exception as error:
            answer.set_exception(error)
        finally:
            self.slots.release()


def _checked(proposals: object) -> Sequence[Proposal]:
    if not isinstance(proposals, list | tuple) or not all(isinstance(each, Proposal) for each in proposals):
        raise TypeError(f"a decider must return a list of Proposal, not {type(proposals).__name__}")
    for each in proposals:
        if not all(0 <= chance <= 1 for chance in (each.tool_confidence, each.argument_confidence, each.asks_first)):
            raise ValueError("a decider's confidences must be from 0 to 1")
        json.dumps([each.name, dict(each.arguments), dict(each.sources)], allow_nan=False)
    return proposals
