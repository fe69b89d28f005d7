"""`audit` gives a useful answer even where little can be saved."""

from tests.support import STRING, episode, run, run_json, says, step, tool, user, write_logs


def test_each_lookup_is_reached_or_has_a_reason(tmp_path):
    def whole(n):
        opened = step("get_order", {"order": f"O{n}"}, order=f"O{n}")
        searched = step("find_text", [], words=f"{n * 7919:x} late")
        again = step("get_order", {"order": f"O{n}"}, "again", order=f"O{n}")
        return [user(f"Where is O{n}?"), *opened, *searched, *again, says("Here.")]

    tools = [tool("get_order", order=STRING), tool("find_text", words=STRING)]
    logs = write_logs(tmp_path / "logs.jsonl", map(whole, range(100, 140)), tools=tools)
    coverage = run_json("audit", logs)["coverage"]
    assert {name: share for name, share in coverage.items() if share} == {
        "lookups": 75,
        "reached": 25,
        "repeat": 25,
        "written": 25,
    }
    assert "75.0% of LLM calls are lookups" in run("audit", logs).stdout


def test_too_few_logs_still_show_the_lookups_and_blame_no_agent(tmp_path):
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(3)))
    assert run_json("audit", logs)["coverage"]["unread"] == 60
    assert "missed by jevharness" in run("audit", logs).stdout


def test_what_more_logs_or_more_waste_would_bring_is_what_they_do_bring(tmp_path):
    def whole(n):
        return [*episode(n)[:2], says("No.")] if n % 7 == 0 else [*episode(n)[:4], says("Found.")]

    logs = write_logs(tmp_path / "logs.jsonl", map(whole, range(100, 130)))
    (profile,) = run_json("audit", logs)["profiles"]
    more, looser = profile["with_more_tasks"][0], profile["with_more_waste"][0]
    assert min(more["calls_saved"], looser["calls_saved"]) > profile["calls_saved"] + 5
    larger = write_logs(tmp_path / "more.jsonl", map(whole, range(100, 100 + more["tasks"])))
    assert abs(run_json("audit", larger)["calls_saved"] - more["calls_saved"]) < 5
    (tmp_path / "jevharness.yaml").write_text(f"calibration: {{max_waste: {looser['max_waste']}}}")
    assert abs(run_json("audit", logs, "--home", tmp_path)["calls_saved"] - looser["calls_saved"]) < 1


def test_the_bill_counts_lookups_that_are_made_in_the_agents_own_order(tmp_path):
    def whole(n):
        return [user(f"Where is O{n}?"), *step("get_order", {"order": f"O{n}"}, order=f"O{n}"), says("Here.")]

    logs = write_logs(tmp_path / "logs.jsonl", map(whole, range(100, 140)), tools=[tool("get_order", order=STRING)])
    found = run_json("audit", logs)
    assert found["calls_saved"] == 50
    # Two of the 40 episodes are the control group.
    assert found["bill"]["levers"]["lookups"]["calls_saved"] == 47.5
    assert found["bill"]["recommended"] == "jevharness.wrap(client)"
