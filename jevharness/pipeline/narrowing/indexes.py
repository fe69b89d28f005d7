"""The index of each catalogue that a process has been sent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from jevharness.conversation import Toolset
from jevharness.errors import ConfigError, JevharnessError
from jevharness.runtime.recent import Recent
from jevharness.storage.installation import Installed

MAX_CATALOGUES = 8


class Index(Protocol):
    def shortlist(self, query: Any, k: int) -> Sequence[str]:
        """The best `k` names for a text or a Conversation. If this raises, tools are ranked by shared words."""
        ...


MakeIndex = Callable[[Toolset], Index]


class Indexes:
    def __init__(self, installed: Installed, cache: Path, make: MakeIndex | None) -> None:
        self._installed, self._cache, self._make = installed, cache, make or self._default
        self._recent: Recent[Index] = Recent(MAX_CATALOGUES)

    def check(self) -> None:
        """Finds a bad setting at `wrap()`, and pays for the imports there rather than in the first request."""
        if self._installed.last.config.retrieval.max_tools:
            try:
                self._default(Toolset())
            except JevharnessError as error:
                raise ConfigError(f"retrieval.embeddings: {error}") from None

    def of(self, tools: Toolset) -> Index:
        installed = self._installed.last
        key = f"{tools.digest} {installed.model and installed.model.learned_at} {installed.config.retrieval.embeddings}"
        return self._recent.get(key) or self._recent.put(key, self._make(tools))

    def _default(self, tools: Toolset) -> Index:
        from jevharness.retrieval.index import ToolIndex

        installed = self._installed.last
        usage = installed.model.usage if installed.model else None
        return ToolIndex(tools, embeddings=installed.config.retrieval.embeddings, cache=self._cache, usage=usage)
