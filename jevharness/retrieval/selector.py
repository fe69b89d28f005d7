"""The default selector: the likeliest tool, and one more for each clause that it leaves unserved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from jevharness.conversation import Conversation, Tool
from jevharness.retrieval.clauses import asks
from jevharness.retrieval.ranking import NO_MATCH_SCORE, probabilities, ranking
from jevharness.retrieval.stages import Found
from jevharness.retrieval.terms import scripts, subjects

MIN_SCORE = 0.5
MAX_MARGIN = 6.0
# Fitted on training queries and model-written ones, never on test queries.
MARGIN_WEIGHT = 0.55
PROBABILITY_WEIGHT = 1.5
SCORE_WEIGHT = 1.0
LENGTH_WEIGHT = 0.5
REQUEST_WEIGHT = 1.0
MIN_EVIDENCE = 4.1


class ClauseSelector:
    def select(self, conversation: Conversation, found: Sequence[Found], tools: Mapping[str, Tool]) -> list[str]:
        """Nothing if nothing matches, which `ToolIndex` answers with a wider list."""
        asked = list(filter(_has_match, found))
        asked = [result for result in asked if _comparable(result, tools[result.candidates[0].name])]
        chosen = list(ranking(asked))[:1]
        parts = [result for result in asked if result.step.kind == "part"]
        parts.sort(key=lambda result: -result.candidates[0].score)
        for part in parts:
            name = part.candidates[0].name
            if name not in chosen and _evidence(part, chosen, parts[0].candidates[0].score) >= MIN_EVIDENCE:
                chosen.append(name)
        return chosen


def _comparable(found: Found, tool: Tool) -> bool:
    """An embedding model finds a script that it cannot read a little like anything, and likest a translator."""
    described = scripts(f"{tool.name} {tool.description[:200]}")
    return found.candidates[0].score >= NO_MATCH_SCORE or not described.isdisjoint(scripts(found.step.text))


def _evidence(part: Found, chosen: Sequence[str], peak: float) -> float:
    """That a clause needs a tool of its own. Above all, its best tool must suit it far better than those chosen."""
    score = part.candidates[0].score
    floor = part.candidates[-1].score if len(part.candidates) >= 10 else 0
    rival = next((candidate.score for candidate in part.candidates if candidate.name in chosen), floor)
    return (
        MARGIN_WEIGHT * min(score - rival, MAX_MARGIN)
        + PROBABILITY_WEIGHT * probabilities(part)[0]
        + SCORE_WEIGHT * part.step.weight * score / peak
        + LENGTH_WEIGHT * math.log1p(len(subjects(part.step.text)))
        + REQUEST_WEIGHT * asks(part.step.text)
    )


def _has_match(found: Found) -> bool:
    if found.step.kind == "context" or not found.candidates:
        return False
    return found.candidates[0].score >= MIN_SCORE
