"""From a home and some episodes to its next model. `jevharness learn` and unattended learning both go through here."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from jevharness.config import Config
from jevharness.conversation import Json
from jevharness.errors import HomeError
from jevharness.importers import Logs
from jevharness.learning.assembly import assemble, learn_the_rest
from jevharness.learning.comparison import regressions
from jevharness.learning.findings import points
from jevharness.learning.study import study
from jevharness.model.stored import Model
from jevharness.monitoring import drift
from jevharness.storage import Home
from jevharness.storage.state import forget_refusals, note, set_note
from jevharness.storage.versions import Versions

_DRIFTED = "drifted"


class Starting(NamedTuple):
    """How things stand before learning."""

    version: int | None
    model: Model | None
    alarms: list[Json]
    since: float
    """What the agent did before it last drifted would teach the old behaviour again."""

    @classmethod
    def of(cls, home: Home) -> Starting:
        version = None
        model = None
        with home.open_journal() as database:
            versions = Versions(home.models, database)
            with suppress(HomeError):
                version = versions.current()
                model = versions.in_use()
            if database is None:
                return cls(version, model, [], 0)
            alarms = drift.alarms(database, model)
            of_lookups = (alarm["since"] for alarm in alarms if " " in alarm["scope"])
            return cls(version, model, alarms, min(of_lookups, default=note(database, _DRIFTED)))

    def max_waste(self, config: Config) -> float | None:
        """Half of what it was, if local steps made tasks fail. Otherwise the next model would do the same."""
        most = self.model.max_waste if self.model else None
        if any(alarm["signal"] == drift.FAILED_TASKS for alarm in self.alarms):
            return config.with_waste_under(most).calibration.max_waste / 2
        return most

    @property
    def demoted(self) -> set[str]:
        return {alarm["scope"] for alarm in self.alarms}


class Update(NamedTuple):
    model: Model | None
    """None if there is nothing to install."""
    agents: Model | None
    """Those that were learned now, and are in the model."""
    found: Json


def prepare_update(
    home: Home,
    config: Config,
    start: Starting,
    logs: Logs,
    reads: Collection[str],
    *,
    force: bool = False,
    is_unattended: bool = False,
    are_reads_guessed: bool = False,
    advance: Callable[[float], None] = lambda _: None,
) -> Update:
    """Installs nothing."""
    max_waste = None if force else start.max_waste(config)
    config = config.with_waste_under(max_waste)
    agents, found, serve = study(logs, reads, config, advance)
    rival = None if force else start.model
    rest = learn_the_rest(home, config, logs.episodes, rival, start.alarms, list if are_reads_guessed else serve)
    worse = []
    if agents and rival:
        worse = [*regressions(agents, rival, logs.episodes, config, start.demoted, is_unattended)]
    if worse:
        agents = None
    found |= {"points": points(rest), "worse_than_current": worse, "narrowing_learned": rest.usage is not None}
    found["narrowing_pays"] = any(plan.pays for plan in rest.lists)
    found["max_waste_lowered_to"] = max_waste
    if agents:
        agents.max_waste = max_waste
    return Update(assemble(agents, rest, start.model, logs.episodes), agents, found)


def finish_update(home: Home, start: Starting, update: Update) -> None:
    """Once it is installed."""
    with home.open_journal() as database:
        if database and update.agents:
            forget_refusals(database)
            set_note(database, _DRIFTED, start.since)
