import json
import multiprocessing
import os

import pytest
from support import completion, episode, play, request, rows, run_json, says, user

from jevharness import Harness


def test_a_step_holds_the_answer_the_reason_usage_time_and_the_configuration(home):
    harness = Harness(home, {"tools": {"read_only": ["*"]}, "points": {"tool": {"mode": "shadow"}}})
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
    harness.after_llm(harness.before_llm(request()), completion(says("Hello"), usage=usage))
    harness.flush()
    (step,) = rows(home, "SELECT * FROM steps")
    assert (step["reason"], step["local"], step["model"]) == ("shadow", 0, 1)
    assert (step["prompt_tokens"], step["cached_tokens"], step["completion_tokens"]) == (9, 4, 2)
    assert step["decide_ms"] > 0 and step["llm_ms"] is not None
    assert step["config"] not in ("", run_json("status", "--home", home)["config"])
    (best,) = (each for each in json.loads(step["answer"])["proposals"] if each["ruling"] == "accepted")
    assert (best["name"], best["ruling"], best["sources"]) == (
        "get_member",
        "accepted",
        {"member_id": "find_member:.member_id"},
    )


def test_interleaved_episodes_that_open_alike_are_told_apart(tmp_path):
    harness = Harness(tmp_path / "home")
    episodes = [[episode(0)[0], user("Hi"), says("Hello."), *episode(n)[1:]] for n in range(5)]
    for upto in (2, 4, 6, 8, 10, 12):
        for messages in episodes:
            harness.after_llm(harness.before_llm(request(messages=messages[:upto])), completion(messages[upto]))
    harness.flush()
    assert rows(tmp_path / "home", "SELECT count(*) AS n FROM steps GROUP BY episode") == [{"n": 6}] * 5


def test_a_retry_after_an_error_stays_in_its_episode(tmp_path):
    harness, messages = Harness(tmp_path / "home"), episode(1)
    for upto, reply in ((2, completion(messages[2])), (4, TimeoutError()), (4, completion(messages[4]))):
        harness.after_llm(harness.before_llm(request(upto, who=1)), reply)
    harness.flush()
    assert len(rows(tmp_path / "home", "SELECT * FROM episodes")) == 1


def test_each_message_is_stored_once(tmp_path):
    harness = Harness(tmp_path / "home")
    play(harness, [message for n in range(50) for message in (user(f"question {n}"), says(f"answer {n}"))])
    harness.flush()
    assert len(rows(tmp_path / "home", "SELECT * FROM texts")) == 100 + 2


def test_learn_reads_the_journal(tmp_path):
    harness = Harness(tmp_path / "home")
    for n in range(30):
        play(harness, episode(n))
    harness.flush()
    assert run_json("learn", "--home", tmp_path / "home", "--read-only", "find_*,get_*")["calls_saved"] == 60
    assert harness.before_llm(request()).local


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_share_the_journal(tmp_path):
    harness = Harness(tmp_path / "home")
    play(harness, episode(0))
    harness.flush()
    workers = [multiprocessing.get_context("fork").Process(target=play, args=(harness, episode(n))) for n in (1, 2, 3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(30)
    assert rows(tmp_path / "home", "SELECT count(*) AS n FROM steps GROUP BY episode") == [{"n": 5}] * 4


def test_the_control_group_takes_whole_episodes_even_if_all_open_alike(home):
    harness = Harness(home, {"tools": {"read_only": ["get_*", "find_*"]}, "control": 0.5})
    local = []
    for n in range(200):
        messages = json.loads(json.dumps(episode(900)).replace('"call_find', f'"call_{n}_find'))
        local.append(sum(verdict.local for verdict in play(harness, messages)))
    harness.flush()
    assert set(local) == {0, 3}
    assert 60 < local.count(0) < 140
    assert run_json("status", "--home", home)["journal"]["control_episodes"] == local.count(0)


def test_another_replica_keeps_an_episode_in_the_control_group(home):
    settings = {"tools": {"read_only": ["get_*", "find_*"]}}
    first = Harness(home, settings | {"control": 1.0})
    first.after_llm(first.before_llm(request(2)), completion(episode(900)[2]))
    first.flush()
    assert Harness(home, settings).before_llm(request(4)).reason == "control"
