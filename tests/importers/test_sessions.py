"""Coding agents' sessions: compactions, rewinds, prompts, tools and usage."""

import pytest

from tests.importers.test_importers_formats import FUNCTIONS, as_anthropic, as_item, read
from tests.support import SYSTEM, episode, run_json, says, user
from tests.support.provider import zstd

LONG = "x" * 400_000


def claude_code(before, after, kept=None):
    def entries(messages, first, parent):
        for at, message in enumerate(map(as_anthropic, messages), first):
            links = {"sessionId": "s", "uuid": f"u{at}", "parentUuid": parent if at == first else f"u{at - 1}"}
            yield links | {"type": message["role"], "message": message | {"id": f"m{at}", "model": "gpt-4o"}}

    boundary = {"type": "system", "subtype": "compact_boundary", "sessionId": "s", "uuid": "b", "parentUuid": None}
    boundary["logicalParentUuid"] = f"u{len(before) - 1}"
    boundary["compactMetadata"] = {"preservedSegment": {"headUuid": f"u{kept}"}} if kept else {}
    return [*entries(before, 0, None), boundary, *entries([user("Summary."), *after], len(before), "b")]


def pi(before, after, kept=None):
    compaction = {"type": "compaction", "summary": "Summary.", "firstKeptEntryId": f"e{kept}"}
    said = [{"type": "message", "message": message | {"model": "gpt-4o"}} for message in (*before, *after)]
    entries = [*said[: len(before)], compaction, *said[len(before) :]]
    linked = (entry | {"id": f"e{at}", "parentId": f"e{at - 1}" if at else None} for at, entry in enumerate(entries))
    return [{"type": "session", "id": "s", "cwd": "/"}, *linked]


def line(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def items(*messages):
    return [line("response_item", **as_item(message)) for message in messages]


def count(total, prompt):
    usage = {"input_tokens": prompt, "cached_input_tokens": 10, "output_tokens": 5}
    return line("event_msg", type="token_count", info={"total_token_usage": total, "last_token_usage": usage})


def rollout(*records, name="s", **meta):
    opening = line("session_meta", id=name, base_instructions={"text": SYSTEM}, **meta)
    return [opening, line("turn_context", model="gpt-4o"), line("world_state"), *records]


def codex(before, after, kept=None):
    written = [line("event_msg", type="task_started"), *items(says("Summary."))]
    compacted = line("compacted", message="Summary.", replacement_history=[user("Summary.")])
    return rollout(*items(*before), *written, compacted, *items(*after))


@pytest.mark.parametrize("logged", [claude_code, pi, codex])
def test_a_session_is_one_episode_through_a_compaction(logged):
    [found] = read(logged(episode(1)[1:], episode(2)[1:]))
    messages = found.conversation.messages
    assert found.steps == (1, 3, 5, 7, 9, 12, 14, 16, 18, 20)
    assert list(found.views) == [12, 14, 16, 18, 20]
    assert found.views[14].of(messages[:14]) == list(messages[10:14])
    assert messages[10].text == "Summary."


@pytest.mark.parametrize("logged", [claude_code, pi])
def test_what_a_compaction_kept_stays_in_view(logged):
    [found] = read(logged(episode(1)[1:], episode(2)[1:], kept=7))
    messages = found.conversation.messages
    assert found.views[12].of(messages[:12]) == list(messages[7:12])


@pytest.mark.parametrize("logged", [claude_code, pi, codex])
def test_the_bill_stops_charging_for_what_was_compacted(logged):
    def dollars(turns):
        read(logged([user(LONG), says("Read.")], [user("More."), says("Done.")] * turns))
        return run_json("audit", "log")["bill"]["dollars_per_1000_episodes"]

    # Each of 20 more calls would cost half as much as the first, if it still read the long message from the cache.
    assert dollars(1) < dollars(21) < 1.1 * dollars(1)


def test_lookups_are_learned_and_saved_on_both_sides_of_a_compaction():
    def session(n):
        records = codex(episode(n)[1:], episode(n + 500)[1:])
        records[0]["payload"]["id"] = f"s{n}"
        return records

    read([record for n in range(40) for record in session(n)])
    found = run_json("audit", "log", "--read-only", "find_*,get_*")
    assert (found["episodes"], found["calls_saved"], found["wasted"]) == (40, 60, 0)
    assert 0 < found["bill"]["levers"]["lookups"]["bill_saved"] <= found["ceilings"]["lookups"]["bill_saved"]


def test_claude_code_gives_its_prompt_tools_and_usage():
    tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in FUNCTIONS]
    ask, reply, *_ = claude_code([user("Hi."), says("Hello.")], [])
    reply["message"]["usage"] = {"input_tokens": 4, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 6}
    shape = {"type": "api-request-shape", "sessionId": "s"}
    chore = shape | {"shape": {"system": "Name this session."}}
    [found] = read([ask, chore, shape | {"shape": {"system": SYSTEM, "tools": tools}}, reply])
    assert (found.conversation.system, len(found.conversation.tools)) == (SYSTEM, 4)
    assert [(call.step, call.usage.prompt, call.usage.cached) for call in found.billed] == [(1, 100, 90)]


