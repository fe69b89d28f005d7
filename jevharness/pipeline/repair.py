"""The stage that keeps a history with local steps in it acceptable to the provider, and steps back where that fails."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jevharness.conversation import Conversation, digest, history_digests, is_local_id
from jevharness.pipeline.stages import Outgoing
from jevharness.runtime.failures import Failures
from jevharness.runtime.lru_cache import LRUCache
from jevharness.storage.database import Database
from jevharness.storage.journal import Journal
from jevharness.storage.state import REFUSAL_SECONDS, add_refusal, add_turn, find_turns

MAX_REMEMBERED = 4096
REJECTED = (400, 422)

_NOT_OURS = re.compile(
    r"context.{0,10}(?:length|window)|too long|too many tokens|max_(?:\w+_)?tokens|content.(?:filter|policy)"
    r"|credit balance|api.key|temperature|thread_",
    re.IGNORECASE,
)


def is_rejection(error: object) -> bool:
    # Google's SDK calls the status `code`.
    return (getattr(error, "status_code", None) or getattr(error, "code", None)) in REJECTED


def may_be_our_fault(error: object) -> bool:
    """The pattern only saves attempts that cannot help. It is no evidence either way."""
    return is_rejection(error) and not _NOT_OURS.search(str(error)[:4000])


class Refusals:
    """The LLMs that reject local steps, and the conversations whose local steps were retold as text."""

    def __init__(self, journal: Journal, failures: Failures) -> None:
        self._journal = journal
        self._failures = failures
        self._unwritten: dict[str, float] = {}
        self._retold: LRUCache[bool] = LRUCache(MAX_REMEMBERED)

    def is_refusing(self, llm: str) -> bool:
        at = max(self._unwritten.get(llm, 0), self._journal.restrictions().refusals.get(llm, 0))
        return time.time() < at + REFUSAL_SECONDS

    def was_retold(self, conversation: Conversation) -> bool:
        """Then it must be from now on: the LLM's later thinking is bound to the history that it saw."""
        llm = conversation.llm
        if llm not in self._unwritten and llm not in self._journal.restrictions().refusals:
            return False
        keys = _keys(conversation)
        return any(map(self._retold.get, keys)) or bool(self._journal.read(lambda database: find_turns(database, keys)))

    def note_retold(self, conversation: Conversation, is_proven: bool) -> None:
        """`is_proven` says that the provider rejected the same request twice, and then took it retold."""
        llm = conversation.llm
        keys = _keys(conversation)
        *_, history = history_digests(conversation.messages)
        at = time.time() if is_proven else 0
        for key in keys:
            self._retold.put(key, True)
        if is_proven:
            self._failures.warn_once(f"refused {llm}", f"{llm} rejected a local step, so it gets none for an hour.")

        def write(database: Database) -> None:
            add_refusal(database, llm, at)
            for key in keys:
                add_turn(database, key, history, {})

        if self._journal.write_now(write):
            self._journal.restrictions(refresh=True)
        else:
            self._unwritten[llm] = max(at, self._unwritten.get(llm, 0))


def _keys(conversation: Conversation) -> list[str]:
    return [digest("retold", *call) for call in conversation.calls if is_local_id(call.id)]


class HistoryRepair:
    """Runs even when jevharness is switched off: conversations under way may hold local steps."""

    name = "repair of a history"
    is_optional = False

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals

    def edit(self, outgoing: Outgoing) -> Outgoing:
        if not outgoing.conversation.has_local_steps:
            return outgoing
        retell = outgoing.retell or self._refusals.was_retold(outgoing.conversation)

        def repaired(request: Mapping[str, Any]) -> Mapping[str, Any]:
            if retell:
                return outgoing.format.without_local_steps(request)
            demands = outgoing.format.demands(request, outgoing.incoming.served_at)
            return outgoing.format.repaired(request, demands.repair)

        sample = outgoing.sample and outgoing.sample._replace(request=repaired(outgoing.sample.request))
        return replace(outgoing, request=repaired(outgoing.request), sample=sample, retell=retell)
