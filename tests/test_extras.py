"""Each extra, installed alone at its newest versions and used once. Together, one can hold back another's packages."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import episode, write_logs

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys() - {"dev"}
CPU_TORCH = "torch==2.13.0"
pytestmark = pytest.mark.slow

COMMAND = """
import subprocess, sys
def command(line):
    subprocess.run([sys.executable, "-m", "jevharness", *line.split()], check=True)
"""
DECIDE = """
harness = jevharness.Harness(config={"points": {"action": point}, "deciders": {"mine": decider}})
assert harness.decide("action", "It rains.", ["umbrella", "hat"]).probabilities, harness.failures
"""
USES = {
    "agentdojo": "command('bench agentdojo --suite banking --tasks 4')",
    "anthropic": """
import anthropic
client = jevharness.wrap(anthropic.Anthropic(base_url=provider.removesuffix("/v1"), api_key="none"))
assert client.messages.create(model="claude", max_tokens=9, messages=messages).content
command("explain last")
""",
    "bench": "command('bench gym --tasks 10 --train 10')",
    "embeddings": """
index = jevharness.ToolIndex([{"name": name} for name in ("play_music", "get_weather", "book_taxi")],
                             embeddings="Xenova/all-MiniLM-L6-v2", cache="vectors")
assert index.search("Will I need an umbrella?", 1) == ["get_weather"]
""",
    "google": """
from google import genai
client = jevharness.wrap(genai.Client(api_key="none", http_options={"base_url": provider.removesuffix("/v1")}))
assert client.models.generate_content(model="gemini-3-flash", contents="Hi").text
command("explain last")
""",
    "jev": """
point = {"mode": "replace", "decider": "mine"}
decider = {"type": "jev", "base_url": remote, "deadline_ms": 60_000}
"""
    + DECIDE,
    "litellm": """
import litellm
jevharness.wrap(litellm).completion(model="openai/gpt-4o", api_base=provider, api_key="none", messages=messages)
command("explain last")
""",
    "mini-swe-agent": """
from jevharness.adapters.mini_swe_agent import RoutedModel
from minisweagent.exceptions import FormatError
model = RoutedModel(model_name="openai/gpt-4o", model_kwargs={"api_base": provider, "api_key": "none"})
try:
    model.query(messages)
except FormatError:
    print("The provider answered, without a command.")
""",
    "parquet": """
import pyarrow.json, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.json.read_json("logs.jsonl"), "logs.parquet")
command("audit logs.parquet")
""",
    "postgres": """
harness = jevharness.Harness()
reply = {"choices": [{"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}]}
harness.after_llm(harness.before_llm({"model": "m", "messages": messages}), reply)
harness.flush()
assert not harness.failures
command("explain last")
""",
    "train": "command('train retriever logs.jsonl --steps 1 --out tuned')",
    "transformers": """
llm = jevharness.LocalLLM("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=4)
assert llm("Say hello.")
""",
}


@pytest.mark.parametrize("extra", sorted(EXTRAS))
def test_an_extra_works_alone(extra, tmp_path, provider, remote, request):
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    # Left to itself, pip takes gigabytes of CUDA with PyTorch.
    torch = [CPU_TORCH] if extra in ("train", "transformers") else []
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", f"{ROOT}[{extra}]", *torch], check=True)
    environment = os.environ | {"PYTHONPATH": "", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    if extra == "postgres":
        environment["JEVHARNESS_JOURNAL"] = request.getfixturevalue("postgres").new_database()
    write_logs(tmp_path / "logs.jsonl", [episode(number)[: 4 + 2 * (number % 3)] for number in range(30)])
    given = (
        f"provider = {provider.url!r}\nremote = {remote.origin!r}\nmessages = [{{'role': 'user', 'content': 'Hi'}}]\n"
    )
    subprocess.run([python, "-c", f"import jevharness\n{COMMAND}{given}{USES[extra]}"], env=environment, check=True)
