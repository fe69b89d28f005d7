import json

import pytest
from openai import OpenAI

from jevharness import ConfigError, Harness, wrap
from tests.support import request, rows, run
from tests.support.interfaces import serving


def exported(home):
    return [json.loads(line) for line in run("export", "--home", home).stdout.splitlines()]


def test_clients_that_share_a_harness_each_name_their_agent(plain, tmp_path):
    harness = Harness(tmp_path, agent="front")
    front = wrap(plain, harness=harness)
    clients = [front, wrap(plain, harness=harness, agent="billing"), wrap(front, agent="refunds"), front]
    for who, client in enumerate(clients):
        client.chat.completions.create(**request(2, who))
    assert [line["agent"] for line in exported(tmp_path)] == ["front", "billing", "refunds", "front"]
    assert "(agent front)" in run("explain", "last", "--home", tmp_path).stdout


def test_the_proxy_takes_names_from_headers_and_keeps_them_from_the_upstream(provider, tmp_path):
    headers = {"x-jevharness-agent": "support", "x-jevharness-episode": "ticket-1"}
    with serving(provider.url, tmp_path) as origin:
        OpenAI(base_url=f"{origin}/v1", api_key="k", default_headers=headers).chat.completions.create(**request(2))
    assert rows(tmp_path, "SELECT agent, name FROM episodes") == [{"agent": "support", "name": "ticket-1"}]
    assert "jevharness" not in str(provider.raw[-1][1])


def test_a_name_that_is_not_text_is_refused(plain):
    with pytest.raises(ConfigError, match="must be a name"):
        wrap(plain, agent=object())
