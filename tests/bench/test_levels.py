"""`bench l1` and `bench l2`."""

import gzip
import json
import random
from pathlib import Path

import pytest
import yaml

from jevharness.bench.scores import score
from tests.support import TOOLS, episode, run, run_json, user, write_logs

SKY = {"type": "object", "properties": {"unit": {"enum": ["metric", "imperial"]}, "days": {"type": "array"}}}
OFFERED = [{"name": "weather", "parameters": SKY}, {"name": "news", "parameters": {}}]


def noise(seed):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices("abcdefghijklmnop", k=7)) for _ in range(6))


def case(text, gold, **fields):
    return {"messages": [user(text)], "tools": OFFERED, "gold": gold} | fields


def write_set(cases, name="mine"):
    folder = Path("sets", name)
    folder.mkdir(parents=True)
    (folder / "test.jsonl.gz").write_bytes(gzip.compress("".join(json.dumps(c) + "\n" for c in cases).encode()))
    return folder.parent


def plain_cases(count=240):
    """Half want the weather, a quarter the news, and a quarter no call."""
    for n in range(count):
        unit = ["metric", "imperial"][n % 8 < 4]
        answers = [{"weather": {"unit": [unit], "days": [[1, 2]], "language": ["", "en"]}}]
        yield [
            case(f"{noise(n)} pick weather in {unit}", ["weather"], answers=answers),
            case(f"{noise(n)} pick weather in {unit}", ["weather"], answers=answers),
            case(f"{noise(n)} pick news", ["news"]),
            case(f"{noise(n)} pick (none)", []),
        ][n % 4]


def asking(remote, kind="jev"):
    Path(".jevharness").mkdir()
    Path(".jevharness/jevharness.yaml").write_text(yaml.safe_dump(remote.settings(kind)))
    return "--decider", "remote"


def test_scores_are_those_worked_out_by_hand():
    found = score([1, 0.9, 0.6, 0.6], [True, True, True, False], [True, False, False, False], [1, 2, 3, 101])
    assert found == {
        "accuracy": 75,
        "calibration_error": 7.5,
        "delegated": 25,
        "latency_ms": 2.5,
        "latency_p99_ms": 98.06,
    }
    assert score([], [], [], []) == dict.fromkeys(found)


def test_l1_learns_tools_and_arguments_and_gives_the_baselines():
    found = run_json("bench", "l1", write_set(plain_cases()))
    (tool,), (argument,) = found["tables"].values()
    assert [tool[key] for key in ("set", "questions", "random", "majority", "accuracy")] == ["mine", 240, 33.3, 50, 100]
    assert tool["delegated"] > 90 and tool["wrong_if_delegated"] == 0 and tool["latency_ms"] > 0
    assert (argument["questions"], argument["random"], argument["accuracy"]) == (120, 50, 100)
    assert "such as lists and objects: 120." in " ".join(found["notes"])


@pytest.mark.parametrize("kin", ["wording", "source_id"])
def test_l1_never_trains_on_a_near_copy(kin):
    """The labels are random, so only a copy's label could give an answer away."""
    golds = random.Random(0).choices([["weather"], ["news"], []], k=60)
    cases = [
        case(f"{noise(n)} please" + "!" * copy, gold)
        if kin == "wording"
        else case(f"{noise(n)} {noise(f'{n} {copy}')}", gold, id=f"{n}.{copy}", source_id=f"{n}.0")
        for n, gold in enumerate(golds)
        for copy in range(4)
    ]
    found = run_json("bench", "l1", write_set(cases))
    assert "240 cases form 60 families" in found["notes"][0]
    assert found["tables"]["tool"][0]["accuracy"] < 55
    assert found["tables"]["tool"][0]["delegated"] == 0


@pytest.mark.parametrize("kind", ["jev", "logprobs"])
def test_l1_asks_a_named_decider_each_question_once(remote, kind):
    cases = [each | {"answers": []} for each in plain_cases(120)]
    (row,) = run_json("bench", "l1", write_set(cases), *asking(remote, kind))["tables"]["tool"]
    assert (row["accuracy"], row["calibration_error"], row["delegated"], len(remote.received)) == (100, 3, 100, 120)


