"""The manual's code runs, and its commands exist. The LLM is a script on loopback."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from openai import OpenAI

import jevharness
from jevharness.cli import main
from tests.support import TOOLS, completion, request, rows, run, run_json, says, step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("adapters/*/README.md"))]
# Their code needs a trained model or another harness. The tests of those cover the same calls.
NOT_RUN = {"training.md", "logs.md", "swe-agent", "mini-swe-agent"}


def blocks(page, *languages):
    return re.findall(rf"```({'|'.join(languages)})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(block):
    return [
        shlex.split(line, comments=True) for line in re.findall(r"^\$ (.+)", block.replace("\\\n", ""), re.MULTILINE)
    ]


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def llm(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    return provider


def what_the_reader_has():
    refund = {"name": "refund_payment", "description": "Refund a payment.", "inputSchema": {"type": "object"}}
    return {
        "jevharness": jevharness,
        "OpenAI": OpenAI,
        "client": OpenAI(),
        "harness": jevharness.Harness(),
        "request": request(),
        "reply": completion(says("Done.")),
        "send": lambda request: OpenAI().chat.completions.create(**request),
        "tools": [*TOOLS, refund],
        "state": "You are in a hall.",
        "ask_llm": lambda state, options: options[0],
        "CARD_NUMBER": re.compile(r"\d{16}"),
    }


@pages_with("python")
def test_python_examples_run(page, llm, monkeypatch):
    # Without the extra's model, which would have to be downloaded.
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    names = what_the_reader_has()
    for _, code in blocks(page, "python"):
        compiled = compile(code, str(page), "exec")
        if NOT_RUN.isdisjoint(page.relative_to(ROOT).parts):
            exec(compiled, names)
    assert names["harness"].failures == {}


@pages_with("console")
def test_commands_and_their_options_exist(page):
    for words in (words for _, block in blocks(page, "console") for words in commands(block)):
        for part in " ".join(map(shlex.quote, words)).split(" '|' "):
            program, *arguments = (word for word in shlex.split(part) if word != "&")
            command = main if program.rpartition("/")[2] == "jevharness" else None
            while isinstance(command, click.Group):
                command = command.get_command(click.Context(command), name := arguments.pop(0))
                assert command, name
            if command:
                command.make_context(name, arguments)


def test_getting_started_can_be_followed_from_an_empty_folder(llm):
    def answer(chat):
        last = chat["messages"][-1]
        order = re.search(r"A-\d+", last["content"])[0]
        return step("get_order", {}, order_id=order)[0] if last["role"] == "user" else says(f"{order} has shipped.")

    llm.answer, llm_calls = answer, []
    for language, block in blocks(ROOT / "docs" / "getting-started.md", "console", "python"):
        if language == "python":
            Path("agent.py").write_text(block)
        for program, *arguments in commands(block) if language == "console" else ():
            if program == "python":
                subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
                llm_calls.append(len(llm.received) - sum(llm_calls))
            elif program == "jevharness":
                result = run(*arguments)
                assert result.exit_code == 0, result.output
    assert llm_calls[0] == 60 and llm_calls[1] <= 38
    assert run_json("status")["mode"] == run_json("status", "--home", "trial")["mode"] == "live"
    assert len(rows(Path(".jevharness"), "SELECT id FROM episodes")) == 60
    assert json.loads(Path("shop.jsonl").read_text().splitlines()[0])["messages"]
    assert "exists" in run("demo", "--logs", "shop.jsonl").stderr
