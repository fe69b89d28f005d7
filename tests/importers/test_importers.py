"""Files, folding, duplicates, inferred schemas and limits."""

import gzip
import json
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevharness.conversation import is_local_id, new_local_id
from jevharness.errors import LogError
from jevharness.formats import CHAT
from jevharness.importers import read_logs
from jevharness.policy.arguments import fits_schema
from tests.support import TOOLS, completion, episode, request, run, says, step, user, write_logs

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=5,
)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def read(*contents):
    paths, problems = [Path(f"log{n}") for n in range(len(contents))], []
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else lines(content))
    return read_logs(paths, None, problems.append), problems


def named(count):
    return [request(11, n, id=str(n)) for n in range(count)]


def exchanges(messages, name, **changes):
    return [
        {"request": request(messages=messages[:at], **changes), "response": completion(reply, id=f"{name}-{at}")}
        for at, reply in enumerate(messages)
        if reply["role"] == "assistant"
    ]


@pytest.mark.parametrize(
    "written",
    [
        lambda records: gzip.compress(lines(records)),
        lambda records: b"\xef\xbb\xbf" + lines(records).replace(b"\n", b"\r\n\r\n"),
        lambda records: json.dumps(records).encode(),
        lambda records: json.dumps({"data": records, "cost": float("nan")}, indent=2).encode(),
        lambda records: b"[" + b",\n".join(lines(records).splitlines()) + b"]",
        lambda records: "".join(json.dumps(record, indent=1) for record in records).encode(),
    ],
)
def test_the_layout_of_a_file_does_not_matter(written):
    logs, problems = read(written(named(3)))
    assert ([(each.id, len(each.conversation.calls)) for each in logs.episodes], problems) == (
        [("0", 4), ("1", 4), ("2", 4)],
        [],
    )


def test_gzip_on_standard_input_is_read():
    command = [sys.executable, "-m", "jevharness", "audit", "-", "--json"]
    assert json.loads(subprocess.check_output(command, input=gzip.compress(lines(named(2)))))["episodes"] == 2


def test_a_folder_is_searched_and_what_is_not_a_log_is_reported(tmp_path):
    (tmp_path / "logs" / "may").mkdir(parents=True)
    write_logs(tmp_path / "logs" / "may" / "a.txt", map(episode, range(2)))
    (tmp_path / "logs" / "notes.md").write_text("one\ntwo\n")
    problems = []
    logs = read_logs([Path("logs")], None, problems.append)
    assert (len(logs.episodes), logs.skipped, problems) == (2, 0, [f"{Path('logs/notes.md')}: it is not a log"])
    (tmp_path / "logs" / "run.log").write_text("Started, at noon\nDone, at one\n")
    read_logs([Path("logs")], None, problems.append)
    assert problems[1:] == [f"{problems[0]}. The same goes for 1 more"]


@pytest.mark.parametrize("first", [b"Exported today", b'{"messages": [', b'{"messages": "cut', b"\xff", b"[" * 9999])
@pytest.mark.parametrize("count", [1, 3])
def test_a_broken_first_line_is_skipped(first, count):
    logs, problems = read(first + b"\n" + lines(named(count)))
    assert (len(logs.episodes), logs.skipped, problems[0][:7]) == (count, 1, "log0:1:")


@pytest.mark.parametrize(
    "whole",
    [lines(named(300)), gzip.compress(lines(named(300))), json.dumps(named(300)).encode()],
    ids=["lines", "gzip", "array"],
)
def test_a_file_that_is_cut_off_keeps_what_came_before(whole):
    logs, problems = read(whole[: len(whole) * 9 // 10 + 7])
    assert [each.id for each in logs.episodes[:250]] == [*map(str, range(250))]
    assert "cut off" in problems[-1]


def test_an_unknown_format_gets_the_list_of_known_ones():
    Path("table.json").write_text('[{"name": "a"}]')
    result = run("audit", "table.json")
    assert result.exit_code == 1
    assert all(name in result.stderr for name in ("table.json", "LiteLLM", "Langfuse", "Claude Code", "tau-bench"))


def test_a_trace_without_llm_calls_says_so():
    with pytest.raises(LogError, match=r"OpenTelemetry.*with their inputs and outputs"):
        read([{"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1", "name": "GET"}]}]}]}])


@pytest.mark.parametrize(("start", "filler", "cause"), [(b'["', b"a", "over the limit"), (b"[\n", b"[", "nested")])
def test_a_document_past_the_limits_is_refused(start, filler, cause):
    with pytest.raises(LogError, match=cause):
        read(gzip.compress(start + filler * 65_000_000, 1))


@settings(max_examples=30)
@given(st.data())
def test_interleaved_conversations_that_open_alike_fold_in_any_order(data):
    greeting = [user("Hi"), says("Hello")]
    lengths = data.draw(st.lists(st.sampled_from([0, 3, 7, 11]), min_size=1, max_size=4))
    conversations = [greeting + episode(n)[1:length] for n, length in enumerate(lengths)]
    records = [record for n, messages in enumerate(conversations) for record in exchanges(messages, n)]
    repeats = data.draw(st.lists(st.sampled_from(records), max_size=3))
    logs, _ = read(data.draw(st.permutations(records + repeats)))
    expected = sorted(CHAT.parse({"messages": messages}).messages for messages in conversations)
    assert sorted(each.conversation.messages for each in logs.episodes) == expected
    assert (sum(len(each.steps) for each in logs.episodes), logs.duplicates) == (len(records), len(repeats))


