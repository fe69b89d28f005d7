"""The package as a user gets it, installed and run outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import episode, write_logs

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "-q", *map(str, arguments)], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_audit_run_from_an_install(tmp_path, source):
    uv("venv", "--python", sys.executable, "venv")
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", "dist", ROOT)
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    uv("pip", "install", "--python", "venv", package)
    assert list(tmp_path.glob("venv/lib/*/site-packages/jevharness/py.typed"))
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(30)))
    for command in (["demo"], ["audit", logs]):
        assert json.loads(subprocess.check_output(["venv/bin/jevharness", *command, "--json"]))["calls_saved"] > 40
