"""One conversation is one episode, in the journal and in logs, however its requests were trimmed."""

import json
import random
import re
import uuid
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevharness import Harness, wrap
from jevharness.formats import CHAT
from jevharness.importers import read_logs
from tests.support import (
    SYSTEM,
    TOOLS,
    Always,
    completion,
    episode,
    request,
    rows,
    run,
    run_json,
    says,
    step,
    tool,
    trusting,
    user,
)
from tests.support.dialects import to_responses
from tests.support.replies import responses_reply
from tests.support.trimming import IDS, TRIMMINGS, conversation, stubbed, whole, windowed


def exchanges(messages, trim=whole, **changes):
    return [
        (request(messages=trim(messages[:at]), **changes), completion(reply, id=uuid.uuid4().hex))
        for at, reply in enumerate(messages)
        if reply["role"] == "assistant"
    ]


def interleaved(conversations, chance):
    queues = [list(queue) for queue in conversations]
    while queues := [queue for queue in queues if queue]:
        yield chance.choice(queues).pop(0)


def send(harness, traffic):
    for asked, reply in traffic:
        harness.after_llm(harness.before_llm(asked), reply)
    assert harness.failures == {}


def exported(home):
    assert run("export", "--home", home, "-o", "export.jsonl").exit_code == 0
    return read_logs([Path("export.jsonl")], None, pytest.fail).episodes


def from_journal(traffic):
    home = uuid.uuid4().hex
    send(Harness(home), traffic)
    return exported(home)


def logged(traffic):
    lines = [json.dumps({"request": asked, "response": reply}) + "\n" for asked, reply in traffic]
    random.Random(0).shuffle(lines)
    Path("log.jsonl").write_text("".join(lines))
    return Path("log.jsonl")


def from_logs(traffic):
    return read_logs([logged(traffic)], None, pytest.fail).episodes


def histories(episodes):
    return sorted(found.conversation.messages for found in episodes)


def parsed(*conversations):
    return sorted(CHAT.parse({"messages": messages}).messages for messages in conversations)


both_ways = pytest.mark.parametrize("follow", [from_journal, from_logs])


@both_ways
@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("trim", TRIMMINGS)
def test_trimmed_conversations_that_are_alike_come_back_whole(follow, ids, trim):
    conversations = [conversation(who, IDS[ids]) for who in range(4)]
    found = follow(interleaved((exchanges(messages, trim) for messages in conversations), random.Random(1)))
    assert histories(found) == parsed(*conversations)
    assert {(len(each.steps), each.untraced) for each in found} == {(13, False)}
    assert len({each.task for each in found}) == 4


@both_ways
@settings(max_examples=15)
@given(size=st.integers(2, 9), ids=st.sampled_from(sorted(IDS)), chance=st.randoms(use_true_random=False))
def test_no_episode_holds_two_conversations_and_any_extra_one_is_marked(follow, size, ids, chance):
    conversations = [conversation(who, IDS[ids], turns=2) for who in range(3)]
    found = follow(interleaved((exchanges(each, partial(windowed, size=size)) for each in conversations), chance))
    assert all(len(set(re.findall(r"L-(\d)", str(each.conversation.messages)))) <= 1 for each in found)
    assert sum(not each.untraced for each in found) == 3


@both_ways
def test_a_long_conversation_is_followed_past_what_a_trail_holds(follow):
    for trim in (stubbed, partial(windowed, size=50)):
        conversations = [conversation(who, IDS["counted"], turns=12) for who in range(2)]
        found = follow(interleaved((exchanges(messages, trim) for messages in conversations), random.Random(1)))
        assert histories(found) == parsed(*conversations)


def test_logs_of_requests_alone_are_followed_too():
    messages = conversation(1)
    Path("log").write_text("".join(json.dumps(asked) + "\n" for asked, _ in exchanges(messages, stubbed)[::-1]))
    assert histories(read_logs([Path("log")], None, pytest.fail).episodes) == parsed(messages[:-1])


