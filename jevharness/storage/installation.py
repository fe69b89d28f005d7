"""The configuration and model that a home holds now, and what they allow for a request."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jevharness.calibration.prices import price_of
from jevharness.config import LEARNED, Config, Point, chain_of
from jevharness.conversation import Conversation
from jevharness.deciders import Decider
from jevharness.deciders.chain import SURE, Chain, Tuning
from jevharness.deciders.question import Answerer
from jevharness.deciders.registry import Named, chain_signature, make_deciders
from jevharness.errors import ConfigError, HomeError
from jevharness.points.proposing import proposer, signature_of, tuned
from jevharness.policy.evidence import ThresholdPair
from jevharness.policy.rules import Policy, Thresholds
from jevharness.reasons import Reason
from jevharness.runtime.failures import Failures
from jevharness.storage import Home
from jevharness.storage.database import Database
from jevharness.storage.journal import CONNECT_SECONDS, FRESH_SECONDS, Journal
from jevharness.storage.versions import Chosen, find_chosen, load_version, version_in_use

if TYPE_CHECKING:
    from jevharness.model.stored import CalibratedProfile, Match, Model

RECOVERY_CONTROL = 0.5
SHADOW_THRESHOLDS = ThresholdPair(0.7, 0.7)
"""Stands in for a calibrated one, to record what would have been done."""


class ResolvedPolicy(NamedTuple):
    decider: Decider
    policy: Policy
    withheld: Reason | None
    """Why the decider's answers are only recorded."""
    unproven: bool = False
    match: Match | None = None

    @property
    def has_fewer_tools(self) -> bool:
        """Than were calibrated, so that fewer local calls are no sign of drift."""
        policy = self.policy
        learned = self.match.agent.decider.tools if self.match else ()
        return bool(policy.demoted or policy.suspended) or not policy.permitted.issuperset(learned)

    def control_share(self, config: Config) -> float:
        """More episodes are left to the LLM for a while, if that is what it takes to win savings back."""
        needs_evidence = self.match is not None and self.match.calibrated.needs_evidence
        return max(config.control, RECOVERY_CONTROL) if needs_evidence else config.control


@dataclass(frozen=True)
class Installation:
    stamp: tuple[object, ...]
    config: Config
    deciders: Mapping[str, Named] = field(default_factory=dict)
    version: int | None = None
    model: Model | None = None
    broken: bool = False
    """The configuration on disk cannot be used."""

    @classmethod
    def load(cls, home: Home, failures: Failures, chosen: Chosen) -> Installation:
        """Raises ConfigError. A damaged model only counts as none."""
        stamp = (home.stamp(), chosen.version)
        config = home.config()
        deciders = make_deciders(config)
        if config.points.route.cheap_model or config.points.tool.force:
            # The first look-up loads the table, which no request should wait for.
            price_of(config.points.route.cheap_model or "unknown", {})
        try:
            if (version := version_in_use(home.models, chosen)) is not None:
                return cls(stamp, config, deciders, version, load_version(home.models, version, chosen.content))
        except HomeError as error:
            failures.note("model", error)
        return cls(stamp, config, deciders)

    def answerer(self, name: str, point: Point) -> tuple[Answerer | None, str, float | None]:
        """A point's decider or chain, the mark to record with its answers, and the threshold of the point's mode."""
        learned = self.model.points.get(name) if self.model else None
        signature = chain_signature(point.decider, self.deciders)
        wanted = self.config.calibration
        evidence = learned.evidence if learned and learned.decider == signature else None
        tuning = evidence.tuning if evidence else Tuning()
        most = wanted.max_write_error if name == "terminate" else wanted.max_error
        if not evidence or point.threshold is not None or evidence.max_error > most or evidence.rule != wanted.rule:
            evidence = None
        threshold = evidence.threshold_for(point.mode) if evidence else point.threshold
        chooser = learned and learned.chooser
        names = chain_of(point.decider)
        named = [tuned(self.deciders, member_name, name, tuning) for member_name in names]
        members: list[Answerer] = [member for decider in named if (member := decider or chooser)]
        if len(names) == 1 or not members:
            return next(iter(members), None), named[0].mark if named[0] else signature, threshold
        if point.mode not in ("cascade", "shadow") or threshold is None:
            return Chain(members, SURE), signature, threshold
        return Chain(members[: tuning.depth if evidence else None], threshold), signature, threshold

    def proposer(self, policy: Policy, learned: Decider | None, calibrated: CalibratedProfile | None) -> Decider:
        """`calibrated` is a profile whose evidence is for the configured deciders."""
        points = self.config.points
        tuning = calibrated.evidence.tuning if calibrated else Tuning()
        if points.overrides != (None, None):
            tuning = tuning.cut(None)
        return proposer(points, self.deciders, policy.permitted, learned, tuning, policy.thresholds.doubt)

    @property
    def asks_others(self) -> bool:
        """The tool or the argument point has another decider than the learned one."""
        return (self.config.points.tool.decider, self.config.points.argument.decider) != (LEARNED, LEARNED)

    def policy(self, permitted: frozenset[str], threshold_pair: ThresholdPair | None = None) -> Policy:
        points = self.config.points
        thresholds = Thresholds(threshold_pair, *points.overrides)
        return Policy(permitted, thresholds, self.config.limits.local_steps)

    def resolve(self, conversation: Conversation, failures: Failures) -> ResolvedPolicy | Reason:
        if self.model is None or not self.model.agents:
            return self._unlearned(conversation) if self.asks_others and conversation.tools else Reason.NO_MODEL
        match = self.model.match(conversation, self.config.calibration) if conversation.tools else None
        if match is None:
            if conversation.tools:
                failures.warn_once("other agent", "requests with other tools than the model learned pass through.")
            return Reason.OTHER_AGENT
        if match.differences:
            parts = f"{' and '.join(match.differences)} of {self.model.label(match.agent)}"
            failures.warn_once(
                parts, f"the {parts} changed since `learn`. Such requests go to the LLM until there is fresh evidence."
            )
        elif suspended := match.suspended:
            names = ", ".join(sorted(suspended))
            failures.warn_once(names, f"a change since `learn` bears on {names}. The LLM makes those calls for now.")
        match.calibrated.profile.recurrence.observe(match.fit.data)
        learned = match.agent.decider
        points = self.config.points
        current = match.calibrated.deciders == signature_of(points, self.deciders)
        threshold_pair = match.calibrated.threshold_pair(self.config.calibration) if current else None
        unproven = bool(match.differences) or not (threshold_pair or None not in points.overrides)
        permitted = self.config.tools.permitted(learned.reads)
        withheld = Reason.NOT_READ_ONLY if not permitted else Reason.UNPROVEN if unproven else None
        policy = self.policy(permitted or frozenset(learned.reads), threshold_pair or SHADOW_THRESHOLDS)
        policy = replace(policy, habits=match.calibrated.habits, suspended=match.suspended)
        decider = self.proposer(policy, learned, match.calibrated if current else None)
        return ResolvedPolicy(decider, policy, withheld, unproven, match)

    def _unlearned(self, conversation: Conversation) -> ResolvedPolicy:
        points = self.config.points
        permitted = self.config.tools.permitted(conversation.tools)
        withheld = Reason.UNPROVEN if None in points.overrides else None
        policy = self.policy(permitted, SHADOW_THRESHOLDS)
        return ResolvedPolicy(self.proposer(policy, None, None), policy, withheld)


