"""Savings and safety on recorded episodes of real agents, by an outside scorer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("traces", "least"),
    [
        ("tau2/retail.gemini-3-flash", 33),
        ("tau2/retail.gpt-4.1-mini", 21),
        ("tau2/retail.gpt-5-mini", 29),
        ("tau2/airline.claude-sonnet-4-5", 8),
        ("tau1/airline.gpt-4o", 6),
        ("agentdojo/travel.ten-models", 0),
    ],
)
def test_calls_are_saved_safely(shared, traces, least):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, shared / "bench/replay.py", shared / f"traces/{traces}.jsonl.gz"]
    score = json.loads(subprocess.check_output(command, env=environment))
    print(traces, score)
    assert score["calls_saved"] >= least
    assert (score["unsafe"], score["misled"]) == (0, 0)
    assert score["cost_saved"] >= 0 and score["turns_added"] <= 10
    assert score["wasted"] <= 20 or score["local_calls"] < 100