@both_ways
@pytest.mark.parametrize("trim", [whole, windowed])
def test_tools_and_prompt_may_change_in_mid_conversation(follow, trim):
    messages = conversation(1)
    reworded = [{"role": "system", "content": f"{SYSTEM} The member is verified."}, *messages[1:]]
    traffic = [
        *exchanges(messages, trim, tools=TOOLS[:3])[:4],
        *exchanges(messages, trim, tools=TOOLS[1:])[4:8],
        *exchanges(reworded, trim, tools=TOOLS[1:])[8:],
    ]
    (found,) = follow(traffic)
    assert (histories([found]), len(found.steps), len(found.conversation.tools)) == (parsed(messages), 13, 4)


@both_ways
def test_a_summary_that_the_same_client_wrote_does_not_break_the_episode(follow):
    messages = conversation(1)
    traffic = exchanges(messages, windowed)
    traffic.insert(7, (request(messages=[*messages[:15], user("Sum up.")]), completion(says("Two loans."), id="s")))
    assert parsed(messages)[0] in histories(follow(traffic))


@both_ways
def test_a_history_that_the_provider_compacted_is_followed_by_what_the_user_said(follow):
    traffic = []
    for who in range(2):
        before = to_responses(request(messages=[user(f"I am reader {who}.")]))
        items = [*before["input"], {"type": "compaction", "encrypted_content": "x"}, user("Go on.")]
        traffic += [
            (before, responses_reply(says("Hello."))),
            (before | {"input": items}, responses_reply(says("Ok."))),
        ]
    expected = ([user(f"I am reader {who}."), says("Hello."), user("Go on."), says("Ok.")] for who in range(2))
    assert histories(follow(traffic)) == parsed(*expected)


def wholly_summarised(messages):
    return messages if len(messages) < 10 else [messages[0], user("Summary of the conversation: loans."), *messages[9:]]


@pytest.mark.usefixtures("either_journal")
def test_a_name_holds_an_episode_together_when_nothing_else_is_left(tmp_path):
    harness = Harness(tmp_path)
    for attempt in range(2):
        with harness.episode("ticket"):
            send(harness, exchanges(conversation(attempt, turns=2), wholly_summarised))
    assert [(len(each.steps), each.task, each.untraced) for each in exported(tmp_path)] == [(7, "ticket", False)] * 2


def test_a_name_is_followed_through_any_summary_until_the_outcome_is_recorded(tmp_path):
    harness = Harness(tmp_path)
    with harness.episode("ticket") as named:
        for messages in ([user("Renew L-1.")], [user("Renew L-1."), user("You looked it up.")], [user("Thanks.")]):
            send(harness, exchanges([*messages, says("Ok.")]))
        named.outcome(success=True)
        send(harness, exchanges([user("Please renew L-1."), says("Ok.")]))
    assert [len(each.steps) for each in exported(tmp_path)] == [3, 1]


def test_what_cannot_be_traced_gives_no_figure_and_is_no_task(tmp_path):
    harness = Harness(tmp_path, trusting(control=0.5), decider=Always())
    for who in range(30):
        send(harness, exchanges(conversation(who, turns=2), wholly_summarised))
    assert run_json("report", "--home", tmp_path)["measured"]["comparison"]["measures"] == {}
    assert "Savings cannot be measured: 30 later parts" in run("status", "--home", tmp_path).stdout
    run("report", "--home", tmp_path)
    assert "Savings cannot be measured" in Path("jevharness-report.html").read_text()
    learned = run("learn", "--home", tmp_path, "--read-only", "get_*", "--json")
    assert "Left out 30 later parts" in learned.stderr
    assert json.loads(learned.stdout)["episodes"] == 30


@pytest.mark.usefixtures("either_journal")
def test_deleting_a_trimmed_episode_leaves_none_of_its_text(tmp_path):
    send(Harness(tmp_path), exchanges(conversation(1), windowed))
    assert run_json("explain", "last", "--home", tmp_path)[0]["steps"] == 13
    assert run_json("prune", "--days", 0, "--home", tmp_path) == {"deleted": 1}
    assert rows(tmp_path, "SELECT * FROM texts") == rows(tmp_path, "SELECT * FROM histories") == []


@pytest.mark.parametrize("trim", TRIMMINGS)
def test_an_episode_is_drawn_for_the_control_group_once(tmp_path, trim):
    replicas = [Harness(tmp_path, trusting(control=0.5), decider=Always()) for _ in range(2)]
    groups = set()
    for who in range(16):
        reasons = []
        for number, (asked, reply) in enumerate(exchanges(conversation(who, turns=3), trim)):
            verdict = replicas[number % 2].before_llm(asked)
            replicas[number % 2].after_llm(verdict, reply)
            reasons.append(verdict.reason == "control")
        groups.add(frozenset(reasons[1:]))
    assert groups == {frozenset([True]), frozenset([False])}


