"""Fields, items and notes that a plain tool loop does not have."""

import json

import pytest

from jevharness import Harness
from jevharness.config import ProviderSettings
from jevharness.formats import format_of
from jevharness.formats.caveats import blocker_of
from jevharness.importers.bodies import parse_exchange
from tests.support import SYSTEM, completion, episode, play, request, rows, run, run_json, says, user
from tests.support.dialects import to_anthropic, to_responses

CHAT, RESPONSES, ANTHROPIC = request(), to_responses(request()), to_anthropic(request())
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
NOTE = {"role": "developer", "content": "Be brief."}


def with_item(item, at=99):
    return RESPONSES | {"input": [*RESPONSES["input"][:at], item, *RESPONSES["input"][at:]]}


def with_blocks(*blocks):
    asked, call, result = ANTHROPIC["messages"]
    return ANTHROPIC | {"messages": [asked, call | {"content": [*blocks, *call["content"]]}, result]}


def with_tool_field(asked, **fields):
    return asked | {"tools": [each | fields for each in asked["tools"]]}


PROVIDER_ONLY = {
    "moderation": RESPONSES | {"moderation": {"model": "m", "policy": {"input": {"mode": "block"}}}},
    "prompt_cache_options.prewarm": RESPONSES | {"prompt_cache_options": {"prewarm": True}},
    "pending.compaction_trigger": with_item({"type": "compaction_trigger"}),
    "pending.mcp_approval_response": with_item({"type": "mcp_approval_response", "approve": True}),
    "compaction": ANTHROPIC | {"compaction": {}},
    "max_tokens": ANTHROPIC | {"max_tokens": 0},
    "pending.server_tool_use": with_blocks(SEARCH),
    "tools.allowed_callers": with_tool_field(ANTHROPIC, allowed_callers=["code_execution_20260120"]),
    "guardrails": CHAT | {"extra_body": {"guardrails": ["pii"]}},
}
UNKNOWN = {
    "generate": RESPONSES | {"generate": False},
    "reasoning.tomorrow": RESPONSES | {"reasoning": {"effort": "low", "tomorrow": 1}},
    "tools.async": with_tool_field(RESPONSES, **{"async": True}),
    "tools.web_search": RESPONSES | {"tools": [*RESPONSES["tools"], {"type": "web_search"}]},
    "item.web_search_call": with_item({"type": "web_search_call", "id": "ws_1"}, at=1),
    "item.hologram": request(messages=[*episode(900)[:3], episode(900)[3] | {"content": [{"type": "hologram"}]}]),
}


@pytest.mark.parametrize("name", PROVIDER_ONLY)
def test_what_only_the_provider_can_answer_reaches_it_however_usual(home, name):
    asked = PROVIDER_ONLY[name]
    verdict = Harness(home).before_llm(asked)
    assert (verdict.reason, verdict.request) == ("request_forbids", asked)
    conversation = format_of(asked).parse(asked)
    assert blocker_of(conversation, ProviderSettings(harmless=[name]), usual=conversation.caveats).name == name


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_name_is_in_the_way_unless_it_was_usual(home, name):
    harness = Harness(home)
    verdict = harness.before_llm(UNKNOWN[name])
    harness.after_llm(verdict, OSError())
    harness.flush()
    assert verdict.reason == "unknown_field"
    assert run_json("status", "--home", home)["journal"]["blocked_by"] == {name: 1}
    assert blocker_of(format_of(UNKNOWN[name]).parse(UNKNOWN[name]), ProviderSettings(), usual={name}) is None


@pytest.mark.parametrize(
    "asked",
    [
        CHAT | {"temperature": 0, "user": "u", "metadata": {"a": "b"}, "n": 1, "logprobs": False, "novel": None},
        CHAT | {"api_key": "k", "timeout": 5, "extra_body": {"top_k": 3}, "max_completion_tokens": 500},
        RESPONSES | {"reasoning": {"effort": "low"}, "include": [], "prompt_cache_options": {"prewarm": False}},
        with_item({"type": "reasoning", "id": "rs_1", "summary": []}, at=1),
        with_tool_field(ANTHROPIC, allowed_callers=["direct"], cache_control={"type": "ephemeral"}),
        with_blocks({"type": "thinking", "thinking": "Hm.", "signature": "s"}),
    ],
)
def test_an_ordinary_request_is_still_answered(home, asked):
    assert Harness(home).before_llm(asked).local


def test_the_user_can_call_a_name_harmless(home):
    settings = {"tools": {"read_only": ["get_*"]}, "control": 0, "providers": {"harmless": ["generate"]}}
    assert Harness(home, settings).before_llm(UNKNOWN["generate"]).local


def test_caveats_survive_the_journal_the_export_and_the_importers(tmp_path):
    fields = {"model": "claude-sonnet-4-5", "thinking": {"type": "enabled"}, "novel": 1}
    harness = Harness(tmp_path / "first")
    play(harness, episode(1), **fields)
    harness.flush()
    exported = json.loads(run("export", "--home", tmp_path / "first").stdout)
    assert exported["caveats"] == ["claude_manual_thinking", "novel"]
    logged = parse_exchange(request(**fields), completion(says("Done."))).conversation
    assert sorted(logged.caveats) == exported["caveats"]
    assert "adaptive" in blocker_of(logged, ProviderSettings()).cure


def test_a_late_system_message_is_a_note_in_every_format():
    asked = request(messages=[*episode(900)[:4], NOTE])
    shapes = [
        asked,
        RESPONSES | {"input": [*RESPONSES["input"], NOTE]},
        ANTHROPIC | {"messages": [*ANTHROPIC["messages"], NOTE | {"role": "system"}]},
    ]
    for shape in shapes:
        conversation = format_of(shape).parse(shape)
        assert conversation.system == SYSTEM
        assert [message.role for message in conversation.messages] == ["user", "assistant", "tool", "system"]


def test_a_note_that_moves_with_each_request_leaves_one_episode_and_is_exported_in_place(tmp_path):
    harness = Harness(tmp_path)
    messages = [*episode(1), user("Thanks."), says("You are welcome.")]
    for upto in (2, 4, 6, 8, 10, 12):
        verdict = harness.before_llm(request(messages=[*messages[:upto], NOTE]))
        harness.after_llm(verdict, completion(messages[upto]))
    harness.flush()
    assert len(rows(tmp_path, "SELECT id FROM episodes")) == 1
    exported = json.loads(run("export", "--home", tmp_path).stdout)["messages"]
    assert (exported[0]["content"], exported[-2]) == (SYSTEM, {"role": "system", "content": "Be brief."})
