"""The hooks that `wrap()` relies on are private, so the client tests also run on the oldest supported SDKs."""

import subprocess

import pytest

from tests.test_packaging import ROOT, uv

pytestmark = pytest.mark.slow
SDK_TESTS = ["test_openai_client", "test_clients", "test_chains", "test_provider_rules", "test_google", "test_threads"]


@pytest.mark.parametrize(
    ("versions", "selection"),
    [
        (
            ["openai==1.109.1", "anthropic[bedrock,vertex]==0.69.0", "google-genai==1.51.0"],
            "not litellm and not router and not postgres",
        ),
        (["litellm==1.100.0", "anthropic[bedrock,vertex]<1", "google-genai"], "not postgres"),
    ],
    ids=["oldest SDKs", "oldest litellm"],
)
def test_the_clients_work(tmp_path, versions, selection):
    uv("venv", "venv")
    uv("pip", "install", "--python", "venv", ROOT, "pytest", "hypothesis", "typesafe-sdk", *versions)
    tests = [path for name in SDK_TESTS for path in (ROOT / "tests").rglob(f"{name}.py")]
    assert len(tests) == len(SDK_TESTS)
    subprocess.run(
        ["venv/bin/pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests, "-k", selection], check=True
    )
