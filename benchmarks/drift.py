"""False alarms on steady traffic, and episodes until the alarm after a change, on recorded episodes.

    python benchmarks/drift.py SCORER TRACES [EPISODES]

A model learns two thirds of the tasks. The rest, drawn at random again and again, are the traffic, with the recordings
as LLM and tools, through the replay scorer's playback and default settings. Each change is to the most used lookup.
"""

import copy
import gzip
import json
import random
import runpy
import shutil
import sys
import tempfile
import time
import uuid
import zlib
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from jevharness import Harness
from tests.support import completion, run, run_json

CHECK_EVERY = 10


def play(harness, recording, request, known):
    messages = recording.opening + recording.take_replies()
    while recording.rest:
        recording.sent = request | {"messages": list(messages)}
        verdict = harness.before_llm(recording.sent)
        if verdict.local:
            messages.append(message := verdict.reply["choices"][0]["message"])
            messages += [recording.run_local(call, known) for call in message["tool_calls"]]
        else:
            messages.append(message := recording.answer(recording.sent))
            harness.after_llm(verdict, completion(message))
            asked = {call["id"] for call in message.get("tool_calls") or []}
            messages += [
                each for each in recording.take_replies() if each["role"] != "tool" or each["tool_call_id"] in asked
            ]


def changed(messages, tool, change):
    """With fresh call ids, and the tool either unused or failing."""
    messages, ids, own = copy.deepcopy(messages), {}, set()
    for message in messages:
        for call in message.get("tool_calls") or []:
            call["id"] = ids.setdefault(call["id"], uuid.uuid4().hex)
            own |= {call["id"]} if call["function"]["name"] == tool else set()
        if message["role"] == "tool":
            message["tool_call_id"] = ids[message["tool_call_id"]]
            if message["tool_call_id"] in own and change == "fails":
                message["content"] = "Error: this endpoint has moved"
        elif change == "unused" and message.get("tool_calls"):
            message["tool_calls"] = [call for call in message["tool_calls"] if call["id"] not in own]
    gone = own if change == "unused" else ()
    return [each for each in messages if each.get("tool_call_id") not in gone and each.get("tool_calls") != []]


def main(scorer, traces, most, folder):
    domain = traces.parent / traces.name.split(".")[0]
    tools, effects = (json.loads(domain.with_suffix(f".{kind}.json").read_text()) for kind in ("tools", "effects"))
    reads, writes = set(effects["read"]), set(effects["write"])
    episodes = [json.loads(line) for line in gzip.decompress(traces.read_bytes()).splitlines()]
    known = {key: result for each in episodes for key, result in scorer["results_of"](each["messages"]).items()}
    held = [each for each in episodes if zlib.crc32(str(each["task_id"]).encode()) % 3 == 0]
    logs = folder / "logs.jsonl"
    logs.write_text("".join(json.dumps(each | {"tools": tools}) + "\n" for each in episodes if each not in held))
    run_json("learn", logs, "--home", folder / "home", "--read-only", ",".join(reads))
    tool = Counter(name for name, _ in known if name in reads).most_common(1)[0][0]
    for change, seed in [("steady", 0), *((change, seed) for change in ("unused", "fails") for seed in range(3))]:
        home, rng = shutil.copytree(folder / "home", folder / f"{change}{seed}"), random.Random(seed)
        harness, alarms = Harness(home), []
        for number in range(1, most + 1):
            recording = scorer["Recording"](changed(rng.choice(held)["messages"], tool, change), reads, writes)
            play(harness, recording, {"model": "recorded", "tools": tools}, known)
            if number % (most if change == "steady" else CHECK_EVERY) == 0:
                harness.flush()
                time.sleep(0.3)
                if alarms := json.loads(run("status", "--home", home, "--json").stdout)["alarms"]:
                    break
        print(
            f"{change}: after {number} episodes, alarms: {[(each['what'], each['signal']) for each in alarms]}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(runpy.run_path(sys.argv[1]), Path(sys.argv[2]), int([*sys.argv, 3000][3]), Path(folder))