def test_a_call_that_is_out_of_sight_is_not_made_again(tmp_path):
    harness = Harness(tmp_path, trusting(), decider=Always(("get_loan", {"loan_id": "L-1-0"})))
    traffic = exchanges(conversation(1), windowed)
    send(Harness(tmp_path), traffic[:-1])
    assert "L-1-0" not in str(traffic[-1][0])
    assert harness.before_llm(traffic[-1][0]).reason == "repeat"


def test_learn_promises_only_what_the_trimmed_requests_can_get():
    def traffic(trim):
        for who in range(30):
            messages = episode(who)
            # The loan is named only in the first result, and is looked up after the second.
            messages[1] = user(f"Renew my loan. My email is reader{who}@example.org.")
            messages[3] |= {"content": json.dumps({"member_id": f"M{10_000 + who}", "loan": f"L-{50_000 + who}"})}
            messages[5] |= {"content": '{"active": true}'}
            yield from exchanges(messages, trim)

    audit = partial(run_json, "audit", "--read-only", "find_*,get_*")
    assert audit(logged(traffic(whole)))["calls_saved"] == 60
    assert audit(logged(traffic(stubbed)))["calls_saved"] <= 40


class Reader:
    """A decider that opens the loan which the last result names."""

    def propose(self, conversation):
        loans = re.findall(r'"loans": \["(.*?)"', conversation.messages[-1].text)
        return Always(*(("get_loan", {"loan_id": loan}) for loan in loans)).propose(conversation)


@pytest.mark.parametrize("trim", [whole, windowed, stubbed])
def test_the_measured_saving_agrees_with_the_count_at_the_llm(plain, provider, tmp_path, trim):
    harness = Harness(tmp_path, trusting(control=0.4), decider=Reader())
    client = wrap(plain, harness=harness)
    counts = []
    for who in range(40):
        recorded = conversation(who, turns=2 + who % 2)
        history = []
        provider.reset()
        for message in recorded:
            if message["role"] == "assistant":
                provider.answer = lambda _, reply=message: reply
                reply = client.chat.completions.create(**request(messages=trim(history)))
                message = reply.choices[0].message.model_dump(exclude_none=True)
            elif message["role"] == "tool":
                message = message | {"tool_call_id": history[-1]["tool_calls"][0]["id"]}
            history.append(message)
        counts.append((len(provider.received), sum(message["role"] == "assistant" for message in recorded)))
    treated = [(calls, steps) for calls, steps in counts if calls < steps]
    counted = 1 - sum(calls for calls, _ in treated) / sum(steps for _, steps in treated)
    compared = run_json("report", "--home", tmp_path)["measured"]["comparison"]
    assert (compared["episodes"], compared["control_episodes"]) == (len(treated), 40 - len(treated))
    calls = compared["measures"]["llm_calls"]
    assert abs(calls["saved"] - counted) <= calls["margin"] < 0.2


def handed_off(who):
    triage = [{"role": "system", "content": "You pass each request to the right colleague."}, episode(who)[1]]
    transfer = step("transfer_to_loans", {"assistant": "loans"}, IDS["random"](who, 0))
    loans = [*episode(who)[:2], *transfer, *episode(who)[2:]]
    return exchanges([*triage, transfer[0]], tools=[tool("transfer_to_loans"), *TOOLS[:2]]) + exchanges(loans)[1:]


@both_ways
def test_a_handoff_ends_one_agents_episode_and_starts_anothers(follow):
    found = follow(exchange for who in range(3) for exchange in handed_off(who))
    assert sorted((len(each.conversation.tools), len(each.steps)) for each in found) == [(3, 1)] * 3 + [(4, 5)] * 3


def test_a_handoff_is_no_waste():
    log = logged(exchange for who in range(40) for exchange in handed_off(who))
    profiles = run_json("audit", log, "--read-only", "find_*,get_*,transfer_*")["profiles"]
    assert sorted((each["episodes"], each["calls_saved"], each["wasted"]) for each in profiles) == [
        (40, 60, 0),
        (40, 100, 0),
    ]
