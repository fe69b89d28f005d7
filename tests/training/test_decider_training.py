"""`jevharness train decider`, on a tiny model with random weights. The gym's LLM is a script."""

import json
import math
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import pytest

from jevharness import Harness
from jevharness.points.calls import tool_options
from jevharness.training.decider.losses import policy_loss, supervised_loss
from jevharness.training.decider.shop import scripted_episode
from tests.deciders.test_transformer_decider import passes, ready, settings
from tests.support import calls_of, episode, play, request, run, run_json, trusting, write_logs
from tests.support.tiny import NEEDS_TORCH, tiny_model

pytestmark = NEEDS_TORCH


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("logs") / "logs.jsonl", map(episode, range(60)))


@pytest.fixture
def short(base, logs):
    """Six supervised steps and two of GRPO."""
    sizes = "--max-states 24 --held-out 5 --batch-size 4 --epochs 1 --rank 4 --learning-rate 1e-3 --checkpoint-every 1"
    grpo = "--grpo-steps 2 --grpo-tasks 2 --grpo-group 3 --grpo-held-out 3 --grpo-learning-rate 1e-3 --max-tokens 1024"
    return ["train", "decider", str(logs), "--base", base, *sizes.split(), *grpo.split()]


def weights(folder):
    import torch
    from safetensors.torch import load_file

    return torch.cat([each.flatten() for _, each in sorted(load_file(f"{folder}/adapter_model.safetensors").items())])


def test_the_losses_equal_values_worked_out_by_hand():
    import torch

    logits = torch.tensor([0.5, 0.25, 0.25]).log().requires_grad_()
    # Cross-entropy: 0.75 ln 2 + 0.25 ln 4. Brier: 0.25^2 + 0 + 0.25^2.
    assert supervised_loss(logits, [0.75, 0.25, 0]).item() == pytest.approx(1.25 * math.log(2) + 0.125)
    # The choices give 2 ln 2 - ln 4 = 0, and the divergence is 0.5 ln 2 + 0.25 ln 0.5.
    reference = [math.log(each) for each in (0.25, 0.5, 0.25)]
    assert policy_loss(logits, [2, -1, 0], reference, 0.1).item() == pytest.approx(0.025 * math.log(2), abs=1e-6)
    # The policy gradient: each option's advantage, less its probability times their sum.
    policy_loss(logits.log_softmax(0), [2, -1, 0], reference, 0).backward()
    assert logits.grad.tolist() == pytest.approx([-1.5, 1.25, 0.25])


@pytest.fixture(scope="module")
def trained(base, logs, tmp_path_factory):
    options = "--no-shuffle --rank 8 --learning-rate 5e-3 --epochs 3 --max-states 400 --batch-size 8 --micro-batch 8"
    return run_json("train", "decider", logs, "--base", base, "--out", tmp_path_factory.mktemp("out"), *options.split())


def test_held_out_accuracy_rises_and_the_result_makes_calls_through_the_yaml(base, trained):
    out, before, after = trained["model"], trained["held_out"]["before"], trained["held_out"]["after_sft"]
    assert before["accuracy"] < 35 and after["accuracy"] > 70 and after["brier"] < before["brier"] / 2
    assert stat.S_IMODE(os.stat(out).st_mode) == 0o700
    assert not {"data.json", "checkpoint.safetensors"} & set(os.listdir(out))
    points = {name: {"decider": "tiny", "threshold": 0.5} for name in ("tool", "argument")}
    for named in (settings(out), settings(base, adapter=out)):
        harness = ready(Harness(config=trusting("find_*", "get_*") | named | {"points": points | named["points"]}))
        assert calls_of(harness.before_llm(request(2))) == [("find_member", {"email": "reader900@example.org"})]


def test_learn_calibrates_it_on_unseen_tasks_only_and_fresh_episodes_take_it_live(trained, logs, tmp_path):
    config = settings(trained["model"])
    config["points"] |= {name: {"decider": "tiny"} for name in ("tool", "argument")}
    config |= {"tools": {"read_only": ["find_*", "get_*"]}, "calibration": {"max_waste": 0.15}}
    (tmp_path / "jevharness.yaml").write_text(json.dumps(config))
    (profile,) = run_json("learn", logs, "--home", tmp_path)["profiles"]
    assert (profile["tasks"], profile["calibrated"]) == (12, False)
    harness = ready(Harness(tmp_path))
    for number in range(100, 400):
        if harness.before_llm(request(2, number)).local:
            break
        play(harness, episode(number))
        harness.flush()
        # The test of the profile runs beside the journal, and takes long on a busy machine.
        time.sleep(0.2 if number < 145 else 1)
    assert 120 <= number < 399 and "promotion" not in harness.failures


def test_shuffled_training_reduces_the_bias_from_option_order(base, tmp_path):
    """It trains on the journal's labelled decisions."""
    harness, ways = Harness(), ["get", "find", "order"]
    for number in range(300):
        harness.label(harness.decide("action", f"gate {number}", ways), "find")
        harness.flush()
    options = "--rank 16 --learning-rate 5e-3 --epochs 4 --batch-size 4".split()
    fixed, shuffled = (
        run_json("train", "decider", "--base", base, "--out", how[2:], how, *options)["held_out"]["after_sft"]
        for how in ("--no-shuffle", "--shuffle")
    )
    assert fixed["accuracy"] == shuffled["accuracy"] == 100
    assert fixed["order_flips"] > 40 and shuffled["order_flips"] == 0


