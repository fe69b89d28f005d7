"""A home that release 0.1.0 wrote: 26 tasks of the demo's shop, with a model learned from the first 24."""

import gzip
import json
import tarfile
from pathlib import Path

import pytest

from jevharness import Harness
from jevharness.bench.loop import run_task
from jevharness.formats.chat import CHAT
from jevharness.gym.scripted import next_message
from jevharness.gym.shop import POLICY, TOOLS
from jevharness.gym.tasks import make_task
from tests.support import run, run_json


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("released-home.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "home"


def serve(harness, number):
    """Whether the task succeeded, and how many of its steps were local."""
    local = []

    def ask(request):
        verdict = harness.before_llm(request)
        local.append(verdict.local)
        if verdict.local:
            return verdict.reply
        reply = CHAT.render(request, next_message(CHAT.parse(request)))
        harness.after_llm(verdict, reply)
        return reply

    outcome = run_task(ask, make_task(f"later {number}"), {"model": "scripted", "tools": TOOLS})
    harness.flush()
    return outcome.success, sum(local)


def test_its_journal_settings_and_points_open_whole(released):
    status = run_json("status", "--home", released)
    assert [status["journal"][key] for key in ("episodes", "steps", "local_steps")] == [26, 161, 7]
    assert status["read_only"] and status["points"]["reflect"]["examples"] == 24
    episodes = [json.loads(line) for line in run("export", "--home", released).stdout.splitlines()]
    assert [episode["task_id"] for episode in episodes] == [f"task-{n}" for n in range(26)]
    assert all(episode["success"] and episode["messages"][0]["content"] == POLICY for episode in episodes)
    decision = Harness(released).decide("reflect", "Failure 70: bad input")
    assert next(iter(decision.probabilities)) == "yes"


def test_its_model_proves_itself_again_in_shadow_and_sheds_the_prompt(released):
    assert "earlier release" in run("status", "--home", released).stdout
    harness = Harness(released)
    successes, local = zip(*(serve(harness, number) for number in range(25)), strict=True)
    assert all(successes) and not any(local[:20]) and all(local[20:])
    assert not harness.failures
    first, second = (gzip.decompress(path.read_bytes()).decode() for path in sorted(released.glob("models/*.gz")))
    assert POLICY[:30] in first and POLICY[:30] not in second


def test_learn_makes_it_live_at_once_from_its_own_journal(released):
    assert run_json("learn", "--home", released)["live"]
    assert serve(Harness(released), 0)[1] > 0
