import asyncio
import json
import multiprocessing
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from jevharness import Harness
from tests.support import Always, completion, episode, play, request, rows, run, run_json, says, step, trusting, user
from tests.support.dialects import to_items, to_responses

pytestmark = pytest.mark.usefixtures("either_journal")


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
    workers = [multiprocessing.get_context("fork").Process(target=play, args=(harness, episode(n))) for n in (1, 2, 3)]
    for n in range(100, 200):
        play(harness, episode(n))
    for worker in workers:
        # The parent is still writing.
        time.sleep(0.03)
        worker.start()
    for worker in workers:
        worker.join(60)
    harness.flush()
    assert rows(tmp_path / "home", "SELECT count(*) AS n FROM steps GROUP BY episode") == [{"n": 5}] * 103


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
    settings = {"tools": {"read_only": ["get_*", "find_*"]}, "control": 0.05}
    first = Harness(home, settings | {"control": 1.0})
    first.after_llm(first.before_llm(request(2)), completion(episode(900)[2]))
    first.flush()
    assert Harness(home, settings).before_llm(request(4)).reason == "control"


def test_threads_and_async_tasks_lose_no_step_and_mix_none(tmp_path):
    harness = Harness(tmp_path / "home")

    async def converse(n):
        for upto in (2, 4, 6, 8, 10):
            verdict = await harness.abefore_llm(request(upto, who=n))
            await asyncio.sleep(0)
            harness.after_llm(verdict, completion(episode(n)[upto]))

    async def many(start):
        await asyncio.gather(*map(converse, range(start, start + 10)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: asyncio.run(many(start)), range(0, 40, 10)))
    harness.flush()
    assert rows(tmp_path / "home", "SELECT count(*) AS n FROM steps GROUP BY episode") == [{"n": 5}] * 40


@pytest.mark.parametrize("order", [(2, 0, 1, 3, 4), (4, 3, 2, 1, 0), (0, 3, 1, 4, 2), (1, 4, 0, 2, 3)])
def test_an_episode_served_by_several_replicas_is_one_whichever_writes_first(tmp_path, order):
    replicas = [Harness(tmp_path / "home") for _ in range(5)]
    verdicts = [replica.before_llm(request(2 + 2 * i, who=1)) for i, replica in enumerate(replicas)]
    for i in order:
        replicas[i].after_llm(verdicts[i], completion(episode(1)[2 + 2 * i]))
        replicas[i].flush()
    assert rows(tmp_path / "home", "SELECT start FROM episodes") == [{"start": 1}]
    assert run_json("explain", "last", "--home", tmp_path / "home")[0]["steps"] == 5


def test_odd_text_costs_no_step(tmp_path):
    harness = Harness(tmp_path / "home")
    with harness.episode("a\0b %s \ud83d"):
        play(harness, [user("nul \0, half \ud83d, 100% ?"), says("ok")], model="m\0")
    harness.flush()
    assert (
        json.loads(run("export", "--home", tmp_path / "home").stdout)["messages"][0]["content"]
        == "nul \0, half \ud83d, 100% ?"
    )


TABLES = "texts histories episodes steps links turns decisions labels outcomes".split()


def everything(home):
    files = b"".join(path.read_bytes() for path in home.glob("journal*"))
    return str([rows(home, f"SELECT * FROM {table}") for table in TABLES]) + str(files)


def eventful(harness, n):
    """An episode that leaves text in every table that holds any."""
    with harness.episode(f"ticket-{n}") as named:
        first = harness.before_llm(to_responses(request(2, who=n))).reply
        result = to_items([episode(n)[3] | {"tool_call_id": first["output"][0]["call_id"]}]) if first else None
        harness.before_llm(
            to_responses(request()) | {"input": result, "previous_response_id": first["id"]}
        ) if first else None
        play(harness, episode(n))
        harness.label(
            harness.decide("action", f"reader{n}@example.org", [f"mail reader{n}", "wait"]), f"mail reader{n}"
        )
        named.outcome(success=True)
    harness.flush()


def test_deleting_an_episode_really_deletes_its_text_and_nothing_else(home):
    harness = Harness(home)
    for n in (701, 702):
        eventful(harness, n)
    kept = run_json("explain", "ticket-702", "--home", home)
    assert run("prune", "--episode", "ticket-701", "--home", home).exit_code == 0
    assert not any(trace in everything(home) for trace in ("reader701", "M10701", "L-50701", "ticket-701"))
    assert run_json("explain", "ticket-702", "--home", home) == kept
    assert run("prune", "--episode", "ticket-701", "--home", home).exit_code == 1


def test_prune_keeps_what_is_recent_and_can_empty_the_journal(home):
    eventful(Harness(home), 701)
    assert run_json("prune", "--home", home) == {"deleted": 0}
    assert run_json("prune", "--days", 0, "--home", home) == {"deleted": 2}
    assert [rows(home, f"SELECT * FROM {table}") for table in TABLES] == [[]] * len(TABLES)


def test_old_episodes_go_by_themselves(home, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: now - 91 * 86_400)
        eventful(Harness(home), 701)
    eventful(Harness(home), 702)
    assert rows(home, "SELECT DISTINCT name FROM episodes") == [{"name": "ticket-702"}]


def hide_readers(text):
    return text.replace("reader", "someone")


@pytest.mark.parametrize("how", ["argument", "setting"])
def test_a_redaction_hook_sees_every_text_and_changes_no_verdict(home, how):
    settings = {
        "tools": {"read_only": ["get_*", "find_*"]},
        "control": 0,
        "journal": {"redact": "tests.storage.test_journal:hide_readers"},
    }
    harness = Harness(home, redact=hide_readers) if how == "argument" else Harness(home, settings)
    eventful(harness, 701)
    assert "reader" not in everything(home) and "someone701" in everything(home)
    assert rows(home, "SELECT sum(local) AS n FROM steps") == [{"n": 3}]


def test_if_the_redaction_hook_fails_nothing_is_stored_and_that_is_shown(home, caplog):
    harness = Harness(home, redact=lambda text: int(text))
    assert sum(verdict.local for verdict in play(harness, episode(701))) == 3
    harness.flush()
    assert "reader" not in everything(home) + caplog.text
    assert run_json("status", "--home", home)["dropped"] == 5


@pytest.mark.parametrize("card", [4111111111111111, 4111111111111111.0, [4111111111111111]])
def test_a_number_among_the_arguments_is_redacted_too(tmp_path, card):
    decider = Always(("get_loan", {"loan_id": card}))
    harness = Harness(tmp_path, trusting(), decider=decider, redact=partial(re.sub, r"\d{16}", "[card]"))
    play(harness, [user("Pay."), *step("pay", {}, "call_1", card=card, amount=12), says("Paid.")])
    harness.flush()
    assert "41111111" not in str(rows(tmp_path, "SELECT body FROM texts") + rows(tmp_path, "SELECT answer FROM steps"))
    call = json.loads(run("export", "--home", tmp_path).stdout)["messages"][1]["tool_calls"][0]
    assert json.loads(call["function"]["arguments"])["amount"] == 12