def test_the_reward_rises_under_grpo(tmp_path):
    """Supervised training teaches a bad habit: a fatal write four times in five, and else the LLM."""
    harness, base = Harness(), tiny_model(tmp_path / "base", sharpness=3)
    for number in range(25):
        whole = scripted_episode(str(number)).conversation
        for end in range(1, len(whole.messages), 2):
            state = whole.with_messages(whole.messages[:end])
            decision = harness.decide("tool", state, tool_options(state))
            harness.label(decision, "delete_customer" if number % 5 else None)
        harness.flush()
    options = "--no-shuffle --rank 8 --learning-rate 5e-3 --epochs 4 --batch-size 24 --micro-batch 12 --max-tokens 1536"
    grpo = "--grpo-steps 8 --grpo-tasks 1 --grpo-learning-rate 2e-3 --grpo-held-out 20"
    found = run_json("train", "decider", "--base", base, "--out", "out", *options.split(), *grpo.split())
    sampled, gym = [each["reward"] for each in found["steps"]["grpo"]], found["gym"]
    assert fmean(sampled[-3:]) > fmean(sampled[:3]) + 0.2
    assert gym["after_grpo"]["reward"] > gym["before_grpo"]["reward"] + 0.2
    assert not weights("out").equal(weights("out/sft"))


def test_the_seed_decides_the_result_and_the_use_of_memory_does_not(short):
    assert "after GRPO" in run(*short, "--out", "a").output
    run_json(*short, "--out", "b", "--micro-batch", 1, "--recompute")
    run_json(*short, "--out", "c", "--seed", 1)
    assert (weights("a") - weights("b")).abs().mean() < 1e-6 < 1e-2 < (weights("a") - weights("c")).abs().mean()


def test_two_processes_get_what_one_does(short):
    alone = run_json(*short, "--out", "one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    # This is the launcher's way to several processes without MPI. With no GPU in sight, they use the CPU.
    launch = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={port}"]
    command = [sys.executable, "-m", *launch, "-m", "jevharness", *short, "--out", "two", "--json"]
    ended = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert ended.returncode == 0, ended.stderr
    together = json.loads(ended.stdout)
    assert together["processes"] == 2 and together["gym"] == alone["gym"]
    assert together["steps"]["sft"] == [pytest.approx(each, abs=1e-4) for each in alone["steps"]["sft"]]
    assert (weights("one") - weights("two")).abs().mean() < 1e-6


@pytest.mark.parametrize("share", [0.15, 0.7])
def test_a_run_that_was_stopped_resumes_to_the_same_result(short, share):
    with passes() as whole:
        wanted = run_json(*short, "--out", "whole")
    # What Ctrl-C does, without the signal, which a shell's background jobs ignore.
    with passes(lambda: len(seen) > share * len(whole) and signal.default_int_handler(signal.SIGINT, None)) as seen:
        stopped = run(*short, "--out", "out")
    assert stopped.exit_code == 130 and "--resume" in stopped.output
    assert "Go on with --resume" in run(*short, "--out", "out").output
    # Release 0.1.0 named a run's files otherwise.
    state = json.loads(Path("out/run.json").read_text())
    Path("out/recipe.json").write_text(json.dumps(state["settings"]))
    Path("out/data.json").rename("out/lessons.json")
    Path("out/run.json").unlink()
    assert "started with --rank 4" in run(*short, "--out", "out", "--resume", "--rank", 8).output
    with passes() as rest:
        resumed = run_json(*short, "--out", "out", "--resume")
    assert len(rest) < len(whole) and resumed["steps"] == wanted["steps"]
    assert weights("out").equal(weights("whole"))
    assert "has finished" in run(*short, "--out", "out", "--resume").output


def test_running_out_of_memory_names_the_setting_and_the_run_goes_on_with_it(short, tmp_path):
    import torch

    with passes(lambda: len(seen[-1]) > 1 and torch.empty(2**50)) as seen:
        failed = run(*short, "--out", "out")
        assert failed.exit_code == 1 and "Out of memory" in failed.output and "--micro-batch" in failed.output
        (tmp_path / "out" / "checkpoint.safetensors").write_text("damaged")
        assert "is damaged" in run(*short, "--out", "out", "--resume").output
        (tmp_path / "out" / "checkpoint.safetensors").unlink()
        assert run(*short, "--out", "out", "--resume", "--micro-batch", 1).exit_code == 0


def test_it_trains_from_the_journal_with_a_teacher_and_goes_on_from_its_result(base, tmp_path):
    harness = Harness("home")
    for number in range(12):
        play(harness, episode(number))
    harness.flush()
    (tmp_path / "home" / "jevharness.yaml").write_text(json.dumps({"deciders": settings(base)["deciders"]}))
    command = ["train", "decider", "--home", "home", "--max-states", 32, "--epochs", 1, "--learning-rate", 1e-2]
    taught, plain = (
        run_json(*command, "--base", base, *more) for more in (["--teacher", "tiny", "--out", "a"], ["--out", "b"])
    )
    assert (taught["with_teacher"], plain["with_teacher"]) == (32, 0) and taught["steps"] != plain["steps"]
    assert run_json(*command, "--base", "./b", "--out", "c")["held_out"]["before"] == plain["held_out"]["after_sft"]


def test_bad_input_is_explained_and_leaves_nothing_behind(short, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").touch()
    for options, message in {
        "--out mine": "not an empty folder",
        "--out out --base ./absent": "no folder ./absent",
        "--out out --resume": "no run to resume",
        "--out out --teacher nobody": "no decider 'nobody'",
        "--out out --device abacus": "Use auto or cpu",
        "--out out --epochs 0 --grpo-steps 0": "nothing to do",
        "--out out --learning-rate nan": "--learning-rate",
    }.items():
        result = run(*short, *options.split())
        assert result.exit_code and message in result.output
    assert os.listdir() == ["mine"] and os.listdir("mine") == ["notes"]
