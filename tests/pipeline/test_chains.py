"""Responses conversations that continue by `previous_response_id`."""

import json
import subprocess
import sys

from jevharness import Harness, wrap
from tests.support import episode, librarian, request
from tests.support.dialects import to_items, to_responses
from tests.support.interfaces import Interface
from tests.support.librarian import gist, run_loop


def test_a_chain_survives_a_new_process_at_every_step(provider, home):
    script = """
import json, sys, jevharness, openai
client = jevharness.wrap(openai.OpenAI(base_url=sys.argv[1], api_key="k"), sys.argv[2])
print(client.responses.create(**json.load(sys.stdin)).model_dump_json())"""

    def send(body):
        from openai.types.responses import Response

        command = [sys.executable, "-c", script, provider.url, home]
        return Response.model_validate_json(subprocess.check_output(command, input=json.dumps(body), text=True))

    provider.answer, ask = librarian.llm, Interface("chained", provider.origin)
    ask.send = send
    assert gist(run_loop(ask)) == gist(episode(900))
    assert (len(provider.received), provider.refusals) == (2, [])


def test_a_local_response_is_on_disk_before_the_caller_sees_it(home):
    first = Harness(home).before_llm(to_responses(request(2))).reply
    result = to_items([episode(900)[3] | {"tool_call_id": first["output"][0]["call_id"]}])
    assert (
        Harness(home).before_llm(to_responses(request()) | {"input": result, "previous_response_id": first["id"]}).local
    )


def test_local_steps_after_a_real_response_continue_from_its_id(provider, home):
    provider.answer = librarian.llm
    ask = Interface("chained", provider.origin, lambda client: wrap(client, home))
    run_loop(lambda asked: ask(asked | {"tool_choice": "none"} if len(asked["messages"]) == 2 else asked))
    first, second, _ = provider.received
    assert "previous_response_id" not in first
    assert second["previous_response_id"] == next(iter(provider.responses))
    assert gist(provider.seen[1]["messages"]) == gist(episode(900)[:8])


def test_a_chain_that_began_elsewhere_passes_through(home):
    asked = to_responses(request(2)) | {"previous_response_id": "resp_elsewhere"}
    verdict = Harness(home).before_llm(asked)
    assert (verdict.reason, verdict.request) == ("unknown_chain", asked)


def test_no_local_response_is_given_that_could_not_be_stored(home):
    (home / "journal.db").write_bytes(b"not a database" * 99)
    harness = Harness(home)
    assert not harness.before_llm(to_responses(request())).local
    assert harness.before_llm(to_responses(request()) | {"store": False}).local


def test_switching_off_does_not_strand_a_chain(provider, home, monkeypatch):
    provider.answer = librarian.llm
    ask = Interface("chained", provider.origin, lambda client: wrap(client, home))

    def ask_then_switch_off(asked):
        message = ask(asked)
        monkeypatch.setenv("JEVHARNESS", "off")
        return message

    assert gist(run_loop(ask_then_switch_off)) == gist(episode(900))
    assert (len(provider.received), provider.refusals) == (4, [])


def test_a_reference_to_a_local_item_is_spelled_out(provider, plain, home):
    client, opening = wrap(plain, home), to_responses(request(2))
    (call,) = client.responses.create(**opening).output
    result = to_items([episode(900)[3] | {"tool_call_id": call.call_id}])
    items = [*opening["input"], {"type": "item_reference", "id": call.id}, *result]
    client.responses.create(**opening | {"input": items, "tool_choice": "none"})
    assert gist(provider.seen[0]["messages"]) == gist(episode(900)[:4])
