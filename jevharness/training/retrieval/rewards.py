"""The rewards of Plan, Retrieve, Select (Zhou et al., 2026). An answer without a valid action earns 0."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from jevharness.retrieval.llm import action_in, read_plan
from jevharness.retrieval.stages import Retriever, Step


def plan_reward(answer: str, gold: Collection[str], retriever: Retriever, depth: int) -> float:
    try:
        steps = read_plan(answer)
    except ValueError:
        return 0.0
    return matching(rankings(steps, retriever, depth), gold)


def rankings(steps: Sequence[Step], retriever: Retriever, depth: int) -> list[list[str]]:
    ranked = []
    for candidates in retriever.retrieve(steps, depth):
        ranked.append([candidate.name for candidate in candidates[:depth]])
    return ranked


def matching(ranked: Sequence[Sequence[str]], gold: Collection[str]) -> float:
    """Each sub-step takes the first gold tool in its ranking that no earlier one took.

    Precision is the share of sub-steps that took one, and recall the gold tools' mean reciprocal rank.
    """
    ranks: dict[str, int] = {}
    for names in ranked:
        for rank, name in enumerate(names, 1):
            if name in gold and name not in ranks:
                ranks[name] = rank
                break
    if not ranks:
        return 0.0
    precision = len(ranks) / len(ranked)
    recall = sum(1 / rank for rank in ranks.values()) / len(set(gold))
    return 2 * precision * recall / (precision + recall)


def select_reward(answer: str, gold: str) -> float:
    try:
        return float(action_in(answer, "SELECT", "ids") == [gold])
    except ValueError:
        return 0.0
