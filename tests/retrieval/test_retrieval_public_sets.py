"""The benchmarks' findings on third parties' data, by keywords alone so that nothing is downloaded."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def lines(script, shared):
    output = subprocess.check_output([sys.executable, BENCHMARKS / script, shared, "--keywords"])
    return list(map(json.loads, output.splitlines()))


def test_routing_and_repair_undo_the_specialists_collapse(shared):
    found = {(line["stage"], line["search"]): line for line in lines("retrieval_styles.py", shared)}
    general, specialist, routed = (found["one source", way] for way in ("general", "specialist", "routed batches"))
    assert specialist["home"] > general["home"] + 30
    assert specialist["foreign"] < general["foreign"] - 50
    for style in ("home", "foreign"):
        assert routed[style] >= max(general[style], specialist[style]) - 1
        assert found["repaired", "specialist"][style] > 80


def test_a_shortlist_holds_what_real_episodes_go_on_to_use(shared):
    unlearned, learned = lines("retrieval_shortlist.py", shared)
    assert unlearned["tools_held"] > 80
    assert learned["tools_held"] > 99
