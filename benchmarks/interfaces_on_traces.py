"""Calls saved on the same recorded episodes through every client and the proxy.

    python benchmarks/interfaces_on_traces.py SCORER TRACES [FOLDS [WAY ...]]

SCORER is the replay scorer's file. Its recordings play the LLM behind a loopback server that speaks each format.
The control group is off, so that the runs differ in nothing but the interface.
"""

import runpy
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[1]))
from jevharness import wrap
from tests.support.interfaces import Interface, serving
from tests.support.provider import Provider

WAYS = ["chat", "responses", "chained streamed", "anthropic", "bedrock streamed", "vertex async", "litellm", "router"]
WAYS += ["threaded", "gemini", "gemini-vertex async streamed", "litellm-responses", "litellm-chained async streamed"]
WAYS += [f"{name} proxy" for name in ("chat", "chained", "anthropic", "threaded streamed", "gemini streamed")]


def main(scorer, traces, folds, ways, stack):
    provider, learned = Provider(), {}
    provider.answer = lambda chat: scorer["Playback"].recording.answer(chat | scorer["Playback"].recording.sent)

    def prepare(way, plain, train, tools, reads, folder):
        if (fold := tuple(episode["id"] for episode in train)) not in learned:
            learned[fold] = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            scorer["learn_and_wrap"](plain, train, tools, reads, learned[fold])
        home = shutil.copytree(
            learned[fold] / "home", Path(stack.enter_context(tempfile.TemporaryDirectory())) / "home"
        )
        (home / "jevharness.yaml").write_text(f"{{tools: {{read_only: {sorted(reads)}}}, control: 0}}")
        if "proxy" in way:
            ask = Interface(way, stack.enter_context(serving(provider.url, home)))
        else:
            ask = Interface(way, provider.origin, lambda client: wrap(client, home))

        def create(**request):
            answered = len(provider.seen)
            message = ask(request)
            if "gemini" in way and len(provider.seen) > answered:
                # The scorer finds results by their recorded ids, which Gemini's replies do not carry.
                recorded = scorer["Playback"].recording.served.get("tool_calls", [])
                for made, call in zip(message.get("tool_calls", []), recorded, strict=True):
                    made["id"] = call["id"]
            reply = SimpleNamespace(model_dump=lambda **_: message)
            return SimpleNamespace(choices=[SimpleNamespace(message=reply)])

        return SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))

    for way in ways:
        score = scorer["score"]([traces], folds, 10**9, lambda *arguments, way=way: prepare(way, *arguments))
        print(f"{way:20}", {key: score[key] for key in ("calls_saved", "local_calls", "wasted", "unsafe")}, flush=True)
        assert not provider.refusals, provider.refusals


if __name__ == "__main__":
    with ExitStack() as stack:
        folds = int(sys.argv[3]) if sys.argv[3:] else 3
        main(runpy.run_path(sys.argv[1]), Path(sys.argv[2]), folds, sys.argv[4:] or WAYS, stack)
