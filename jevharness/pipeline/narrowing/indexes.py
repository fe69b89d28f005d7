"""The index of each catalogue that a process has been sent."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from jevharness.conversation import Conversation, Toolset
from jevharness.errors import ConfigError, JevharnessError
from jevharness.runtime.failures import Failures
from jevharness.runtime.lru_cache import LRUCache
from jevharness.storage.installation import Installed

MAX_CATALOGUES = 8


class Index(Protocol):
    def shortlist(self, query: Any, k: int) -> Sequence[str]:
        """The best `k` names for a text or a Conversation. If this raises, tools are ranked by shared words."""
        ...


MakeIndex = Callable[[Toolset], Index]


class Indexes:
    def __init__(self, installed: Installed, cache: Path, make: MakeIndex | None, failures: Failures) -> None:
        self._installed = installed
        self._cache = cache
        self._make = make or self._default
        self._failures = failures
        self.is_custom = make is not None
        self._recent: LRUCache[Index] = LRUCache(MAX_CATALOGUES)

    def check(self) -> None:
        """Finds a bad setting at `wrap()`, and pays for the imports there rather than in the first request."""
        if self._installed.last.config.retrieval.max_tools:
            try:
                self._default(Toolset())
            except JevharnessError as error:
                raise ConfigError(f"retrieval.embeddings: {error}") from None

    def rank(self, tools: Toolset, query: Conversation | str, k: int) -> list[str]:
        with self._failures.caught("tool index"):
            if names := [name for name in self._of(tools).shortlist(query, k) if name in tools]:
                return names[:k]
        # The request must still go out under the provider's cap, with every tool within reach.
        return _by_shared_words(tools, query)[:k]

    def _of(self, tools: Toolset) -> Index:
        installed = self._installed.last
        key = f"{tools.digest} {installed.model and installed.model.learned_at} {installed.config.retrieval.embeddings}"
        return self._recent.get(key) or self._recent.put(key, self._make(tools))

    def _default(self, tools: Toolset) -> Index:
        from jevharness.retrieval.index import ToolIndex

        installed = self._installed.last
        usage = installed.model.usage if installed.model else None
        return ToolIndex(tools, embeddings=installed.config.retrieval.embeddings, cache=self._cache, usage=usage)


def _by_shared_words(tools: Toolset, query: Conversation | str) -> list[str]:
    text = query if isinstance(query, str) else " ".join(message.text for message in query.messages)
    words = set(re.findall(r"[^\W_]{3,}", text[:1000].lower()))

    def shared_words(name: str) -> int:
        title = name.lower()
        description = tools[name].description[:500].lower()
        return sum(2 * (word in title) + (word in description) for word in words)

    return sorted(tools, key=shared_words, reverse=True)
