"""Each point in each of its modes, in the loop of examples/every_point.py. Its LLMs are a script."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
ERRANDS = 20


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return importlib.import_module("every_point")


@pytest.fixture(scope="module")
def taught(example, tmp_path_factory):
    home = tmp_path_factory.mktemp("taught")
    example.teach(home)
    return home


@pytest.fixture(scope="module")
def alone(example, tmp_path_factory):
    """What the loop does with no model."""
    return example.work(tmp_path_factory.mktemp("empty"), example.SHADOW, "tuesday", ERRANDS)


@pytest.fixture
def work(example, taught, tmp_path):
    home = shutil.copytree(taught, tmp_path / "home")
    return lambda **points: example.work(home, example.SHADOW | points, "tuesday", ERRANDS)


def test_shadow_changes_nothing(work, alone):
    assert work() == alone


@pytest.mark.parametrize("point", ["tool", "argument", "action", "terminate"])
def test_replace_never_asks_the_llm_whatever_the_threshold(work, alone, point):
    tally = work(**{point: {"mode": "replace", "threshold": 1}})
    assert tally[f"LLM calls at {point}"] == 0 < alone[f"LLM calls at {point}"]
    assert tally["errands done"] >= alone["errands done"]


@pytest.mark.parametrize("point", ["tool", "argument", "action", "terminate"])
def test_cascade_asks_the_llm_only_under_the_threshold(work, alone, point):
    tally = work(**{point: {"mode": "cascade"}})
    assert tally[f"LLM calls at {point}"] < alone[f"LLM calls at {point}"] / 2
    assert tally["errands done"] >= alone["errands done"]
    assert work(**{point: {"mode": "cascade", "threshold": 1}}) == alone


@pytest.mark.parametrize("point", ["tool", "action"])
def test_assist_leaves_the_llm_a_shortlist(work, alone, point):
    tally = work(**{point: {"mode": "assist", "candidates": 2}})
    assert tally[f"options shown at {point}"] == 2 * tally[f"LLM calls at {point}"] > 0
    assert alone[f"options shown at {point}"] >= 5 * alone[f"LLM calls at {point}"]


@pytest.mark.parametrize("point", ["tool", "argument", "terminate"])
def test_a_guard_sends_the_llms_slips_back(work, alone, point):
    assert work(**{point: {"mode": "guard"}})[f"wrong at {point}"] == 0 < alone[f"wrong at {point}"]


def test_route_keeps_the_strong_model_for_the_game_alone(work, alone):
    tally = work(route={"mode": "cascade"})
    assert tally["strong LLM calls"] == alone["LLM calls at action"]
    assert tally["strong LLM calls"] + tally["cheap LLM calls"] == alone["strong LLM calls"]


def locked_rooms(example):
    return sum(example.Errand(f"tuesday {number}").house.locked for number in range(ERRANDS))


def test_reflection_follows_a_locked_door_and_not_a_stumble(work, example):
    whole = {"terminate": {"mode": "replace"}}
    assert work(reflect={"mode": "trigger"}, **whole)["reflections"] == locked_rooms(example)
    assert work(**whole)["reflections"] > locked_rooms(example)


def test_facts_are_stored_and_chatter_is_not(work, alone):
    tally = work(memory_write={"mode": "trigger"})
    assert (alone["memories stored"], tally["memories stored"]) == (6 * ERRANDS, 3 * ERRANDS)
    assert tally["errands done"] == alone["errands done"]


def test_a_trigger_reads_only_the_entry_that_opens_the_door(work, example):
    tally = work(memory_read={"mode": "trigger"}, terminate={"mode": "replace"})
    assert (tally["memories read"], tally["errands done"]) == (locked_rooms(example), ERRANDS)


def test_assist_reads_the_best_entries_at_every_step(work, alone):
    tally = work(memory_read={"mode": "assist", "candidates": 2})
    assert (3 * tally["memories read"], tally["errands done"]) == (alone["memories read"], alone["errands done"])


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_a_decider_in_trouble_changes_nothing(example, remote, tmp_path, alone, trouble):
    if trouble == "fails":
        remote.errors = [500] * 100
    else:
        remote.awake.clear()
    (tmp_path / "jevharness.yaml").write_text(json.dumps(remote.settings(deadline_ms=200, **example.LIVE)))
    agent = example.Agent(example.Harness(tmp_path))
    done = sum(agent.run(example.Errand(f"tuesday {number}")) for number in range(ERRANDS))
    assert remote.received
    assert done == alone["errands done"]
    assert all(agent.tally[row] == alone[row] for row in ("strong LLM calls", "reflections", "memories read"))


@pytest.mark.slow
def test_the_example_runs_and_says_that_its_llms_are_a_script():
    shown = subprocess.check_output([sys.executable, EXAMPLES / "every_point.py"], text=True, timeout=300)
    before, after = map(int, re.search(r"strong LLM calls +(\d+) +(\d+)", shown).groups())
    assert after < before / 2
    assert "The LLMs are a script." in shown
