import gzip
import http.client
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from jevharness.proxy.server import Proxy, ProxySettings
from tests.formats.test_provider_rules import only_its_own_calls
from tests.support import episode, librarian, request, rows, run
from tests.support.interfaces import PROXIED, Interface, serving
from tests.support.librarian import gist, run_loop
from tests.support.provider import Provider, zstd


@pytest.fixture(scope="module")
def running(learned, tmp_path_factory):
    upstream = Provider()
    home = shutil.copytree(learned, tmp_path_factory.mktemp("proxy") / "home")
    with serving(upstream.url, home, "--max-body-mb", 1) as origin:
        yield upstream, origin
    upstream.stop()


@pytest.fixture
def upstream(running):
    running[0].reset()
    return running[0]


@pytest.fixture
def origin(running):
    return running[1]


def send(origin, method, path, body=None, /, **headers):
    connection = http.client.HTTPConnection(origin.removeprefix("http://"), timeout=60)
    connection.request(method, path, json.dumps(body, indent=3) if isinstance(body, dict) else body, headers)
    return connection.getresponse()


@pytest.mark.parametrize("way", PROXIED)
def test_an_unwrapped_client_saves_calls_by_changing_its_base_url(upstream, origin, way):
    upstream.answer = librarian.llm
    assert gist(run_loop(Interface(way, origin))) == gist(episode(900))
    assert (len(upstream.received), upstream.refusals) == (2, [])
    assert all("sk-secret" in str(headers) for _, headers, _ in upstream.raw)


def test_workers_share_chains_record_every_step_and_store_no_key(provider, home):
    provider.answer = librarian.llm
    with serving(provider.origin, home, "--workers", 2) as origin, ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda who: run_loop(Interface("chained streamed", origin), who), range(100, 108)))
    assert [*map(gist, done)] == [gist(episode(who)) for who in range(100, 108)]
    assert len(rows(home, "SELECT * FROM steps")) == 40
    assert not any(b"secret" in path.read_bytes() for path in home.glob("journal*"))


def test_a_request_that_is_passed_on_keeps_its_bytes_headers_and_query(upstream, origin):
    assert (
        send(origin, "POST", "/v1/chat/completions?api-version=1", request(10), authorization="Bearer k").status == 200
    )
    ((path, headers, body),) = upstream.raw
    assert (path, headers["authorization"]) == ("/v1/chat/completions?api-version=1", "Bearer k")
    assert body.decode() == json.dumps(request(10), indent=3)


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/models"), ("POST", "/v1/chat/completions")])
@pytest.mark.parametrize("status", [302, 401, 429, 500])
def test_errors_and_redirects_are_relayed_untouched(upstream, origin, method, path, status):
    upstream.error = (
        status,
        {"error": {"message": "no"}},
        {"retry-after": "7", "location": "/v1/other", "set-cookie": "a=b"},
    )
    for _ in range(2):
        response = send(origin, method, path, request(10) if method == "POST" else None)
        assert (response.status, response.headers["retry-after"], json.load(response)) == (
            status,
            "7",
            upstream.error[1],
        )
    assert [headers["cookie"] for _, headers, _ in upstream.raw] == [None, None]


def test_other_paths_and_unreadable_bodies_are_relayed(upstream, origin):
    assert json.load(send(origin, "GET", "/v1/models"))["data"] == [{"id": "gpt-4o"}]
    assert json.load(send(origin, "POST", "/embeddings", {"input": "x"}))["data"][0]["embedding"] == [0.5]
    assert send(origin, "POST", "/v1/chat/completions", "{not json").status == 400
    assert [path for path, *_ in upstream.raw] == ["/v1/models", "/v1/embeddings", "/v1/chat/completions"]


def test_streams_are_relayed_as_they_come_two_hundred_at_once(upstream, origin):
    upstream.flowing.clear()
    with ThreadPoolExecutor(20) as pool:
        streams = list(
            pool.map(lambda _: send(origin, "POST", "/v1/chat/completions", request(10, stream=True)), range(200))
        )
    assert all(b"assistant" in stream.readline() for stream in streams)
    upstream.flowing.set()
    assert all(stream.read().endswith(b"[DONE]\n\n") for stream in streams)


def test_nothing_is_sent_anywhere_but_the_upstream(upstream, origin, provider):
    other = provider.origin.removeprefix("http://")
    for target in (f"{provider.url}/models", f"//{other}/v1/models", f"/@{other}/", "/v1/../admin", "/v1/%2e%2e/admin"):
        send(origin, "GET", target, host=other, **{"x-forwarded-host": other}).read()
    assert provider.raw == []
    assert all(path.startswith("/v1/") and "admin" not in path for path, *_ in upstream.raw)


def test_a_web_page_cannot_reach_it_under_its_own_domain(upstream, origin):
    assert send(origin, "GET", "/v1/models", host="rebound.example").status == 403


def test_it_listens_on_loopback_only(origin):
    with socket.socket() as knock:
        assert knock.connect_ex(("127.0.0.2", int(origin.rpartition(":")[2]))) != 0


def test_a_body_over_the_limit_is_refused(upstream, origin):
    assert send(origin, "POST", "/v1/chat/completions", **{"content-length": str(2**30)}).status == 413
    response = send(origin, "POST", "/v1/files", iter([b"x" * 2**20, b"x"]))
    assert (response.status, b"--max-body-mb" in response.read(), upstream.raw) == (413, True, [])


def test_a_rejected_history_is_recovered(provider, home):
    provider.answer, provider.rule = librarian.llm, only_its_own_calls
    with serving(provider.url, home) as origin:
        assert gist(run_loop(Interface("anthropic streamed", origin))) == gist(episode(900))
    assert len(provider.refusals) == 2


def test_it_is_healthy_without_its_upstream_and_says_when_that_is_down(home):
    gone = Provider()
    gone.stop()
    with serving(gone.url, home) as origin:
        assert json.load(send(origin, "GET", "/healthz"))["status"] == "ok"
        response = send(origin, "POST", "/v1/chat/completions", request(10))
        assert (response.status, "could not be reached" in json.load(response)["error"]["message"]) == (502, True)


def test_a_bad_upstream_gives_one_message():
    result = run("serve", "--upstream", "api.openai.com")
    assert (result.exit_code, "must be an http or https URL" in result.stderr) == (1, True)


def test_a_large_request_is_answered_like_a_small_one(upstream, origin):
    asked = request()
    asked["messages"][1]["content"] += " " * 600_000
    assert Interface("chat", origin)(asked)["tool_calls"][0]["function"]["name"] == "get_member"
    assert upstream.received == []


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_request_is_answered_or_passed_on_as_it_came(upstream, origin, encoding, compress):
    def post(text):
        return send(origin, "POST", "/v1/chat/completions", compress(text.encode()), **{"content-encoding": encoding})

    assert post(json.dumps(request())).headers["x-jevharness"] == "local"
    assert post(json.dumps(request(10))).status == 200
    assert (upstream.received, upstream.raw[-1][1]["content-encoding"]) == ([request(10)], encoding)
    assert post(" " * 2**21).status == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example", "content-type": "text/plain"},
        {"origin": "null", "content-type": "application/json"},
        {"sec-fetch-site": "cross-site"},
        {"content-type": "text/plain"},
    ],
)
def test_what_a_web_page_sends_is_refused(upstream, origin, headers):
    assert send(origin, "POST", "/v1/chat/completions", request(10), **headers).status in (403, 415)
    assert upstream.raw == []


def in_process(provider, home, **settings):
    settings = {"upstream": provider.url, "home": str(home)} | settings
    return TestClient(Proxy(ProxySettings(**settings)).app, "http://127.0.0.1")


def test_a_page_that_the_user_names_is_served(provider, home):
    with in_process(provider, home, origins=["https://mine.example"]) as client:
        answer = client.post("/v1/chat/completions", json=request(), headers={"origin": "https://mine.example"})
    assert answer.headers["x-jevharness"] == "local"
    assert answer.headers["access-control-allow-origin"] == "https://mine.example"


@pytest.mark.parametrize("upto", [4, 10])
def test_a_key_that_the_upstream_refuses_gets_no_local_reply_and_teaches_nothing(provider, home, upto):
    provider.error = 401, {"error": {"message": "Bad key."}}
    with in_process(provider, home) as client:
        assert client.post("/v1/chat/completions", json=request(upto)).status_code == 401
    assert rows(home, "SELECT error FROM steps") == [{"error": "Rejected"}]
    assert rows(home, "SELECT * FROM episodes") == rows(home, "SELECT * FROM texts") == []


def test_beyond_loopback_a_key_must_have_bought_a_reply(provider, home):
    with in_process(provider, home, loopback=False) as client:
        answers = [
            client.post("/v1/chat/completions", json=request(), headers={"authorization": f"Bearer {key}"})
            for key in ("first", "first", "second")
        ]
    assert ["x-jevharness" in answer.headers for answer in answers] == [False, True, False]


@pytest.mark.parametrize("path", ["/v1/systemone", "/jevharness/outcome", "/v1/chat/completions"])
def test_the_servers_key_guards_its_own_endpoints_and_a_key_in_the_upstreams_url(provider, home, monkeypatch, path):
    settings = {"upstream": f"{provider.url}?key=lent", "deciders": ["learned"]}
    with in_process(provider, home, loopback=False, **settings) as client:
        assert client.post(path, json=request(10)).status_code == 401
    monkeypatch.setenv("JEVHARNESS_SERVE_KEY", "ours")
    with in_process(provider, home, **settings) as client:
        assert client.post(path, json=request(10), headers={"authorization": "Bearer other"}).status_code == 401
        assert provider.raw == []
        assert client.post(path, json=request(10), headers={"authorization": "Bearer ours"}).status_code != 401


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
@pytest.mark.parametrize("after_headers", [False, True])
def test_the_upstream_request_is_closed_when_its_caller_hangs_up(upstream, origin, path, after_headers):
    arrived = threading.Event()
    closed = threading.Event()

    def never_ends(handler, asked):
        if after_headers:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        arrived.set()
        if handler.connection.recv(1) == b"":
            closed.set()

    upstream.script = never_ends
    connection = http.client.HTTPConnection(origin.removeprefix("http://"))
    connection.request("POST", path, json.dumps(request(10, stream=True)))
    assert arrived.wait(30)
    response = connection.getresponse() if after_headers else connection
    response.close()
    connection.close()
    assert closed.wait(30)