class Installed:
    """Follows the home and the journal, so that a running process picks up a new model or an edit."""

    def __init__(self, home: Home, failures: Failures) -> None:
        self._home = home
        self._failures = failures
        self._journal: Journal | None = None
        self._chosen = Chosen()
        self._base = ""
        self._asked_at = -math.inf
        self.last = Installation((), Config())

    def follow(self, journal: Journal) -> None:
        self._journal = journal

    def open(self) -> None:
        try:
            self._ask_journal(CONNECT_SECONDS)
            self.last = Installation.load(self._home, self._failures, self._chosen)
            self._home.create()
        except HomeError as error:
            self._failures.note("home", error)

    def now(self) -> Installation:
        at_home = self._home.stamp()
        if (at_home,) != self.last.stamp[:1] or time.monotonic() > self._asked_at + FRESH_SECONDS:
            self._ask_journal()
        stamp = (at_home, self._chosen.version)
        if stamp != self.last.stamp:
            try:
                self.last = Installation.load(self._home, self._failures, self._chosen)
            except (ConfigError, HomeError) as error:
                # The broken edit may have been meant to take a permission away, so nothing is permitted.
                # Narrowing goes on, since the whole catalogue may be more than the provider takes.
                self.last = Installation(stamp, Config(retrieval=self.last.config.retrieval), broken=True)
                self._failures.note("configuration", error)
        return self.last

    def fetch(self, database: Database) -> None:
        """For the journal's thread, which can wait for a large model or a slow server."""
        base = self._home.models.fingerprint()
        self._chosen = find_chosen(database, base, self._chosen)
        self._base = base

    def shared_keys(self) -> Iterator[bytes]:
        """Secrets that replicas have in common, the one to use first. There are none without a model."""
        models = self._home.models
        current = models.current() if self._base else None
        if current is not None:
            yield models.key(current)
        if self._chosen.sealing_key:
            yield bytes.fromhex(self._chosen.sealing_key)
        yield from map(models.key, reversed(models.versions()))

    def _ask_journal(self, seconds: float | None = None) -> None:
        self._asked_at = time.monotonic()
        base = self._home.models.fingerprint()
        if base != self._base:
            self._chosen = Chosen()
            self._base = base
        if self._journal:
            query = partial(find_chosen, base=base, known=self._chosen)
            self._chosen = self._journal.read(query, seconds) or self._chosen
