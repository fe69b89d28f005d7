import json
import os
from pathlib import Path

import pytest

from jevharness import Harness
from jevharness.importers import read_logs
from jevharness.storage.database import opened
from jevharness.storage.episodes import each_episode
from tests.support import TOOLS, completion, episode, play, request, run, run_json, says, user

JOURNAL = Path(".jevharness/journal.db")


def record(count):
    harness = Harness()
    for n in range(count):
        play(harness, episode(n))
    harness.flush()


def test_an_export_reads_back_as_the_journals_episodes():
    harness = Harness()
    hinted = [{"type": "function", "function": TOOLS[0]["function"] | {"annotations": {"readOnlyHint": True}}}]
    for handed_over in (request(tools=hinted, response_format={"type": "json_object"}), request(6, 1, tools=None)):
        harness.after_llm(harness.before_llm(handed_over), completion(says("Half an emoji: \ud83d")))
    use = {"type": "tool_use", "id": "t", "name": "get_loan", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Oh.", "is_error": True}
    verdict = harness.before_llm({"model": "claude", "messages": [user("Hi"), says([use]), user([result])]})
    harness.after_llm(verdict, {"content": [{"type": "text", "text": "Sorry."}]})
    for n in range(210):
        play(harness, [user(f"Hi {n}"), says("Hello")])
    harness.flush()
    assert run("export", "-o", "out.jsonl").stderr == "Wrote 213 episodes to out.jsonl.\n"
    exported = read_logs([Path("out.jsonl")], None, pytest.fail).episodes
    with opened(JOURNAL) as database:
        assert exported == list(each_episode(database))
    assert (exported[0].start, exported[0].conversation.tools["find_member"].read_only_hint) == (3, True)
    assert exported[0].conversation.output and exported[2].conversation.messages[2].flagged


def test_learning_from_an_export_is_learning_from_the_journal():
    record(30)
    Path("out.jsonl").write_text(run("export").stdout)
    exported, journal = (run_json("audit", *logs)["profiles"] for logs in (["out.jsonl"], []))
    assert exported == journal
    assert journal[0]["tools"]["get_loan"]["llm_calls_saved"] == 30


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_the_file_is_private_even_if_it_replaces_one_that_was_not():
    record(1)
    (path := Path("out.jsonl")).write_text("old")
    path.chmod(0o644)
    run("export", "-o", path)
    assert (path.stat().st_mode & 0o777, json.loads(path.read_text())["model"]) == (0o600, "gpt-4o")


def test_a_failed_export_leaves_the_old_file_and_no_draft():
    record(1)
    with opened(JOURNAL) as database:
        database.run("DROP TABLE histories")
    Path("out.jsonl").write_text("old")
    assert run("export", "-o", "out.jsonl").exit_code == 1
    assert (Path("out.jsonl").read_text(), sorted(os.listdir())) == ("old", [".jevharness", "out.jsonl"])


def test_export_needs_a_journal_and_never_overwrites_it():
    assert "has no journal" in run("export").stderr
    record(1)
    assert "cannot be replaced" in run("export", "-o", JOURNAL).stderr
    assert run("export").stdout.count("\n") == 1
