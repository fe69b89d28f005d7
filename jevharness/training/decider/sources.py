"""A run's dataset, from logs or the journal and from the gym, with a teacher's answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenacity import Retrying, stop_after_attempt

from jevharness.config import LEARNED, Config
from jevharness.conversation import Episode
from jevharness.deciders.registry import Named, make_deciders
from jevharness.errors import ConfigError, JevharnessError
from jevharness.learning.suggestions import suggest_read_only, tools_in
from jevharness.storage.decisions import LabelledDecision
from jevharness.training.decider.dataset import DeciderDataset, LabelledQuestion, Mistake, build_dataset
from jevharness.training.decider.mistakes import WrongLookups
from jevharness.training.decider.recipe import Recipe
from jevharness.training.decider.shop import MARK, scripted_episode, with_mistake


def make_dataset(
    recipe: Recipe,
    recorded: Sequence[Episode],
    decisions: Sequence[LabelledDecision],
    config: Config,
    advance: Callable[[float], None],
) -> DeciderDataset:
    if recipe.teacher == LEARNED:
        raise ConfigError("The teacher must be a decider under `deciders` in jevharness.yaml, not the learned one.")
    if recipe.teacher:
        teacher = make_deciders(config, [recipe.teacher])[recipe.teacher].patient()
    else:
        teacher = None
    if config.tools.read_only:
        reads = config.tools.permitted(tools_in(recorded))
    else:
        reads = frozenset(suggest_read_only(recorded))
    played = [scripted_episode(f"{MARK} {recipe.seed} {number}") for number in range(recipe.gym)]
    from_gym = {episode.task for episode in played}

    def mistakes_among(episodes: Sequence[Episode]) -> Mistake:
        detours = WrongLookups(episodes, reads)
        return lambda episode, rng: (with_mistake if episode.task in from_gym else detours)(episode, rng)

    dataset = build_dataset([*recorded, *played], decisions, mistakes_among, config.points, recipe)
    if teacher:
        for number, example in enumerate(dataset.training):
            dataset.training[number] = _with_teacher(example, teacher, str(recipe.teacher))
            advance(1 / len(dataset.training))
    return dataset


def _with_teacher(example: LabelledQuestion, teacher: Named, name: str) -> LabelledQuestion:
    # One late answer among thousands should not cost all the others.
    retrying = Retrying(stop=stop_after_attempt(3), reraise=True)
    try:
        return example._replace(teacher=retrying(teacher.answer, [example.question])[0])
    except Exception as error:
        raise JevharnessError(f"The teacher {name!r} failed: {error}. Check it, and its deadline_ms.") from None
