"""Finds out whether an agent fails by its lookups, in which case only what worked should be imitated.

Most agents fail elsewhere: in a write, or in what they say. Their failed episodes show lookups as well as the others
do, and setting them aside would only halve the evidence. So a small decider is trained on what worked, and replayed on
both kinds. If failed episodes leave out its calls far more often, those are the LLM's slips.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from scipy.stats import fisher_exact

from jevharness.calibration.certify import MIDDLE, across_tasks
from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.deciders.learned.training import train
from jevharness.model.stored import Slips
from jevharness.policy.evidence import Tally, ToolTally
from jevharness.policy.rules import Policy, Thresholds

MIN_TASKS = 15
"""That worked. Fewer could hardly prove a model."""
MIN_FAILED = 0.1
"""Of the episodes. Rarer slips neither mislead a decider nor break the bound."""
MAX_EPISODES = 60
"""Of each kind. It keeps the test to a small part of learning."""
FOLDS = 3
MIN_GAP = 0.25
"""In the share of episodes that leave out a call. Hard tasks alone both fail more and are foreseen less."""
MAX_CHANCE = 0.02


def find_slips(episodes: Sequence[Episode], reads: Collection[str], config: Config) -> Slips | None:
    """None if failed episodes teach as well as the others, or too few outcomes are known to tell."""
    failed = [episode for episode in episodes if episode.success is False]
    successes = [episode for episode in episodes if episode.success]
    needs_success = _count_tasks(successes) >= MIN_TASKS
    worked = successes if needs_success else [episode for episode in episodes if episode.success is None] + successes
    if _count_tasks(worked) < MIN_TASKS or len(failed) < MIN_FAILED * (len(failed) + len(worked)):
        return None
    sample = across_tasks(worked)[:MAX_EPISODES]
    trained = train(sample, reads, lambda _: None, folds=FOLDS)
    if trained is None:
        return None
    policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps)
    usual = Replay(sample, trained.decider_for, reads).at(MIDDLE, policy)
    astray = Replay(across_tasks(failed)[:MAX_EPISODES], trained.decider_for, reads).at(MIDDLE, policy)
    if not _leaves_out_more(astray, usual):
        return None
    waste = _waste_by_tool([(usual, len(worked)), (astray, len(failed))])
    return Slips(needs_success=needs_success, set_aside=len(episodes) - len(worked), waste=waste)


def _count_tasks(episodes: Sequence[Episode]) -> int:
    return len({episode.task for episode in episodes})


def _leaves_out_more(astray: Tally, usual: Tally) -> bool:
    table = []
    for tally in (astray, usual):
        with_waste = sum(is_wasteful for is_wasteful, _ in tally.outcomes)
        table.append([with_waste, tally.episodes - with_waste])
    gap = table[0][0] / astray.episodes - table[1][0] / usual.episodes
    return bool(gap >= MIN_GAP and fisher_exact(table, "greater").pvalue < MAX_CHANCE)


def _waste_by_tool(samples: Sequence[tuple[Tally, int]]) -> dict[str, float]:
    """Each sample comes with the number of episodes that it stands for."""
    waste = {}
    for name in sorted({name for tally, _ in samples for name in tally.tools}):
        calls = 0.0
        wasted = 0.0
        for tally, episodes in samples:
            tool = tally.tools.get(name, ToolTally())
            calls += tool.local_calls * episodes / tally.episodes
            wasted += tool.wasted * episodes / tally.episodes
        if calls:
            waste[name] = wasted / calls
    return waste
