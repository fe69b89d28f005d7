"""Makes the deciders that a configuration names. Other packages add types through an entry point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from jevharness.config import LEARNED, Backend, Config
from jevharness.conversation import digest
from jevharness.deciders.deadline import Deadline
from jevharness.deciders.question import Answerer, Question, checked
from jevharness.errors import ConfigError

GROUP = "jevharness.deciders"
_OURS = {"jev": "jevharness.deciders.jev:Jev", "logprobs": "jevharness.deciders.logprobs:Logprobs"}


@dataclass(frozen=True)
class Named:
    """A decider that jevharness does not run itself, under its deadline and with its answers checked."""

    signature: str
    """Changes with anything that could change its answers, since a calibration holds for one decider."""
    answerer: Answerer
    deadline: Deadline

    def answer(self, questions: Sequence[Question]) -> list[dict[str, float]]:
        return self.deadline.run(lambda: checked(questions, self.answerer.answer(questions)))


def make_deciders(config: Config) -> dict[str, Named]:
    """By name, those that some point uses. Raises ConfigError."""
    names = {point.decider for point in config.points.by_name.values()} - {LEARNED}
    return {name: _make(name, config.deciders.get(name, Backend())) for name in sorted(names)}


def _make(name: str, backend: Backend) -> Named:
    from importlib.metadata import EntryPoint, entry_points

    kind, settings = backend.type or name, backend.model_extra or {}
    known = {each.name: each for each in entry_points(group=GROUP)}
    known |= {kind: EntryPoint(kind, target, GROUP) for kind, target in _OURS.items()}
    if kind not in known:
        raise ConfigError(
            f"There is no decider {kind!r}. Use {LEARNED}, {', '.join(sorted(known))}, or describe it under `deciders`."
        )
    try:
        answerer = known[kind].load()(deadline_ms=backend.deadline_ms, **settings)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigError(f"deciders.{name}.{'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    except Exception as error:
        raise ConfigError(f"The decider {name!r} cannot be used: {error}") from None
    return Named(f"{kind} {digest(repr(sorted(settings.items())))[:8]}", answerer, Deadline(backend.deadline_ms / 1000))
