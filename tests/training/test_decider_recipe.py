"""What `train decider` trains on and rewards. None of this needs PyTorch."""

import math
import subprocess
import sys

import pytest

from jevharness import ConfigError, JevharnessError
from jevharness.config import Config
from jevharness.config.file import load_config
from jevharness.deciders.question import NONE
from jevharness.gym.catalogue import TERMINATE
from jevharness.importers import read_logs
from jevharness.training.decider.dataset import DeciderDataset
from jevharness.training.decider.losses import target
from jevharness.training.decider.recipe import Recipe
from jevharness.training.decider.rewards import advantages, reward
from jevharness.training.decider.shop import roll_out, scripted_episode
from jevharness.training.decider.sources import make_dataset
from tests.support import episode, run, write_logs


def course(episodes=(), config=None, **changes):
    unused = dict.fromkeys(Recipe.__dataclass_fields__, 0)
    recipe = Recipe(
        **unused
        | {"mistakes": 0.3, "teacher": None, "max_states": 300, "held_out": 40, "held_out_share": 0.1}
        | changes
    )
    return make_dataset(recipe, episodes, [], config or Config(), lambda _: None)


@pytest.fixture
def library(tmp_path):
    return read_logs([write_logs(tmp_path / "logs.jsonl", map(episode, range(40)))], None, print).episodes


@pytest.mark.parametrize(
    ("success", "llm_calls", "irreversible", "wanted"),
    [(True, 0, False, 1), (True, 3, False, 0.85), (True, 25, False, 0.5), (False, 2, False, 0), (False, 4, True, -0.2)],
)
def test_the_reward_is_the_published_one(success, llm_calls, irreversible, wanted):
    assert reward(success, llm_calls, irreversible) == pytest.approx(wanted)


def test_an_advantage_is_the_episodes_plus_that_among_visits_to_the_same_state():
    # Rewards 1, 0, 0 standardise to sqrt(2) and -sqrt(1/2), and so do the returns at "a". Two visits give 1 and -1.
    won, lost = math.sqrt(2), -math.sqrt(0.5)
    found = advantages([1, 0, 0], [["a", "b"], ["a", "b", "c"], ["a"]])
    assert found == [pytest.approx(each) for each in ([2 * won, won + 1], [2 * lost, lost - 1, lost], [2 * lost])]
    # With equal rewards, only the shorter way from a shared state gains.
    assert advantages([1, 1], [["a"], ["a", "b"]]) == [pytest.approx([1]), pytest.approx([-1, 0])]


def test_the_target_takes_in_the_teacher_only_where_it_is_right():
    teacher = {"a": 0.6, "b": 0.3, "c": 0.1}
    assert target(["c", "a", "b"], "a", teacher) == pytest.approx([0.07, 0.72, 0.21])
    assert target(["c", "a", "b"], "b", teacher) == target(["c", "a", "b"], "b", None) == [0, 0, 1]


def test_logs_give_questions_of_separate_tasks_and_three_in_ten_follow_a_wrong_lookup(library):
    training, held_out = found = course(library)
    assert (len(training), len(held_out), sum(each.after_mistake for each in training)) == (300, 40, 90)
    assert {each.task for each in training}.isdisjoint(each.task for each in held_out)
    for lesson in training:
        calls = [line for line in lesson.question.state.splitlines() if line.startswith("call:")]
        number = int(lesson.question.state.split("L-")[1][:5]) - 50_000
        own = [
            call
            for call in calls
            if any(mark in call for mark in (f"r{number}@", f"{10_000 + number}", f"{50_000 + number}"))
        ]
        assert len(calls) - len(own) == lesson.after_mistake
        assert not any("renew_loan" in call for call in calls if call not in own)
        if lesson.question.point == "tool":
            assert lesson.label == ["find_member", "get_member", "get_loan", "renew_loan", NONE][len(own)]
    assert DeciderDataset.parse(found.dump()) == found == course(library) != course(library, seed=1)


def test_gym_states_after_a_mistake_hold_a_call_that_the_script_never_made():
    training = course(gym=20, max_states=100).training
    assert sum(each.after_mistake for each in training) == 30
    for lesson in training:
        own = {f"call: {call.name} {call.arguments}" for call in scripted_episode(lesson.task).conversation.calls}
        others = [line for line in lesson.question.state.splitlines() if line.startswith("call:") and line not in own]
        assert len(others) == lesson.after_mistake


def test_a_teacher_is_any_decider_and_is_not_shown_what_is_held_out(library, remote):
    config, remote.errors = load_config(remote.settings()), [400]
    training, held_out = course(library, config, teacher="remote", max_states=10)
    assert all(each.teacher.keys() == each.question.options.keys() for each in training)
    assert len(remote.received) == 11 and not any(each.teacher for each in held_out)
    remote.errors = [400] * 3
    with pytest.raises(JevharnessError, match="The teacher 'remote' failed"):
        course(library, config, teacher="remote")
    with pytest.raises(ConfigError, match="not the learned one"):
        course(library, config, teacher="learned")


def test_one_task_is_too_little(library):
    with pytest.raises(JevharnessError, match="Record more, or add --gym"):
        course(library[:1])


def play(seed, policy):
    game = roll_out(seed, Config().points)
    try:
        question = next(game)
        while True:
            question = game.send(policy(question))
    except StopIteration as stop:
        return stop.value


@pytest.mark.parametrize("seed", ["a", "b", "c"])
def test_a_rollout_counts_the_llms_calls_and_irreversible_errors(seed):
    calls = scripted_episode(seed).conversation.calls
    passing = play(seed, lambda question: (NONE, 1))
    assert (passing.success, passing.llm_calls, passing.irreversible) == (True, len(calls), False)
    free_text = [call for call in calls if call.name in ("ask_user", TERMINATE)]
    answers = iter([each for c in calls for each in (c.name, *([] if c in free_text else reversed(c.parsed.values())))])
    perfect = play(seed, lambda question: (next(answers), 1))
    assert (perfect.success, perfect.llm_calls) == (True, len(free_text))
    rash = play(seed, lambda question: ("delete_customer" if question.point == "tool" else min(question.options), 1))
    assert (rash.success, rash.irreversible, len(rash.choices)) == (False, True, 2)


def test_a_missing_extra_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install '.[train]'" in run("train", "decider", "--gym", 5, "--out", "out").output
    (tmp_path / "jevharness.yaml").write_text("deciders: {transformers: {model: some/model}}")
    assert "pip install '.[transformers]'" in run("serve", "--decider", "transformers", "--home", tmp_path).output


def test_help_does_not_import_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "jevharness", "train", "decider", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--grpo-steps" in shown.stdout and "click" in shown.stderr and "torch" not in shown.stderr