def test_a_reply_that_was_retried_or_failed_is_no_episode():
    records = exchanges(episode(1), "a")
    abandoned = records[2] | {"response": completion(says("One moment."), id="lost")}
    failed = records[3] | {"response": {"error": {"message": "overloaded"}}}
    logs, problems = read([*records[:2], abandoned, failed], records[2:])
    assert ([each.steps for each in logs.episodes], problems) == ([(1, 3, 5, 7, 9)], [])


def test_an_agent_that_takes_over_has_only_its_own_steps():
    logs, _ = read(
        exchanges(episode(1), "a", tools=TOOLS[:3])[:2]
        + exchanges(episode(1, "You renew loans."), "b", tools=TOOLS[3:])[2:]
    )
    assert [(len(each.conversation.tools), each.steps) for each in logs.episodes] == [(3, (1, 3)), (1, (5, 7, 9))]


def test_a_call_that_comes_back_as_text_keeps_its_result():
    first = exchanges(episode(1)[:3], "a")
    second = exchanges([*episode(1)[:2], says("Called find_member."), user("Found M1."), says("Done.")], "a")[1:]
    [found] = read([record | {"trace_id": "t"} for record in first + second])[0].episodes
    assert [(found.conversation.messages[at].text, call.name) for at, call in found.conversation.answers.items()] == [
        ("Found M1.", "find_member")
    ]


def test_a_chain_without_its_beginning_is_reported():
    orphan = {"request": {"previous_response_id": "gone", "input": "More."}, "response": {"id": "r", "output": []}}
    logs, problems = read([*named(1), orphan])
    assert (len(logs.episodes), problems) == (1, ["log0:2: it continues a response that is not in the logs"])


def test_duplicates_count_once_but_twins_with_their_own_ids_do_not():
    twins = [request(11, 1, id="a"), request(11, 1, id="b")]
    logs, _ = read(twins, twins, [request(11, 1), request(6, 1, id="a")], exchanges(episode(1), "c"))
    assert [(each.id, len(each.steps)) for each in logs.episodes] == [("a", 5), ("b", 5)]
    assert "Ignored 2 duplicates" in run("audit", "log0", "log1").stderr


def test_results_without_ids_are_paired_by_name_and_local_ids_survive():
    local = new_local_id()
    both = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": "{}"}} for name in "xy"]}
    results = [{"role": "tool", "name": name, "content": name} for name in "yx"]
    [found] = read([{"messages": [user("Go."), both, *results, *step("z", "z", local)]}])[0].episodes
    answers = found.conversation.answers
    assert [(found.conversation.messages[at].text, call.name) for at, call in answers.items()] == [
        *zip("yxz", "yxz", strict=True)
    ]
    assert [call.id for call in found.conversation.calls if is_local_id(call.id)] == [local]


def test_each_agent_gets_one_inferred_toolset():
    library = [{"messages": episode(n)[: 4 + 2 * n]} for n in range(3)]
    prompt = {"role": "system", "content": "Forecast tomorrow's weather wherever people ask."}
    weather = {"messages": [prompt, user("Oslo?"), *step("forecast", "Rain", city="Oslo", days=2)]}
    toolsets = [each.conversation.tools for each in read([*library, weather])[0].episodes]
    assert [list(each) for each in toolsets] == [["find_member", "get_loan", "get_member"]] * 3 + [["forecast"]]
    assert toolsets[3].inferred
    assert toolsets[3]["forecast"].parameters["properties"] == {"city": {"type": "string"}, "days": {"type": "integer"}}


@settings(max_examples=50)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), JSON), min_size=1, max_size=4))
def test_every_logged_call_fits_its_inferred_schema(calls):
    records = [{"messages": [user("Go."), *step("act", "ok", f"c{n}", **each)]} for n, each in enumerate(calls)]
    [tool] = read(records)[0].episodes[0].conversation.tools.values()
    assert all(fits_schema(tool, each) for each in calls)
    assert not fits_schema(tool, calls[0] | {"unseen": 1})


KEYS = """messages request response input output model tools id type role content message sessionId spanId traceId
attributes run_type inputs outputs call_type traj task_id history trajectory tool_calls choices data""".split()
WORDS = st.sampled_from(["user", "assistant", "tool", "message", "llm", "GENERATION", "{}", "\ud83d", 1, None])


@given(
    st.recursive(WORDS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner), max_leaves=15)
)
def test_no_record_costs_the_rest_of_the_file(record):
    with suppress(LogError):
        read([record])
    assert "0" in [each.id for each in read([record, *named(1)])[0].episodes]


def test_past_the_limit_the_same_tasks_are_kept_in_any_order(monkeypatch):
    monkeypatch.setattr("jevharness.importers.sample.MAX_EPISODES", 10)
    records = [each | {"task_id": n // 2} for n, each in enumerate(named(40))]
    forwards, backwards = read(records)[0], read(records[::-1])[0]
    assert forwards.episodes == backwards.episodes[::-1]
    assert (len({each.task for each in forwards.episodes}), forwards.left_out) == (5, 30)
    assert "left out 30" in run("audit", "log0").stderr


@pytest.mark.parametrize("layout", ["episodes", "requests", "document"])
def test_memory_does_not_grow_with_the_file(monkeypatch, layout):
    monkeypatch.setattr("jevharness.importers.sample.MAX_EPISODES", 10)

    def peak(count):
        episodes = ([user(f"{n} " + "a" * 50_000), says("Done.")] for n in range(count))
        records = [
            exchanges(each, n)[0] if layout == "requests" else {"id": n, "messages": each}
            for n, each in enumerate(episodes)
        ]
        Path("log").write_bytes(
            json.dumps({"data": records}, indent=1).encode() if layout == "document" else lines(records)
        )
        tracemalloc.start()
        try:
            assert read_logs([Path("log")], None, pytest.fail).left_out == count - 10
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(800) < 1.2 * peak(200)
