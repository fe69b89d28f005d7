"""The real pi with the extension installed, a real `jevharness serve`, and a script on loopback as the LLM."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support import run_json, says, step
from tests.support.interfaces import serving
from tests.support.provider import Handler

pytestmark = pytest.mark.slow
EXTENSION = Path(__file__).parents[2] / "adapters" / "pi"
PACKAGES = ["@earendil-works/pi-coding-agent@1.12.0", "typescript@5", "@types/node@22"]
ROUTED = {"JEVHARNESS_STRONG_MODEL": "mock/strong", "JEVHARNESS_CHEAP_MODEL": "mock/cheap", "model": "jevharness/auto"}
EXTRA_TOOLS = """
export default function (pi) {
  const tools = { get_weather: "The weather forecast for a city", send_invoice: "Bill a customer", play_song: "Music" };
  for (const [name, description] of Object.entries(tools)) {
    const execute = async () => ({ content: [{ type: "text", text: "ok" }] });
    pi.registerTool({ name, label: name, description, parameters: { type: "object", properties: {} }, execute });
  }
}
"""
CORE = {"read", "bash", "edit", "write"}
EVERY_TOOL = CORE | {"get_weather", "send_invoice", "play_song"}


def has_node():
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    version = subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
    return tuple(map(int, version.split(".")[:2])) >= (22, 19)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that pi is installed in, and a PATH that finds it."""
    folder, path = tmp_path_factory.mktemp("pi"), os.environ["PATH"]
    if not has_node():
        if not shutil.which("micromamba"):
            pytest.skip("needs Node 22.19 or later with npm, or micromamba to install it")
        subprocess.run(["micromamba", "create", "-qyp", folder / "node", "-c", "conda-forge", "nodejs=22"], check=True)
        path = f"{folder / 'node' / 'bin'}{os.pathsep}{path}"
    subprocess.run(["npm", "install", "--prefix", folder, *PACKAGES], check=True, env=os.environ | {"PATH": path})
    return folder, f"{folder / 'node_modules' / '.bin'}{os.pathsep}{path}"


