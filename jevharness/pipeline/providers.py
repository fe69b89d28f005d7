"""Keeps a history with local steps in it acceptable to the provider, and steps back where that fails."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from jevharness.conversation import Conversation
from jevharness.formats.format import Format
from jevharness.formats.rules import demands
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage.journal import Journal
from jevharness.storage.state import add_refusal

_NOT_OURS = re.compile(
    r"context.{0,10}(?:length|window)|too long|too many tokens|max_(?:\w+_)?tokens|content.(?:filter|policy)"
    r"|credit balance|api.key|temperature",
    re.IGNORECASE,
)


def may_be_our_fault(error: Any) -> bool:
    return getattr(error, "status_code", None) in (400, 422) and not _NOT_OURS.search(str(error)[:4000])


class Providers:
    def __init__(self, journal: Journal, failures: Failures) -> None:
        self._journal, self._failures = journal, failures
        self._unwritten: set[str] = set()

    def outgoing(
        self, request: Mapping[str, Any], format: Format, conversation: Conversation, served_at: str
    ) -> Mapping[str, Any]:
        if not conversation.has_local_steps:
            return request
        if self._refuses(str(request.get("model") or "")):
            return format.without_local_steps(request)
        return format.repaired(request, demands(request, f"{served_at} {format.name}").repair)

    def objection(self, llm: str) -> Reason | None:
        return Reason.PROVIDER_REFUSED if self._refuses(llm) else None

    def note_refusal(self, llm: str) -> None:
        """The provider rejected a history with local steps, and took the same history without them."""
        self._failures.warn_once(
            f"refused {llm}", f"{llm} rejected a local step, so it gets no more until the next `jevharness learn`."
        )
        if self._journal.write_now(lambda database: add_refusal(database, llm)):
            self._journal.setbacks(refresh=True)
        else:
            self._unwritten.add(llm)

    def _refuses(self, llm: str) -> bool:
        return llm in self._unwritten or llm in self._journal.setbacks().refusing
