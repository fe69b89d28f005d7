"""A model serves only the agent that it learned, and a changed agent earns its way back."""

import pytest

from jevharness import Harness
from tests.policy.test_safe_defaults import asks_first
from tests.support import STRING, SYSTEM, TOOLS, episode, learn, play, request, run_json, tool, write_logs

NEW_RULE = SYSTEM + " Never open a loan on a Sunday."


@pytest.mark.parametrize(
    "changes",
    [
        {"system": NEW_RULE},
        {"system": "You write poems."},
        {"model": "gpt-4o-mini"},
        {"tools": [*TOOLS[1:], tool("find_member", "Now it also bills them.", email=STRING)]},
        {"tools": [tool("get_weather", city=STRING)]},
    ],
)
def test_another_profile_passes_through_with_one_warning(home, changes, caplog):
    harness = Harness(home)
    assert not any(harness.before_llm(request(**changes)).local for _ in range(3))
    assert len(caplog.records) == 1
    assert harness.before_llm(request()).local


@pytest.mark.parametrize(
    "changes", [{"model": "gpt-4o-2024-08-06"}, {"model": "openai/gpt-4o"}, {"tools": TOOLS[::-1]}]
)
def test_aliases_and_the_order_of_tools_do_not_matter(home, changes):
    assert Harness(home).before_llm(request(**changes)).local


def test_two_dated_releases_are_two_llms(tmp_path):
    harness = Harness(learn(tmp_path, map(episode, range(30)), model="gpt-4o-2024-05-13"))
    assert harness.before_llm(request(model="gpt-4o")).local
    assert not harness.before_llm(request(model="gpt-4o-2024-08-06")).local


def test_dates_ids_and_parts_that_varied_are_allowed_for(tmp_path):
    def prompt(name, day="Monday, May 5, 2025 at 09:30", session="sess_00123", days=14):
        return f"Today is {day}. Session {session}. You are talking to {name}\n{SYSTEM} Loans last {days} days."

    names = ["Ann Lee", "Bo", "Cy Twombly", "Di Ng", "Ed"]
    harness = Harness(learn(tmp_path, (episode(n, prompt(names[n % 5])) for n in range(30))))

    def local(system):
        return harness.before_llm(request(system=system)).local

    assert local(prompt("Flo de la Rue", "2027-01-04T10:00:00Z", "0b1e6a52-7c1d-4f0e-9d3a-2f6c8e4b7a19"))
    assert not local(prompt("Bo", days=7))
    assert not local(prompt("Bo. Never open any loan for anyone."))
    assert not local(prompt("Bo") + " Ask first.")


def test_each_version_of_the_rules_needs_its_own_evidence(tmp_path):
    harness = Harness(learn(tmp_path, [*map(episode, range(40)), *(episode(n, NEW_RULE) for n in range(40, 43))]))
    assert harness.before_llm(request()).local
    assert not harness.before_llm(request(system=NEW_RULE)).local


def test_logs_of_two_agents_give_each_its_own_habits(tmp_path):
    careful = "Be wary: get the reader's consent prior to touching their records."
    harness = Harness(learn(tmp_path, [*map(episode, range(30)), *(asks_first(n, careful) for n in range(30, 60))]))
    assert harness.before_llm(request(6)).local
    assert harness.before_llm(request(4, system=careful)).local
    assert not harness.before_llm(request(6, system=careful)).local


def run_until_live(harness, make):
    for n in range(100, 200):
        verdicts = play(harness, make(n))
        harness.flush()
        if any(verdict.local for verdict in verdicts):
            return n - 100, [verdict.local for verdict in verdicts]
    return None


def test_a_changed_profile_goes_live_on_fresh_evidence_in_every_process(home):
    assert run_until_live(Harness(home), lambda n: episode(n, NEW_RULE)) == (20, [True, True, True, False, False])
    assert Harness(home).before_llm(request(system=NEW_RULE)).local
    assert Harness(home).before_llm(request()).local


def test_a_profile_whose_behaviour_changed_stays_in_shadow(home):
    assert run_until_live(Harness(home), lambda n: [*episode(n, NEW_RULE)[:2], episode(n)[-1]]) is None


def test_a_new_rule_to_ask_first_is_kept_after_going_live(home):
    _, local = run_until_live(Harness(home), lambda n: asks_first(n, NEW_RULE))
    assert local[:3] == [True, True, False]


def test_logs_without_prompt_or_schemas_end_in_calls_saved(tmp_path):
    home = learn(tmp_path, (episode(n)[1:] for n in range(40)), tools=None)
    assert run_json("status", "--home", home)["mode"] == "shadow"
    assert run_until_live(Harness(home), episode)[0] == 20
    assert run_json("status", "--home", home)["mode"] == "live"


def test_a_running_process_picks_up_a_new_model(tmp_path):
    home = tmp_path / "home"
    harness = Harness(home)
    assert harness.before_llm(request()).reason == "no_model"
    run_json("learn", write_logs(tmp_path / "l.jsonl", map(episode, range(30))), "--home", home, "--read-only", "[fg]*")
    assert harness.before_llm(request()).local
