"""The default selector: the likeliest tool, and one more for each clause that it leaves unserved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from jevharness.conversation import Conversation, Tool
from jevharness.retrieval.clauses import asks
from jevharness.retrieval.ranking import NO_MATCH, chances, ranking
from jevharness.retrieval.stages import Found
from jevharness.retrieval.terms import scripts, subjects

MIN_SCORE = 0.5
MAX_MARGIN = 6.0
# Fitted on training queries and model-written ones, never on test queries.
MARGIN, CHANCE, STRENGTH, LENGTH, ASKS = 0.55, 1.5, 1.0, 0.5, 1.0
ENOUGH = 4.1


class ClauseSelector:
    def select(self, conversation: Conversation, found: Sequence[Found], tools: Mapping[str, Tool]) -> list[str]:
        """Nothing if nothing matches, which `ToolIndex` answers with a wider list."""
        asked = [
            each
            for each in found
            if each.step.kind != "context" and each.candidates and each.candidates[0].score >= MIN_SCORE
        ]
        asked = [each for each in asked if _comparable(each, tools[each.candidates[0].name])]
        chosen = list(ranking(asked))[:1]
        parts = sorted((each for each in asked if each.step.kind == "part"), key=lambda each: -each.candidates[0].score)
        for part in parts:
            name = part.candidates[0].name
            if name not in chosen and _evidence(part, chosen, parts[0].candidates[0].score) >= ENOUGH:
                chosen.append(name)
        return chosen


def _comparable(found: Found, tool: Tool) -> bool:
    """An embedding model finds a script that it cannot read a little like anything, and likest a translator."""
    described = scripts(f"{tool.name} {tool.description[:200]}")
    return found.candidates[0].score >= NO_MATCH or not described.isdisjoint(scripts(found.step.text))


def _evidence(part: Found, chosen: Sequence[str], peak: float) -> float:
    """That a clause needs a tool of its own. Above all, its best tool must suit it far better than those chosen."""
    score = part.candidates[0].score
    floor = part.candidates[-1].score if len(part.candidates) >= 10 else 0
    rival = next((candidate.score for candidate in part.candidates if candidate.name in chosen), floor)
    return (
        MARGIN * min(score - rival, MAX_MARGIN)
        + CHANCE * chances(part)[0]
        + STRENGTH * part.step.weight * score / peak
        + LENGTH * math.log1p(len(subjects(part.step.text)))
        + ASKS * asks(part.step.text)
    )
