"""Tests a decider on a profile's episodes, which it must not have been trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from statistics import fmean

from jevharness.calibration.bound import waste_bound
from jevharness.calibration.habits import learn_habits
from jevharness.calibration.metering import fit_costs
from jevharness.calibration.replay import Replay
from jevharness.calibration.temperature import fit_temperature
from jevharness.calibration.threshold import MAX_TURNS_ADDED, THRESHOLD_PAIRS, choose_by_cost, choose_threshold
from jevharness.config import LEARNED, Config, Points, chain_of
from jevharness.conversation import Episode, digest
from jevharness.deciders import Decider
from jevharness.deciders.chain import Tuning
from jevharness.deciders.registry import Named
from jevharness.model.grouping import Cohort
from jevharness.model.stored import CalibratedProfile, Match, Slips, task_mark
from jevharness.points.calls import answered_at
from jevharness.points.proposing import proposer, signature_of, stages_of
from jevharness.policy.evidence import Bin, CurvePoint, Tally, ThresholdPair
from jevharness.policy.habits import Habits
from jevharness.policy.rules import MAX_ASKS_FIRST, Policy, Thresholds

MAX_EPISODES = 1000
"""More would narrow the bound very little."""
MAX_REMOTE_EPISODES = 150
"""Each state is a request to the decider."""
MAX_FOR_TEMPERATURE = 300
MAX_WIDENINGS = 4
MIDDLE = ThresholdPair(0.6, 0.6)
SPARE_TURNS = 0.9
LEFT_OUT = (1.6, 1.2, 0.9, 0.6, 0.4)
MIN_TASKS_ALONE = 30
"""An LLM with fewer shares the habits of the agent's other LLMs."""
MIN_CONFIDENCE_FROM_SUCCESS = 0.8
"""Episodes that worked are the easy ones, where even a low threshold passes. On the others it would admit guesses."""
WORTH_ASKING = 0.01
"""Of LLM calls. A later member of a chain delays every step that it is asked about, so it must save this much more."""

Tallies = Callable[[Sequence[ThresholdPair], Policy], list[Tally]]


def certify(
    cohort: Cohort,
    learned_for: Callable[[Episode], Decider],
    reads: Collection[str],
    config: Config,
    deciders: Mapping[str, Named],
    risk: float,
    earlier: CalibratedProfile | None = None,
    others: Sequence[Episode] = (),
    slips: Slips | None = None,
) -> CalibratedProfile:
    """A chain is replayed whole at each threshold, and so is each shorter one. They share the risk.

    `earlier` is the same profile as the logs left it. Its habits stay, and its replays are added to these.
    `others` are the agent's episodes under other LLMs. With `slips`, failed episodes have been left out.
    """
    episodes = cohort[1]
    points = config.points
    stages = stages_of(config.points)
    asked = {name: deciders[name].patient().remembering() for name in {*sum(stages, ())} - {LEARNED}}
    many = sorted(episodes, key=lambda episode: digest(episode.task))[:MAX_EPISODES]
    shared = others[:MAX_EPISODES] if len({episode.task for episode in many}) < MIN_TASKS_ALONE else ()
    habits = earlier.habits if earlier else learn_habits([*many, *shared], cohort.profile.tools)
    if slips:
        habits = habits.model_copy(update={"min_confidence": MIN_CONFIDENCE_FROM_SUCCESS})
    policy = Policy(frozenset(reads), Thresholds(), config.limits.local_steps, habits)
    logged = dict(earlier.logged) if earlier and len(stages) == 1 else {}
    seen = {mark for name in asked for mark in deciders[name].trained_on()}
    few = across_tasks([e for e in episodes if task_mark(e.task) not in seen])[:MAX_REMOTE_EPISODES] if asked else many
    tuning = _temperatures(few, reads, points, asked)
    costs = fit_costs(many, config).costs

    def replaying(sample: Sequence[Episode], depth: int) -> Tallies:
        cut = tuning.cut(depth)

        @cache
        def replay(pair: ThresholdPair | None) -> Replay:
            doubt = Thresholds(pair).doubt
            return Replay(sample, lambda e: proposer(points, asked, reads, learned_for(e), cut, doubt), reads, costs)

        if depth == 1:
            return replay(None).at_each
        # What a chain proposes depends on the threshold.
        return lambda pairs, policy: [replay(pair).at(pair, policy) for pair in pairs]

    best = None
    to_beat = None
    for depth in range(1, len(stages) + 1):
        sample = many if stages[:depth] == [(LEARNED, LEARNED)] else few
        calibrated = _test(cohort, replaying(sample, depth), policy, config, risk / len(stages), logged)
        evidence = calibrated.evidence
        calibrated.deciders = signature_of(points, deciders)
        evidence.tuning = tuning.cut(depth if evidence.threshold_pair and depth < len(stages) else None)
        if to_beat is None or (evidence.threshold_pair and evidence.tally.calls_saved > to_beat + WORTH_ASKING):
            best = calibrated
            if evidence.threshold_pair and depth < len(stages):
                to_beat = replaying(few, depth)([evidence.threshold_pair], replace(policy, habits=calibrated.habits))[
                    0
                ].calls_saved
    assert best
    return best


