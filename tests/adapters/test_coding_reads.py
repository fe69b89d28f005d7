"""The rule that labels commands in benchmarks/coding_reads.py, and its figure."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coding_reads.py"))


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ("cd /repo && grep -rn 'a > b' . 2>/dev/null | head -20", True),
        ("nl -ba a.py | sed -n '10,20p'; git diff", True),
        (r"find . -name '*.py' -exec grep -l x {} \;", True),
        ("find . -name '*.py' | xargs grep x", True),
        (r"find . -exec rm {} \;", False),
        ("find . -delete", False),
        ("sed -i 's/a/b/' a.py", False),
        ("cat <<'EOF' > a.py\nls\nEOF", False),
        ("ls\npython a.py", False),
        ('echo "$(touch a)"', False),
        ("echo `touch a`", False),
        ("git checkout a.py", False),
    ],
)
def test_the_rule(benchmark, command, reads):
    assert benchmark["only_reads"](command) is reads


@pytest.mark.slow
def test_the_decider_beats_the_majority_on_held_out_tasks(benchmark, shared):
    found = benchmark["measure"](list(benchmark["steps_in"](shared / "traces/coding/swebench.deepseek-chat.jsonl.gz")))
    assert (found["tasks"], found["steps"]) == (48, 4153)
    assert found["decider"] > found["majority"] + 0.15