def test_pi_gives_its_prompt_tools_usage_and_times():
    system = {"role": "system", "content": "", "sections": {"a": "One.", "b": "Two."}, "toolsAdded": FUNCTIONS}
    usage = {"input": 4, "output": 7, "cacheRead": 90, "cacheWrite": 6}
    records = pi([system, user("Hi."), says("Hello.") | {"usage": usage, "timestamp": 1767225600000}], [])
    records[3]["timestamp"] = "2026-01-01T00:00:02.5Z"
    [found] = read(records)
    assert (found.conversation.system, len(found.conversation.tools)) == ("One.\n\nTwo.", 4)
    assert [(call.step, call.usage, call.seconds) for call in found.billed] == [(1, (100, 90, 7), 2.5)]


@pytest.mark.parametrize("count_first", [False, True])
def test_codex_gives_each_reply_its_own_usage(count_first):
    records = items({"role": "developer", "content": "Be brief."}, episode(1)[1])
    for number, at in enumerate((2, 4, 6), 1):
        reply, counts = items(says("Looking."), *episode(1)[at : at + 2]), [count(number, 100 * number)] * 2
        records += counts + reply if count_first else reply + counts
    [found] = read(rollout(*records) * 2)
    assert found.conversation.system == f"{SYSTEM}\nBe brief."
    assert [(call.step, call.usage.prompt) for call in found.billed] == [(1, 100), (3, 200), (5, 300)]
    assert {(found.conversation.messages[at].text, len(found.conversation.messages[at].calls)) for at in (1, 3, 5)} == {
        ("Looking.", 1)
    }


def test_a_turn_that_codex_rolled_back_is_a_branch():
    def turn(text):
        return [line("event_msg", type="task_started"), *items(user(text), says(f"{text} Done."))]

    undo = line("event_msg", type="thread_rolled_back", num_turns=1)
    _, again = read(rollout(*turn("One."), *turn("Two."), undo, *turn("Three.")))
    assert [message.text for message in again.conversation.messages[::2]] == ["One.", "Three."]
    assert again.steps == (3,)


def test_a_fork_is_its_own_episode_of_the_same_task():
    parent = rollout(*items(user("One."), says("Done.")))
    fork = [line("session_meta", id="f", forked_from_id="s"), *parent, *items(user("Two."), says("Done too."))]
    assert [(each.id, each.task, len(each.steps)) for each in read(parent + fork)] == [("s", "s", 1), ("f", "s", 2)]


def test_a_rollout_that_codex_compressed_is_read(tmp_path):
    read(rollout(*items(*episode(1)[1:])))
    (tmp_path / "rollout.jsonl.zst").write_bytes(zstd.compress((tmp_path / "log").read_bytes()))
    assert run_json("audit", "rollout.jsonl.zst")["episodes"] == 1