def certify_widening(
    episodes: Sequence[Episode],
    match: Match,
    config: Config,
    deciders: Mapping[str, Named],
    risk: float,
) -> Habits | None:
    """A live profile's habits with those of these episodes, if the calls that they add meet the bound."""
    calibrated = match.calibrated
    learned = match.agent.decider
    if (pair := calibrated.evidence.threshold_pair) is None:
        return None
    later = [*calibrated.habits.later, learn_habits(episodes, calibrated.profile.tools)][-MAX_WIDENINGS:]
    habits = calibrated.habits.model_copy(update={"later": later})
    patient = {name: decider.patient() for name, decider in deciders.items()}
    decider = proposer(
        config.points, patient, learned.reads, learned, calibrated.evidence.tuning, Thresholds(pair).doubt
    )
    policy = Policy(frozenset(learned.reads), Thresholds(), config.limits.local_steps, habits)
    tally = Replay(episodes, lambda _: decider, learned.reads).at(pair, policy)
    most = config.calibration.max_waste
    # One tool that a new rule forbids must not hide among the others.
    if any(tool.wasted > 2 * most * tool.local_calls for tool in tally.tools.values()):
        return None
    return habits if waste_bound(tally.clusters, risk) <= most else None


def _test(
    cohort: Cohort, replay: Tallies, policy: Policy, config: Config, risk: float, logged: Mapping[ThresholdPair, Tally]
) -> CalibratedProfile:
    tallies = dict(zip(THRESHOLD_PAIRS, replay(THRESHOLD_PAIRS, policy), strict=True))

    def tally_at(pair: ThresholdPair) -> Tally:
        tally = tallies.get(pair) or replay([pair], policy)[0]
        return logged[pair].plus(tally) if pair in logged else tally

    # The decider's own sense of when the agent asks first is out of date if the profile has changed.
    tools = tally_at(THRESHOLD_PAIRS[-1]).tools
    if early := [
        name for name, tool in tools.items() if tool.early > MAX_ASKS_FIRST * (tool.local_calls - tool.wasted)
    ]:
        policy = replace(policy, habits=policy.habits.model_copy(update={"asks_first": early}))
        tallies.update(zip(THRESHOLD_PAIRS, replay(THRESHOLD_PAIRS, policy), strict=True))
    if policy.habits.parallel and not logged and not _has_turns_to_spare(tallies[MIDDLE]):
        policy = _for_whole_steps(replay, policy)
        tallies.update(zip(THRESHOLD_PAIRS, replay(THRESHOLD_PAIRS, policy), strict=True))
    if config.calibration.rule == "cost_benefit":
        evidence = choose_by_cost(tally_at, config.calibration, risk)
    else:
        evidence = choose_threshold(tally_at, config.calibration.max_waste, risk)
    evidence.curve = [
        CurvePoint(threshold_pair=pair, calls_saved=tally_at(pair).calls_saved, waste=tally_at(pair).waste)
        for pair in THRESHOLD_PAIRS
    ]
    evidence.reliability = _bins(tallies[THRESHOLD_PAIRS[-1]].calls)
    replays = list((logged or tallies).items())
    return CalibratedProfile(profile=cohort.profile, habits=policy.habits, evidence=evidence, logged=replays)


def _has_turns_to_spare(tally: Tally) -> bool:
    return tally.turns <= (1 + SPARE_TURNS * MAX_TURNS_ADDED) * tally.steps


def _for_whole_steps(replay: Tallies, policy: Policy) -> Policy:
    """Where answering parts of parallel steps adds too many turns, only nearly whole ones are answered."""
    for most in LEFT_OUT:
        policy = replace(policy, habits=policy.habits.model_copy(update={"max_left_out": most}))
        if _has_turns_to_spare(replay([MIDDLE], policy)[0]):
            break
    return policy


def across_tasks(episodes: Sequence[Episode]) -> list[Episode]:
    """One of each task before a second of any, since the bound counts tasks."""
    seen: Counter[str] = Counter()

    def place(episode: Episode) -> tuple[int, str]:
        seen[episode.task] += 1
        return seen[episode.task], digest(episode.task)

    return sorted(episodes, key=place)


def _temperatures(
    episodes: Sequence[Episode], reads: Collection[str], points: Points, deciders: Mapping[str, Named]
) -> Tuning:
    """From the agent's own steps: for arguments, those of lookups, which are all that a decider is asked about."""
    tuning = Tuning()
    for name in ("tool", "argument"):
        point = points.by_name[name]
        for named in (deciders[member] for member in chain_of(point.decider) if member != LEARNED):
            questions = (
                answer
                for episode in episodes
                for step in episode.steps
                if name == "tool" or all(call.name in reads for call in episode.conversation.messages[step].calls)
                for answer in answered_at(name, point, episode.conversation, step)
            )
            if named.fits_temperature:
                answered = ((named.answer([q])[0], label) for q, label in islice(questions, MAX_FOR_TEMPERATURE))
                tuning.fit(name, named.signature, fit_temperature(answered))
    return tuning


def _bins(calls: list[tuple[float, bool]]) -> list[Bin]:
    groups = (list(group) for _, group in groupby(sorted(calls), lambda call: min(9, int(call[0] * 10))))
    return [
        Bin(confidence=fmean(c for c, _ in group), useful=fmean(u for _, u in group), calls=len(group))
        for group in groups
    ]
