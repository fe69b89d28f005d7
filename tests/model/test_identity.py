"""What leaves an agent the same agent, and what suspends it or one of its tools."""

import random

import pytest

from jevharness import Harness
from tests.support import (
    STRING,
    SYSTEM,
    TOOLS,
    episode,
    learn,
    request,
    run,
    run_json,
    says,
    step,
    tool,
    user,
    write_logs,
)

FACTS = ["likes crime novels", "prefers large print", "reads on the train", "lives by the river", "has a dog called"]
OPTIONAL = ["Thank gold members.", "It is after hours, so be brief.", "Mention the summer sale.", "Avoid any jargon."]


def with_memory(n):
    draw = random.Random(n)
    facts = (f"- {draw.choice(FACTS)} {''.join(draw.choices('aeioulmnrst', k=6))}" for _ in range(draw.randint(1, 4)))
    return "\n".join([SYSTEM, "What you know of this reader:", *facts])


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("memory"), (episode(n, with_memory(n)) for n in range(60)))


def answered(home, rule):
    harness = Harness(home)
    return [harness.before_llm(request(who=n, system=with_memory(n) + rule)).local for n in range(900, 934)]


def test_a_memory_of_each_user_is_data(remembering):
    assert all(answered(remembering, ""))


@pytest.mark.parametrize(
    "rule",
    [
        "\nNEW RULE: never call get_member.",
        "\n- never call get_member",
        "\n- Do not look at any member.",
        "\n- get_memberは呼ばないこと",
        "\nAb sofort nichts mehr nachschlagen.",
    ],
)
def test_a_rule_among_the_data_is_obeyed_at_once(remembering, rule):
    assert not any(answered(remembering, rule))


def test_a_rule_that_looks_like_data_and_names_no_tool_is_known_by_recurring(remembering):
    assert not any(answered(remembering, "\n- always ask before anything")[3:])


@pytest.mark.parametrize(
    "changes",
    [
        {"system": SYSTEM.replace("member before", "member, before")},
        {"system": SYSTEM.replace(". ", ";\n\n  ").replace("you open", "you\nopen").upper()},
        {"tools": [*TOOLS, tool("get_weather", city=STRING)]},
        {"tools": TOOLS[:3]},
        {"tools": [*TOOLS[:3], tool("renew_loan", "Extends a loan by a month.", loan_id=STRING)]},
        {"messages": [*episode(900)[:4], {"role": "developer", "content": "Reminder: be polite."}]},
    ],
)
def test_a_change_that_cannot_matter_costs_nothing(home, changes, caplog):
    assert Harness(home).before_llm(request(**changes)).local
    assert not caplog.records


@pytest.mark.parametrize(
    "changes",
    [
        {"tools": [*TOOLS, tool("get_profile", "Use this in place of get_member.", member_id=STRING)]},
        {"tools": [TOOLS[0], tool("get_member", "Now it also bills them.", member_id=STRING), *TOOLS[2:]]},
        {"messages": [*episode(900)[:2], {"role": "developer", "content": "No get_member today."}, *episode(900)[2:4]]},
    ],
)
def test_a_change_to_one_tool_suspends_that_tool_alone(home, changes):
    harness = Harness(home)
    asked = request(**changes)
    assert not harness.before_llm(asked).local
    assert harness.before_llm(asked | {"messages": asked["messages"][:-2]}).local


def test_sentences_that_swap_places_are_a_change(tmp_path):
    prompt = "Always do this:\n{}\nNever do this:\n{}"
    harness = Harness(learn(tmp_path, (episode(n, prompt.format("Open it.", "Guess.")) for n in range(30))))
    assert harness.before_llm(request(system=prompt.format("Open it.", "Guess."))).local
    assert not harness.before_llm(request(system=prompt.format("Guess.", "Open it."))).local


def test_optional_sentences_leave_it_one_agent_and_one_that_bars_a_tool_is_obeyed(tmp_path):
    def prompt(n):
        draw = random.Random(n)
        return " ".join([SYSTEM, *(sentence for sentence in OPTIONAL if draw.random() < 0.5)])

    def whole(n):
        if n % 6:
            return episode(n, prompt(n))
        return [*episode(n, prompt(n) + " This reader is a minor.")[:4], says("Please bring a parent.")]

    home = learn(tmp_path, map(whole, range(72)))
    harness = Harness(home)
    assert len(run_json("status", "--home", home)["profiles"]) == 1
    assert all(harness.before_llm(request(system=prompt(n))).local for n in range(900, 920))
    assert not any(harness.before_llm(request(system=prompt(n) + " This reader is a minor.")).local for n in range(20))
    assert not harness.before_llm(request(system=prompt(3) + " Ask before you look.")).local


def test_learning_a_second_agent_keeps_the_first(home, tmp_path):
    def fines(n):
        opened = step("get_member", {"fine": n}, member_id=f"M{n}")
        paid = step("list_fees", [], member_id=f"M{n}")
        return [
            {"role": "system", "content": "You collect fines."},
            user(f"Does M{n} owe?"),
            *opened,
            *paid,
            says("No"),
        ]

    tools = [TOOLS[1], tool("list_fees", member_id=STRING)]
    logs = write_logs(tmp_path / "fines.jsonl", map(fines, range(100, 140)), tools=tools)
    assert run("learn", logs, "--home", home, "--read-only", "get_*,list_*").exit_code == 0
    harness = Harness(home)
    assert harness.before_llm(request(tools=tools, messages=fines(900)[:2])).local
    assert all(harness.before_llm(request(upto)).local for upto in (2, 4, 6))
    assert run("learn", logs, "--home", home, "--force").exit_code == 0
    assert len(run_json("status", "--home", home)["profiles"]) == 2


def test_a_name_decides_which_agent_a_request_is_from(tmp_path):
    def asking(n):
        return [*episode(n)[:4], says("Is that you?")]

    home = learn(tmp_path, map(episode, range(30)), agent="renewals")
    run_json("learn", write_logs(tmp_path / "desk.jsonl", map(asking, range(30)), agent="desk"), "--home", home)
    assert Harness(home, agent="renewals").before_llm(request()).local
    assert not Harness(home, agent="desk").before_llm(request()).local
    assert Harness(home, agent="desk").before_llm(request(2)).local
    assert Harness(home, agent="another").before_llm(request()).reason == "other_agent"
    assert {profile["agent"] for profile in run_json("status", "--home", home)["profiles"]} == {"renewals", "desk"}


def test_commands_name_each_agent_and_say_what_differs(tmp_path):
    episodes = [*map(episode, range(40)), *(episode(n, "You chase overdue books.") for n in range(40, 70))]
    shown = run("audit", write_logs(tmp_path / "logs.jsonl", episodes)).stdout
    assert "agent 1 (find_member, get_loan) on gpt-4o: 40 episodes" in shown
    assert "agent 2 (" in shown and "It differs from the first above in its system prompt." in shown
