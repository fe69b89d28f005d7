"""A run's course, from logs or the journal and from the gym, with a teacher's answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenacity import Retrying, stop_after_attempt

from jevharness.config import LEARNED, Config
from jevharness.conversation import Episode
from jevharness.deciders.registry import Named, make_deciders
from jevharness.errors import ConfigError, JevharnessError
from jevharness.learning.suggestions import suggest_read_only, tools_in
from jevharness.storage.decisions import Example
from jevharness.training.decider.lessons import Course, Lesson, Mistake, gather
from jevharness.training.decider.mistakes import Detours
from jevharness.training.decider.recipe import Recipe
from jevharness.training.decider.shop import MARK, scripted_episode, slipped


def make_course(
    recipe: Recipe,
    recorded: Sequence[Episode],
    decisions: Sequence[Example],
    config: Config,
    advance: Callable[[float], None],
) -> Course:
    if recipe.teacher == LEARNED:
        raise ConfigError("The teacher must be a decider under `deciders` in jevharness.yaml, not the learned one.")
    teacher = make_deciders(config, [recipe.teacher])[recipe.teacher].patient() if recipe.teacher else None
    reads = config.tools.permitted(tools_in(recorded)) if config.tools.read_only else suggest_read_only(recorded)
    played = [scripted_episode(f"{MARK} {recipe.seed} {number}") for number in range(recipe.gym)]
    from_gym = {episode.task for episode in played}

    def mistakes_among(episodes: Sequence[Episode]) -> Mistake:
        detours = Detours(episodes, reads)
        return lambda episode, rng: (slipped if episode.task in from_gym else detours)(episode, rng)

    course = gather([*recorded, *played], decisions, mistakes_among, config.points, recipe)
    if teacher:
        for number, lesson in enumerate(course.training):
            course.training[number] = _taught(lesson, teacher, str(recipe.teacher))
            advance(1 / len(course.training))
    return course


def _taught(lesson: Lesson, teacher: Named, name: str) -> Lesson:
    # One late answer among thousands should not cost all the others.
    retrying = Retrying(stop=stop_after_attempt(3), reraise=True)
    try:
        return lesson._replace(teacher=retrying(teacher.answer, [lesson.question])[0])
    except Exception as error:
        raise JevharnessError(f"The teacher {name!r} failed: {error}. Check it, and its deadline_ms.") from None
