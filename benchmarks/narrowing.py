"""Narrowing on recorded episodes, with other tools added to the agent's own.

    python benchmarks/narrowing.py TRACES TOOLS OTHER_TOOLS... [--no-embeddings]

TRACES holds an episode a line, TOOLS the agent's schemas, and each of OTHER_TOOLS a tool a line; all but TOOLS are
gzipped. The LLM is a stand-in that wants to make the recorded calls. It can call only a tool that it was shown, and it
searches with the conversation's messages, latest first, never with the tool's name. Shown a name alone, it spends a
turn to get the schema. No tool is declared read-only.
Cost prices characters: new input 1, output 4, and a prefix that any conversation has sent 0.1.
The whole catalogue is in the cache from the start, and narrowed lists are not.
"""

import argparse
import gzip
import json
import random
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

from openai import OpenAI

sys.path.insert(0, str(Path(__file__).parents[1]))
from jevharness import Harness, wrap
from tests.support.dialects import call
from tests.support.provider import Provider

ADDED = 1000
BLOCK = 512
MIN_CACHED = 4096


def lines(path):
    return [json.loads(line) for line in gzip.decompress(Path(path).read_bytes()).splitlines()]


def catalogue(own, paths):
    entries = [entry for path in paths for entry in lines(path)]
    random.Random(0).shuffle(entries)
    tools = {tool["function"]["name"]: tool for tool in own}
    for entry in entries:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", entry["name"])[:64]
        function = {"name": name, "description": entry["description"], "parameters": entry["parameters"] or {}}
        if len(tools) < len(own) + ADDED:
            tools.setdefault(name, {"type": "function", "function": function})
    return random.Random(0).sample(list(tools.values()), len(tools))


class Meter:
    """One account's bill. Its conversations share a cache, which never expires."""

    def __init__(self):
        self.cost = 0
        self.cache = set()

    def add(self, request, reply):
        text = json.dumps([request["tools"], *request["messages"]], sort_keys=True)
        prefix = cached = 0
        for end in range(BLOCK, len(text), BLOCK):
            prefix = hash((prefix, text[end - BLOCK : end]))
            if prefix in self.cache and end >= MIN_CACHED:
                cached = end
            self.cache.add(prefix)
        self.cost += len(text) - 0.9 * cached + 4 * len(json.dumps(reply))


class StandIn:
    def __init__(self, totals, meter):
        self.totals = totals
        self.meter = meter

    def wants(self, step, history):
        spoken = [each["content"] for each in history if each["role"] in ("user", "assistant") and each.get("content")]
        self.step, self.queries = step, reversed(spoken)

    def __call__(self, request):
        reply = self.reply(request)
        self.meter.add(request, reply)
        self.totals["llm_calls"] += 1
        return reply

    def reply(self, request):
        listed = {tool["function"]["name"] for tool in request["tools"]}
        results = " ".join(
            each["content"]
            for each in request["messages"]
            if each["role"] == "user" or each.get("tool_call_id", "")[:4] == "find"
        )
        calls = []
        for each in self.step.get("tool_calls") or []:
            name, arguments = each["function"]["name"], each["function"]["arguments"]
            if name in listed:
                calls.append(each)
            elif f'"name": "{name}"' in results:
                calls.append(
                    call(each["id"], "call_tool", json.dumps({"name": name, "arguments": json.loads(arguments)}))
                )
            elif request.get("tool_choice") == "none":
                return {"role": "assistant", "content": "I have no tool for that."}
            elif f'"{name}"' in results:
                guess = json.dumps({"name": name, "arguments": {"unknown": True}})
                return {
                    "role": "assistant",
                    "tool_calls": [call(f"find{self.totals['llm_calls']}", "call_tool", guess)],
                }
            else:
                query = json.dumps({"query": next(self.queries, "")[:300]})
                return {
                    "role": "assistant",
                    "tool_calls": [call(f"find{self.totals['llm_calls']}", "search_tools", query)],
                }
        return {"role": "assistant", "content": self.step.get("content")} | ({"tool_calls": calls} if calls else {})


def play(client, provider, episode, tools, totals, alone, narrowed):
    messages = episode["messages"]
    provider.reset()
    provider.answer = llm = StandIn(totals, narrowed)
    first_user = next(index for index, each in enumerate(messages) if each["role"] == "user")
    for index, step in enumerate(messages):
        if index > first_user and step["role"] == "assistant":
            request = {"model": episode["agent_model"], "messages": messages[:index], "tools": tools}
            alone.add(request, step)
            llm.wants(step, messages[:index])
            reply = client.chat.completions.create(**request).choices[0].message
            wanted = [each["function"]["name"] for each in step.get("tool_calls") or []]
            totals.update(steps=1, unreached=int([each.function.name for each in reply.tool_calls or []] != wanted))
    totals["changed_lists"] += len({json.dumps(request["tools"]) for request in provider.received}) > 1


def main(arguments, home):
    tools = catalogue(json.loads(arguments.tools.read_text()), arguments.other_tools)
    episodes, provider = lines(arguments.traces), Provider()
    held_out = [zlib.crc32(str(episode["task_id"]).encode()) % 3 == 0 for episode in episodes]
    (home / "jevharness.yaml").write_text(f"retrieval: {{embeddings: {not arguments.no_embeddings}}}")
    with (home / "logs.jsonl").open("w") as logs:
        for episode, out in zip(episodes, held_out, strict=True):
            logs.write("" if out else json.dumps(episode | {"tools": tools}) + "\n")
    if not arguments.no_embeddings:
        from jevharness import ToolIndex

        ToolIndex(tools, cache=home / "vectors").search("so that the vectors are on disk")
    for learned in (False, True):
        if learned:
            command = ["-m", "jevharness", "learn", home / "logs.jsonl", "--home", home, "--read-only", ""]
            subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        (home / "journal.db").unlink(missing_ok=True)
        harness = Harness(home, max_tools="auto")
        totals = Counter()
        alone = Meter()
        narrowed = Meter()
        alone.add({"tools": tools, "messages": episodes[0]["messages"][:1]}, {})
        alone.cost = 0
        client = wrap(OpenAI(base_url=provider.url, api_key="none", max_retries=0), harness=harness)
        for episode, out in zip(episodes, held_out, strict=True):
            if out:
                play(client, provider, episode, tools, totals, alone, narrowed)
        harness.flush()
        figures = {
            "learned": learned,
            "steps": totals["steps"],
            "unreached": totals["unreached"],
            "changed_lists": totals["changed_lists"],
            "hidden_calls": round(100 * totals["llm_calls"] / totals["steps"] - 100, 1),
            "cost_saved_with_cache": round(100 - 100 * narrowed.cost / alone.cost, 1),
            "failures": harness.failures,
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("tools", type=Path)
    parser.add_argument("other_tools", type=Path, nargs="+")
    parser.add_argument("--no-embeddings", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
