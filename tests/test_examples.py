import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["custom_loop", "agents_sdk", "pydantic_ai_agent", "langgraph_agent"])
def test_an_example_skips_llm_calls(name):
    shown = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], text=True, timeout=300)
    before, after = map(int, re.search(r"(\d+) before, (\d+) after", shown).groups())
    assert after < 0.7 * before
