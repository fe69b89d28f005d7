"""`audit --verify`, against a loopback server whose LLM is a script."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from jevharness import is_local_id
from jevharness.cli import main
from tests.support import completion, episode, run, run_json, says, step, write_logs
from tests.support.office import OFFICE, errands
from tests.support.provider import require


def calls_in(chat):
    return [call for message in chat["messages"] for call in message.get("tool_calls") or ()]


def as_recorded(chat):
    number = int(re.search(r"reader(\d+)", chat["messages"][1]["content"])[1])
    made = [call["function"]["name"] for call in calls_in(chat)]
    steps = episode(number)[2::2]
    return next(s for s in steps if not s.get("tool_calls") or s["tool_calls"][0]["function"]["name"] not in made)


def has_local_steps(chat):
    return any(is_local_id(call["id"]) for call in calls_in(chat))


@pytest.fixture
def verify(provider, tmp_path):
    provider.answer = as_recorded
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(40)))
    return ["audit", logs, "--verify", "--base-url", provider.url, "--states", 12]


def rates(found):
    measures = found["verified"]["measures"]
    return {row["name"]: (row["recorded"]["percent"], row["served"]["percent"], row["is_worse"]) for row in measures}


def test_an_llm_that_behaves_as_replay_assumes_passes_and_the_page_says_so(verify, provider):
    found = run_json(*verify, "--yes", "--html", "audit.html")
    assert set(rates(found).values()) == {(0, 0, False)}
    assert 15 < found["verified"]["measures"][0]["served"]["high"] < 40
    assert found["verified"]["skipped"]["tokens"]["mean"] == 107
    assert found["verified"]["skipped"]["per_episode"] == 3
    assert (len(provider.seen), sum(map(has_local_steps, provider.seen))) == (27, 12)
    assert "did no worse than recorded" in Path("audit.html").read_text()
    assert "reader" not in Path("jevharness-verify.jsonl").read_text()
    assert not Path(".jevharness").exists()


def test_repeats_and_missing_writes_are_found(verify, provider):
    def distrustful(chat):
        if not has_local_steps(chat):
            return as_recorded(chat)
        return {"role": "assistant", "tool_calls": [calls_in(chat)[0] | {"id": "again"}]}

    provider.answer = distrustful
    found = rates(run_json(*verify, "--yes"))
    assert found["repeats"] == found["writes_differ"] == (0, 100, True)
    assert "did worse than recorded ones: next step" in run(*verify).stdout


def test_histories_that_the_provider_rejects_are_counted(verify, provider):
    provider.rule = lambda chat: require(not has_local_steps(chat), "foreign call id")
    assert rates(run_json(*verify, "--yes"))["rejected"] == (0, 100, True)


def test_a_wasted_call_is_sent_with_a_likely_result(verify, provider):
    logs = [episode(n) if n % 10 else [*episode(n)[:6], *episode(n)[8:]] for n in range(100)]
    write_logs(verify[1], logs)
    run_json(*verify, "--yes", "--states", 100)
    (wasted,) = (chat for chat in provider.seen if "reader10@" in json.dumps(chat) and has_local_steps(chat))
    assert json.loads(wasted["messages"][-1]["content"]) == {"loan_id": "L-50010", "status": "open"}


def test_narrowed_lists_are_sent_and_their_searches_answered(verify, provider):
    def searching(chat):
        names = [tool["function"]["name"] for tool in chat["tools"]]
        if "search_tools" in names and not any(call["id"] == "search" for call in calls_in(chat)):
            return step("search_tools", "", "search", query="rotate a record")[0]
        return says("Done.")

    provider.answer = searching
    write_logs(verify[1], errands(60), tools=OFFICE)
    found = run_json(*verify, "--yes", "--max-tools", 6)["verified"]
    assert (found["narrowed"], found["states"], found["hidden_calls"]) == (True, 12, 12)
    assert sum(len(chat["tools"]) <= 8 for chat in provider.seen) == 24


def test_nothing_is_sent_until_the_user_agrees(verify, provider):
    for answer in ("n\n", ""):
        refused = CliRunner().invoke(main, list(map(str, verify)), input=answer)
        assert (refused.exit_code, provider.received) == (1, [])
    assert f"27 requests to gpt-4o at {provider.url}" in refused.stderr
    assert CliRunner().invoke(main, list(map(str, verify)), input="y\n").exit_code == 0
    assert len(provider.received) == 27


def test_it_stops_before_the_cap_and_resumes_without_paying_twice(verify, provider):
    Path(".jevharness").mkdir()
    Path(".jevharness/jevharness.yaml").write_text("prices: {gpt-4o: {input: 0, output: 1000}}")
    stopped = run(*verify, "--yes", "--max-cost", 2.1)
    assert (stopped.exit_code, "higher --max-cost" in stopped.stderr, len(provider.received)) == (1, True, 8)
    assert "Verified on gpt-4o: 3 states" in stopped.stdout
    with Path("jevharness-verify.jsonl").open("a") as file:
        file.write('{"key":"cut sh')
    assert run_json(*verify, "--yes")["verified"]["dollars"] == pytest.approx(27 * 0.007)
    assert len(provider.received) == 27


def test_a_server_that_reports_no_usage_cannot_pass_the_cap(verify, provider):
    provider.script = lambda handler, _: handler.send(200, completion(says("Done.")))
    assert "higher --max-cost" in run(*verify, "--yes", "--max-cost", 0.1).stderr
    assert len(provider.received) == 4


def test_openais_key_goes_to_no_other_server(verify, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("HOUSE_KEY", "sk-house")
    run_json(*verify, "--yes", "--states", 1)
    run_json(*verify, "--yes", "--states", 2, "--key-env", "HOUSE_KEY")
    assert [headers["authorization"] for _, headers, _ in provider.raw] == ["Bearer none"] * 3 + ["Bearer sk-house"] * 2


def test_signatures_that_the_logs_lost_are_not_blamed_on_either_history(verify, provider):
    provider.rule = lambda chat: require(all("extra_content" in call for call in calls_in(chat)), "unsigned call")
    write_logs(verify[1], map(episode, range(40)), model="gemini-3-flash")
    assert rates(run_json(*verify, "--yes"))["rejected"] == (0, 0, False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("claude-sonnet-4-5", [], "Say where 'claude-sonnet-4-5' is served"),
        (None, [], "The logs name no LLM"),
        ("gpt-4o", [], "Set OPENAI_API_KEY"),
        ("gpt-4o", ["--base-url", "localhost:8080"], "is not a base URL"),
    ],
)
def test_an_unclear_destination_is_refused_before_learning(tmp_path, monkeypatch, model, options, message):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    result = run("audit", write_logs(tmp_path / "logs.jsonl", [episode(0)], model=model), "--verify", *options)
    assert result.exit_code != 0 and message in result.stderr


def test_another_file_is_not_taken_for_its_answers(verify, provider):
    before = verify[1].read_text()
    assert "does not hold answers" in run(*verify, "--yes", "--answers", verify[1]).stderr
    assert (verify[1].read_text(), provider.received) == (before, [])
