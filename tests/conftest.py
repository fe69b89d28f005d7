import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from openai import OpenAI

from tests.support import episode, learn
from tests.support.deciders import DeciderServer
from tests.support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("JEVHARNESS", "JEVHARNESS_HOME", "JEVHARNESS_JOURNAL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("learned"), map(episode, range(60)))


@pytest.fixture
def home(learned, tmp_path):
    """A home with a live model of the library's agent."""
    return shutil.copytree(learned, tmp_path / "home")


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres, find_programs

    if not (programs := find_programs()):
        pytest.skip("needs PostgreSQL's programs")
    server = Postgres(programs)
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def either_journal(request, isolated, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("JEVHARNESS_JOURNAL", request.getfixturevalue("postgres").new_database())
    return request.param


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.stop()


@pytest.fixture
def remote():
    server = DeciderServer()
    yield server
    server.stop()


@pytest.fixture
def plain(provider):
    return OpenAI(base_url=provider.url, api_key="sk-secret-key", max_retries=0)


@pytest.fixture(scope="session")
def shared():
    """Third parties' data, which is not part of this repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder
