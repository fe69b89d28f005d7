"""The page, in a real browser, and `explain`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jevharness import Harness
from tests.support import episode, play, run, run_json, write_logs

HOSTILE = (
    "</summary><script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> {{7*7}} " + "w" * 300
)


@pytest.fixture
def used(home, provider):
    from jevharness import wrap
    from tests.support.interfaces import Interface
    from tests.support.librarian import llm, run_loop

    harness, provider.answer = Harness(home, {"tools": {"read_only": ["get_*", "find_*"]}, "control": 0.4}), llm
    ask = Interface("chat", provider.origin, lambda client: wrap(client, harness=harness))
    for n in range(30):
        with harness.episode(f"ticket-{n}") as named:
            run_loop(ask, n)
            named.outcome(success=True)
    play(harness, [episode(0)[0], {"role": "user", "content": HOSTILE}, {"role": "assistant", "content": HOSTILE}])
    harness.flush()
    return home


def test_money_comes_from_published_prices_or_your_own(used):
    def cost():
        return run_json("report", "--home", used)["measured"]["comparison"]["measures"]

    (used / "jevharness.yaml").write_text("prices: {gpt-4o: {input: 10, output: 100, cached: 1}}")
    assert cost()["cost"]["control"] == pytest.approx(5 * (40 * 10 + 60 * 1 + 7 * 100) / 1e6)
    assert cost()["cost_without_cache"]["jevharness"] == pytest.approx(2 * (100 * 10 + 7 * 100) / 1e6)
    (used / "jevharness.yaml").write_text("")
    assert 0 < cost()["cost"]["control"] < cost()["cost_without_cache"]["control"]


def test_replies_without_token_counts_never_count_as_free(used):
    harness = Harness(used, {"tools": {"read_only": ["get_*", "find_*"]}})
    for n in range(900, 905):
        play(harness, episode(n))
    harness.flush()
    assert list(run_json("report", "--home", used)["measured"]["comparison"]["measures"]) == ["llm_calls", "seconds"]


def test_the_page_can_leave_conversations_out_and_never_replaces_logs(used, tmp_path):
    run("report", "--home", used, "--episodes", 0)
    assert "example.org" not in Path("jevharness-report.html").read_text()
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(3)))
    assert run("audit", logs, "--html", logs).exit_code == 1
    assert len(logs.read_text().splitlines()) == 3
    assert run("audit", logs, "--html").exit_code == 0
    assert "No model" in Path("jevharness-audit.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["report", "audit"])
def test_the_page_in_a_browser(used, tmp_path, command):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    logs = [*map(episode, range(30)), [episode(0)[0], {"role": "user", "content": HOSTILE}, episode(0)[-1]]]
    given = ["--home", used] if command == "report" else [write_logs(tmp_path / "logs.jsonl", logs)]
    assert run(command, *given, "--html", "page.html").exit_code == 0
    with sync_playwright() as playwright:
        browser, backgrounds = playwright.chromium.launch(executable_path=chromium), set()
        for scheme, width in (("light", 1200), ("dark", 360)):
            page, fetched = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, fetched=fetched: fetched.append(request.url))
            page.goto((tmp_path / "page.html").as_uri())
            page.locator("summary", has_text="script").click()
            text = page.inner_text("body")
            assert HOSTILE in text and "LLM calls saved" in text and ("Live traffic" in text) == (command == "report")
            assert (page.title(), len(fetched), page.locator("script, img").count()) == (f"jevharness {command}", 1, 0)
            assert page.locator("svg").count() == (3 if command == "report" else 2)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_explain_shows_candidates_confidences_sources_and_rules(home):
    harness = Harness(home)
    with harness.episode("ticket-81"):
        verdicts = play(harness, episode(900))
        harness.decide("reflect", "It failed.")
    harness.flush()
    (listed,) = run("explain", "--home", home).stdout.splitlines()
    call_id = verdicts[1].reply["choices"][0]["message"]["tool_calls"][0]["id"]
    (shown,) = {
        run("explain", name, "--home", home).stdout for name in (listed.split()[0], "ticket-81", call_id, "last")
    }
    assert shown.count("LOCAL [accepted]") == 3 and shown.count("LLM [no_candidate]") == 2
    assert re.search(r'candidate get_member\({"member_id": "M10900"}\)\s+tool [01]\.\d\d, arguments [01]\.', shown)
    assert "member_id from the result of find_member, at member_id" in shown
    assert "a tool that nearly always comes first has not succeeded yet" in shown
    assert "reflect in shadow [no_model]" in shown
    assert run("explain", "nobody", "--home", home).exit_code == 1


def test_each_decision_is_one_span_and_one_count_without_users_text(home):
    script = """
import json, sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.support import *
from jevharness import Harness
harness = Harness(sys.argv[1])
spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with trace.get_tracer("host").start_as_current_span("agent"):
    play(harness, episode(900))
    harness.decide("reflect", "reader900")
counter = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0]
counts = {point.attributes["jevharness.reason"]: point.value for point in counter.data.data_points}
print(json.dumps([[(span.name, dict(span.attributes)) for span in spans.get_finished_spans() if span.parent], counts]))
"""
    shown = subprocess.check_output(
        [sys.executable, "-c", script, home], env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    )
    spans, counts = json.loads(shown)
    assert [name for name, _ in spans] == ["decide tool"] * 5 + ["decide reflect"]
    assert counts == {"accepted": 3, "no_candidate": 2, "no_model": 1}
    assert b"900" not in shown
