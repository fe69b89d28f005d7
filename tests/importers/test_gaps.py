"""Logs that lack part of the request: the model is live, or `learn` says why it is not."""

import json

import pytest

from jevharness import Harness
from tests.support import SYSTEM, TOOLS, completion, episode, request, run

LONG = SYSTEM + "".join(f" Shelf {'abcdefghij'[n // 10]}{'abcdefghij'[n % 10]} is kept in order." for n in range(100))
STEPS = (2, 4, 6, 8, 10)


def cut(text):
    return f"{text[:716]}... (litellm_truncated skipped {len(text) - 2047} chars) ...{text[-1331:]}"


def spend_log(number, step, system):
    messages = episode(number, system)
    sent = {"model": "gpt-4o", "messages": messages[:step], "tools": TOOLS}
    row = {"call_type": "acompletion", "model": "gpt-4o", "messages": {}}
    return row | {"proxy_server_request": sent, "response": completion(messages[step], id=f"{number}-{step}")}


def span(number, step):
    messages = episode(number)
    names = [{"type": "function", "name": tool["function"]["name"]} for tool in TOOLS]
    attributes = {
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": json.dumps(messages[:step]),
        "gen_ai.output.messages": json.dumps([messages[step]]),
        "gen_ai.tool.definitions": json.dumps(names),
    }
    return {"span_id": f"{number}-{step}", "trace_id": str(number), "attributes": attributes}


def learn(folder, make, *options):
    logs = folder / "logs.jsonl"
    logs.write_text("".join(json.dumps(make(number, step)) + "\n" for number in range(30) for step in STEPS))
    return run("learn", logs, "--read-only", "get_*,find_*", "--home", folder / "home", *options)


def is_live(folder, system=SYSTEM):
    return Harness(folder / "home", {"control": 0}).before_llm(request(system=system)).local


@pytest.mark.parametrize("is_cut", [False, True])
def test_spend_logs_are_live_unless_the_prompt_was_cut(tmp_path, is_cut):
    result = learn(tmp_path, lambda number, step: spend_log(number, step, cut(LONG) if is_cut else LONG))
    assert is_live(tmp_path, LONG) is not is_cut
    assert ("MAX_STRING_LENGTH_PROMPT_IN_DB" in result.stderr) is is_cut
    assert ("in shadow: the logs' prompt or tools are cut" in result.stdout) is is_cut


def test_spans_that_only_name_the_tools_are_live_with_the_schemas(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    learn(tmp_path, span, "--tools", tmp_path / "tools.json")
    assert is_live(tmp_path)


def test_without_the_schemas_learn_asks_for_them(tmp_path):
    result = learn(tmp_path, span)
    assert not is_live(tmp_path)
    assert "starts in shadow" in result.stdout and "--tools FILE" in result.stdout
