"""How much of what an episode goes on to use is in `shortlist(opening, 20)`, among 1,000 unrelated tools?

    python benchmarks/retrieval_shortlist.py ../shared [--domain retail] [--keywords]

Tasks are split in two, and each half is scored after learning from the other. Prints percentages.
"""

import argparse
import gzip
import json
import random
from pathlib import Path
from statistics import fmean

from jevharness import ToolIndex


def rows(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def catalogue(shared, domain, others=1000):
    own = json.loads((shared / f"traces/tau2/{domain}.tools.json").read_text())
    sets = ("sealtools", "toolbench_g2", "livemcpbench")
    pool = {tool["name"]: tool for name in sets for tool in rows(shared / "retrieval" / name / "tools.jsonl.gz")}
    for tool in own:
        pool.pop(tool["function"]["name"], None)
    return own + random.Random(0).sample(list(pool.values()), others)


def episodes(shared, domain, known):
    """The task, the messages up to the user's first, and the tools used."""
    for path in sorted((shared / "traces/tau2").glob(f"{domain}.*.jsonl.gz")):
        for row in rows(path):
            messages = row["messages"]
            first = next(i for i, message in enumerate(messages) if message["role"] == "user")
            used = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
            if used := sorted(used.intersection(known)):
                yield row["task_id"], messages[: first + 1], used


def measure(tools, played, embeddings, learn, k=20):
    tasks = sorted({task for task, _, _ in played})
    shares = []
    for held in (set(tasks[::2]), set(tasks[1::2])):
        index = ToolIndex(tools, embeddings=embeddings)
        index.wait()
        if learn:
            index.learn([(opening, used) for task, opening, used in played if task not in held])
        for task, opening, used in played:
            if task in held:
                shares.append(len(set(used).intersection(index.shortlist(opening, k))) / len(used))
    return {
        "tools_held": round(100 * fmean(shares), 1),
        "episodes_whole": round(100 * fmean(s == 1 for s in shares), 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--domain", default="retail")
    parser.add_argument("--keywords", action="store_true", help="use no embeddings")
    arguments = parser.parse_args()
    tools = catalogue(arguments.shared, arguments.domain)
    played = list(episodes(arguments.shared, arguments.domain, ToolIndex(tools, embeddings=False).tools))
    for learn in (False, True):
        found = measure(tools, played, not arguments.keywords, learn)
        print(json.dumps({"episodes": len(played), "learned": learn} | found))