def test_a_decider_that_is_sure_and_wrong_gets_nothing_delegated(remote):
    cases = [case(f"{noise(n)} pick news", ["news"] if n % 2 else []) for n in range(100)]
    (row,) = run_json("bench", "l1", write_set(cases), *asking(remote))["tables"]["tool"]
    assert (row["accuracy"], row["calibration_error"], row["delegated"]) == (50, 47, 0)


def test_l1_prints_and_writes_a_page_that_shows_names_as_text():
    result = run("bench", "l1", write_set(plain_cases(40), "<b>set"), "--html", "l1.html", "--limit", 30)
    page = Path("l1.html").read_text()
    assert "<td>&lt;b&gt;set</td><td>30</td>" in page and "<style>" in page
    for text in (result.stdout, page):
        assert "cross-validated" in text and "Majority" in text and "Used 30 of 40 tool questions" in text


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        (b"", [], "No questions in"),
        (b"{", [], "set.jsonl:1: Invalid JSON"),
        (b"\x1f\x8b\x08", [], "cannot be read"),
        ({"messages": [user("hi")], "tools": []}, [], "set.jsonl:1: gold: Field required"),
        (case("hi", ["sport"]), [], "gold names sport"),
        (case("hi", [], tools=[]), [], "No question offers a tool"),
        (case("hi", []), [], "too few different questions"),
        (case("hi", []), ["missing"], "missing cannot be read"),
        (case("hi", []), ["--decider", "oracle"], "There is no decider 'oracle'"),
        (case("hi", []), ["--html", "set.jsonl"], "is not an HTML file"),
    ],
)
def test_bad_input_gives_one_message(content, more, message):
    Path("set.jsonl").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    result = run("bench", "l1", "set.jsonl", *more)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert message in result.output


def test_a_failing_decider_gives_one_message(remote):
    remote.errors = [401] * 5
    result = run("bench", "l1", write_set(plain_cases(4)), *asking(remote))
    assert result.exit_code == 1 and "The decider 'remote' failed" in result.output


@pytest.mark.slow
def test_l1_beats_the_baselines_on_the_public_sets(shared):
    row = run_json("bench", "l1", shared / "decisions", "--limit", 1000)["tables"]["tool"][-1]
    assert row["accuracy"] > max(row["majority"], row["random"]) + 5


def test_l2_scores_tools_arguments_and_whole_lookups(tmp_path):
    found = run_json("bench", "l2", write_logs(tmp_path / "logs.jsonl", map(episode, range(40))))
    (tool, argument), (lookups,) = found["tables"].values()
    assert (tool["questions"], tool["random"], tool["accuracy"]) == (200, 20, 100)
    assert (argument["questions"], argument["accuracy"]) == (160, 100)
    # Three of an episode's five steps are lookups.
    assert (lookups["states"], lookups["delegated"], lookups["wrong_if_delegated"]) == (200, 60, 0)
    assert "Assumed read-only, from names and descriptions: find_member, get_loan, get_member" in found["notes"][-1]


def test_l2_delegates_only_declared_tools(tmp_path):
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(25)))
    found = run_json("bench", "l2", logs, "--read-only", "find_*")
    assert (found["read_only"], found["tables"]["lookups"][0]["delegated"]) == (["find_member"], 20)


def test_l2_asks_a_named_decider_for_whole_lookups(tmp_path, remote):
    def always_the_first(state, text, options):
        best = next((o for o in options if "@" in o or o == TOOLS[0]["function"]["name"]), options[0])
        return {option: float(option == best) for option in options}

    remote.judge = always_the_first
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(3)))
    (tool, argument), (lookups,) = run_json("bench", "l2", logs, *asking(remote))["tables"].values()
    assert (tool["accuracy"], argument["accuracy"]) == (20, 25)
    # Its later proposals are repeats, and three tasks prove no threshold.
    assert (lookups["proposals"], lookups["accuracy"], lookups["delegated"]) == (3, 100, 0)


def test_l2_says_when_logs_are_too_small(tmp_path):
    result = run("bench", "l2", write_logs(tmp_path / "logs.jsonl", map(episode, range(2))))
    assert result.exit_code == 1 and "too few tasks" in result.output