@pytest.fixture
def pi(installed, provider, tmp_path):
    prices = {"strong": (3, 15, 0.3), "cheap": (1, 5, 0.1)}
    models = [
        {"id": name, "cost": {"input": fresh, "output": output, "cacheRead": cached, "cacheWrite": 0}}
        for name, (fresh, output, cached) in prices.items()
    ]
    mock = {"baseUrl": provider.url, "api": "openai-completions", "apiKey": "none", "models": models}
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent" / "models.json").write_text(json.dumps({"providers": {"mock": mock}}))
    (tmp_path / "tools.ts").write_text(EXTRA_TOOLS)
    own = {"PATH": installed[1], "HOME": str(tmp_path), "PI_OFFLINE": "1", "PI_CODING_AGENT_DIR": f"{tmp_path}/agent"}

    def command(*arguments, **variables):
        done = subprocess.run(
            ["pi", *arguments], env=own | variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stderr.decode()

    def run(origin, *prompts, model="mock/strong", **variables):
        variables = {"JEVHARNESS_URL": origin, "JEVHARNESS_DEADLINE_MS": "30000"} | variables
        return command("-p", "--no-session", "--model", model, "-e", "tools.ts", *prompts, **variables)

    command("install", EXTENSION)
    return run


def script(*commands):
    def llm(chat):
        done = sum(message["role"] == "tool" for message in chat["messages"])
        return step("bash", "", f"call_{done}", command=commands[done])[0] if done < len(commands) else says("Done.")

    return llm


@contextmanager
def service(settings=None):
    """With the sample configuration, under these settings."""
    Path(".jevharness").mkdir(exist_ok=True)
    points = yaml.safe_load((EXTENSION / "jevharness.yaml").read_text())["points"]
    for name, given in (settings or {}).get("points", {}).items():
        points[name] |= given
    whole = (settings or {}) | {"points": points, "retrieval": {"embeddings": False}}
    Path(".jevharness/jevharness.yaml").write_text(json.dumps(whole))
    with serving(None, ".jevharness") as origin:
        yield origin


def yes_if(holds):
    return lambda state, *_: {"yes": 0.98, "no": 0.02} if holds(state.splitlines()[-1]) else {"yes": 0.02, "no": 0.98}


def reflections(provider):
    return [json.dumps(chat["messages"]).count("say why that failed") for chat in provider.seen]


def offered(provider):
    return [{tool["function"]["name"] for tool in request["tools"]} for request in provider.received]


def served_by(provider):
    return [request["model"] for request in provider.received]


def test_the_extension_fits_pis_types(installed):
    folder, path = installed
    source = shutil.copytree(EXTENSION, folder / "extension") / "src" / "index.ts"
    options = "--noEmit --strict --skipLibCheck --allowImportingTsExtensions --module nodenext --target es2024"
    subprocess.run(["tsc", *options.split(), source], check=True, cwd=folder, env=os.environ | {"PATH": path})


def test_a_rejected_call_is_not_run_and_the_llm_is_told_why(pi, provider, remote):
    provider.answer, remote.judge = script("touch forbidden", "touch fine"), yes_if(lambda last: "fine" in last)
    with service(remote.settings(allow_call="guard")) as origin:
        pi(origin, "Make a file.")
    assert (Path("forbidden").exists(), Path("fine").exists()) == (False, True)
    assert "A check rejected this" in provider.seen[1]["messages"][-1]["content"]


def test_only_a_failure_that_the_trigger_picks_is_reflected_on(pi, provider, remote):
    provider.answer = script("echo grave", "echo slight; false", "echo grave; false")
    remote.judge = yes_if(lambda last: "grave" in last)
    with service(remote.settings(reflect="trigger")) as origin:
        pi(origin, "Try things.")
    assert reflections(provider) == [0, 0, 0, 1]


def test_each_prompt_gets_its_own_tools_and_the_llm_can_ask_for_the_rest(pi, provider):
    provider.answer = lambda chat: step("show_all_tools", "")[0] if len(provider.seen) == 2 else says("Done.")
    with service() as origin:
        pi(origin, "What is the weather in Oslo?", "Send an invoice.", JEVHARNESS_MAX_TOOLS="1")
    narrowed = [CORE | {name, "show_all_tools"} for name in ("get_weather", "send_invoice")]
    assert offered(provider) == [*narrowed, EVERY_TOOL]


class Cached(Handler):
    def stream(self, pieces):
        usage = {"prompt_tokens": 50_000, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 49_000}}
        *events, done = pieces
        super().stream([*events, f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n".encode(), done])


@pytest.mark.parametrize(("handler", "second"), [(Handler, "cheap"), (Cached, "strong")])
def test_an_easy_step_goes_to_the_cheap_model_unless_that_loses_a_large_cache(pi, provider, remote, handler, second):
    provider.answer, remote.judge = script("echo easy", "echo hard"), yes_if(lambda last: "easy" in last)
    provider.RequestHandlerClass = handler
    with service(remote.settings(route="cascade")) as origin:
        pi(origin, "Go.", **ROUTED)
    assert served_by(provider) == ["strong", second, "strong"]


class Overloaded(Handler):
    def complete(self, request):
        return self.send(503, {"error": "overloaded"}) if request["model"] == "cheap" else super().complete(request)


def test_the_strong_model_takes_over_from_an_overloaded_cheap_one(pi, provider, remote):
    provider.RequestHandlerClass, remote.judge = Overloaded, yes_if(bool)
    with service(remote.settings(route="cascade")) as origin:
        pi(origin, "Go.", **ROUTED)
    assert (served_by(provider)[0], served_by(provider)[-1]) == ("cheap", "strong")


def test_shadow_changes_nothing_and_gathers_labels_for_learn(pi, provider):
    strong, cheap = script("echo a; false", "echo b; false", "echo c"), script("echo a; false", "touch cheap", "ls")
    provider.answer = lambda chat: (cheap if chat["model"] == "cheap" else strong)(chat)
    with service({"points": {"route": {"sample": 1}}}) as origin:
        for number in range(5):
            ending = "/jevharness-outcome success" if number else "/jevharness-allow no"
            assert pi(origin, f"Task {number}.", ending, **ROUTED) == ""
    assert not any(reflections(provider))
    assert not Path("cheap").exists()
    learned = run_json("learn")["points"]
    assert {name: each["examples"] for name, each in learned.items()} == {"route": 15, "reflect": 10, "allow_call": 13}
    with service({"points": {"route": {"mode": "cascade", "threshold": 0.6}}}) as origin:
        provider.received.clear()
        pi(origin, "Task 9.", **ROUTED)
    assert served_by(provider)[:3] == ["cheap", "strong", "strong"]


def carries_on(pi, provider, origin, **variables):
    provider.answer = script("false", "touch made")
    warnings = pi(origin, "What is the weather?", **ROUTED, **variables)
    assert Path("made").exists()
    assert (served_by(provider), reflections(provider)) == (["strong"] * 3, [0] * 3)
    assert offered(provider) == [EVERY_TOOL] * 3
    return warnings


@pytest.mark.parametrize("trouble", ["is down", "hangs"])
def test_pi_carries_on_when_the_service(pi, provider, trouble):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if trouble == "hangs":
            silent.listen()
        origin = f"http://127.0.0.1:{silent.getsockname()[1]}"
        warnings = carries_on(pi, provider, origin, JEVHARNESS_DEADLINE_MS="300", JEVHARNESS_MAX_TOOLS="1")
    assert warnings.count("Start `jevharness serve`") == 1


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_pi_carries_on_when_the_decider(pi, provider, remote, trouble):
    if trouble == "fails":
        remote.errors = [500] * 100
    else:
        remote.awake.clear()
    with service(remote.settings(deadline_ms=300, allow_call="guard", reflect="trigger", route="cascade")) as origin:
        carries_on(pi, provider, origin)
    assert remote.received
