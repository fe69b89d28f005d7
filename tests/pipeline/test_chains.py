"""Responses conversations that continue by `previous_response_id`."""

import json
import shutil
import sqlite3
import subprocess
import sys
from base64 import urlsafe_b64decode
from contextlib import closing, nullcontext
from itertools import cycle

import openai
import pytest

from jevharness import Harness, wrap
from tests.support import episode, librarian, request
from tests.support.dialects import to_items, to_responses
from tests.support.interfaces import Interface, make_client, serving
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


def answering(reply):
    """The request that continues the first local step."""
    result = to_items([episode(900)[3] | {"tool_call_id": reply["output"][0]["call_id"]}])
    return to_responses(request()) | {"input": result, "previous_response_id": reply["id"]}


@pytest.mark.parametrize("way", ["chained", "chained streamed"])
def test_replicas_with_their_own_copies_of_the_home_carry_a_chain_on(provider, home, tmp_path, way):
    provider.answer = librarian.llm
    ask = Interface(way, provider.origin)
    clients = cycle([wrap(ask.client, shutil.copytree(home, tmp_path / name)) for name in "ab"])

    def ask_the_next_replica(asked):
        ask.client = next(clients)
        return ask(asked)

    assert gist(run_loop(ask_the_next_replica)) == gist(episode(900))
    assert (len(provider.received), provider.refusals) == (4, [])


def test_a_response_id_can_be_neither_read_nor_forged(home, tmp_path):
    replica = Harness(shutil.copytree(home, tmp_path / "replica"))
    reply = Harness(home).before_llm(to_responses(request(2))).reply
    assert b"reader900" not in urlsafe_b64decode(reply["id"][15:] + "==")
    assert "reader900" in str(replica.before_llm(answering(reply)).request["input"])
    forged = answering(reply | {"id": reply["id"][:50] + reply["id"][50:][::-1]})
    assert replica.before_llm(forged).request == forged


def test_a_chain_too_long_for_an_id_gets_no_local_step(home):
    opening = to_responses(request(2))
    opening["input"][0] = {"role": "user", "content": episode(900)[1]["content"] + " " * 40_000}
    assert Harness(home).before_llm(opening).reason == "long_chain"
    assert Harness(home).before_llm(opening | {"store": False}).local


def test_a_client_whose_write_has_failed_still_finds_the_chain(home):
    second = Harness(home)
    reply = Harness(home).before_llm(to_responses(request(2))).reply
    with closing(sqlite3.connect(home / "journal.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert not second.before_llm(to_responses(request(2, who=901))).local
        sent = second.before_llm(answering(reply | {"id": reply["id"][:14]})).request
    assert "previous_response_id" not in sent and len(sent["input"]) == 3


@pytest.mark.skipif(
    not hasattr(openai.OpenAI(api_key="k").responses, "compact"), reason="this SDK lacks those endpoints"
)
@pytest.mark.parametrize("proxied", [False, True])
def test_the_other_endpoints_know_local_ids(provider, home, proxied):
    with serving(provider.url, home) if proxied else nullcontext(provider.origin) as origin:
        client = make_client("responses", origin, False)
        client = client if proxied else wrap(client, home)
        reply = client.responses.create(**to_responses(request(2)))
        asked = {key: answering(reply.to_dict())[key] for key in ("model", "input", "previous_response_id")}
        assert client.responses.input_tokens.count(**asked).input_tokens == 3
        assert client.responses.compact(**asked).input_tokens == 3
        assert client.responses.input_tokens.count(model="gpt-4o", input=reply.output).input_tokens == 1
        assert client.responses.retrieve(reply.id) == reply
        assert [*client.responses.retrieve(reply.id, stream=True)][-1].response == reply
        assert provider.refusals == []
        provider.error = 404, {"error": {"message": "Not found."}}
        client.responses.delete(reply.id)
        with pytest.raises(openai.NotFoundError):
            client.responses.retrieve(reply.id)
