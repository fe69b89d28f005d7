"""Makes the deciders that a configuration names. Other packages add types through an entry point."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from pydantic import ValidationError

from jevharness.config import LEARNED, Backend, Config, chain_of
from jevharness.conversation import digest
from jevharness.deciders.question import Answerer, Probabilities, Question, checked, tempered
from jevharness.errors import ConfigError
from jevharness.runtime.deadline import Deadline

GROUP = "jevharness.deciders"
PATIENCE_SECONDS = 600
_OURS = {
    "jev": "jevharness.deciders.jev:Jev",
    "logprobs": "jevharness.deciders.logprobs:Logprobs",
    "transformers": "jevharness.deciders.transformer.decider:Transformer",
}


@runtime_checkable
class InProcess(Protocol):
    """A decider that loads a model of its own."""

    fingerprint: str
    """Of the weights, and the settings that change its answers."""

    def loaded(self, seconds: float) -> Answerer:
        """Waits for the model, and gives the same decider with this deadline."""
        ...

    def trained_on(self) -> frozenset[str]: ...


@dataclass(frozen=True)
class Named:
    """A decider other than the learned one, under its deadline and with its answers checked."""

    signature: str
    """Changes with anything that could change its answers, since a calibration holds for one decider."""
    answerer: Answerer
    deadline: Deadline
    fits_temperature: bool = False
    temperature: float = 1.0

    def answer(self, questions: Sequence[Question]) -> list[dict[str, float]]:
        answers = self.deadline.run(lambda: checked(questions, self.answerer.answer(questions)))
        return [tempered(answer, self.temperature) for answer in answers]

    @property
    def mark(self) -> str:
        """Recorded with each answer."""
        if self.temperature == 1:
            return self.signature
        return f"{self.signature} @ {self.temperature}"

    def recall(self, mark: str, answer: Probabilities | None) -> Probabilities | None:
        """A recorded answer as it was before any temperature, if it was this decider's."""
        signature, _, temperature = mark.partition(" @ ")
        if answer and signature == self.signature:
            return tempered(answer, 1 / float(temperature or 1))
        return None

    def patient(self) -> Named:
        """For work that no request waits for. Raises a JevharnessError if the model cannot be loaded."""
        if not isinstance(self.answerer, InProcess):
            return self
        return replace(self, answerer=self.answerer.loaded(PATIENCE_SECONDS), deadline=Deadline(PATIENCE_SECONDS))

    def trained_on(self) -> frozenset[str]:
        """The marks of the tasks that it is known to have seen, on which it would look better than it is."""
        if isinstance(self.answerer, InProcess):
            return self.answerer.trained_on()
        return frozenset()

    def remembering(self) -> Named:
        """Asks no question twice."""
        return replace(self, answerer=_Remembering(self.answerer))


@dataclass(frozen=True)
class _Remembering:
    answerer: Answerer
    known: dict[str, Probabilities] = field(default_factory=dict)

    def answer(self, questions: Sequence[Question]) -> Sequence[Probabilities]:
        keys = [digest(repr(question)) for question in questions]
        if fresh := {key: question for key, question in zip(keys, questions, strict=True) if key not in self.known}:
            self.known.update(zip(fresh, self.answerer.answer([*fresh.values()]), strict=True))
        return [self.known[key] for key in keys]


def make_deciders(config: Config, wanted: Iterable[str] | None = None) -> dict[str, Named]:
    """By name, the members of these deciders and chains, by default those of the points. Raises ConfigError."""
    if wanted is None:
        wanted = [point.decider for point in config.points.by_name.values()]
    else:
        wanted = wanted
    names: set[str] = set()
    for decider in wanted:
        names.update(chain_of(decider))
    names.discard(LEARNED)
    return {name: _make(name, config.deciders.get(name, Backend())) for name in sorted(names)}


def chain_signature(decider: str, deciders: Mapping[str, Named]) -> str:
    signatures = []
    for name in chain_of(decider):
        signatures.append(deciders[name].signature if name in deciders else name)
    return " > ".join(signatures)


def _make(name: str, backend: Backend) -> Named:
    from importlib.metadata import EntryPoint, entry_points

    kind = backend.type or name
    settings = backend.model_extra or {}
    known = {entry.name: entry for entry in entry_points(group=GROUP)}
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
    own = isinstance(answerer, InProcess)
    fingerprint = answerer.fingerprint if own else digest(repr(sorted(settings.items())))
    fits = own if backend.fit_temperature is None else backend.fit_temperature
    return Named(f"{kind} {fingerprint[:8]}", answerer, Deadline(backend.deadline_ms / 1000), fits)
