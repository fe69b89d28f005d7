"""Short real runs of `jevharness train retriever` and `jevharness train selector`, on public data.

    python benchmarks/retrieval_training.py ../shared retriever DIR
    python benchmarks/retrieval_training.py ../shared selector DIR

retriever: one catalogue of MetaTool's and Seal-Tools' tools. Tunes all-MiniLM-L6-v2 on MetaTool's queries, repairs it
with 20 of Seal-Tools', and scores both sources' test queries with each model.
selector: trains SmolLM2-135M-Instruct on MetaTool's queries, with no teacher. Both resume in DIR.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

from retrieval_styles import BATCH, REPAIR, complete, rows

from jevharness import ToolIndex

SMALL = """--base HuggingFaceTB/SmolLM2-135M-Instruct --keywords --depth 4 --epochs 1 --learning-rate 5e-4
--examples-per-step 4 --grpo-steps 6 --grpo-learning-rate 5e-5 --rollouts 4 --batch-size 4 --max-answer-tokens 64"""


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def tools_of(*sources):
    return [tool | {"name": tool["id"]} for source in sources for tool in rows(source / "tools.jsonl.gz")]


def sample(source, part, count):
    drawn = random.Random(0).sample(rows(source / f"{part}.jsonl.gz"), count)
    return [(row["query"], row["gold"]) for row in drawn]


def train(recipe, out, tools, training, held_out, *options):
    files = {
        "tools": tools,
        "examples": [{"query": query, "tools": gold} for query, gold in training],
        "held-out": [{"query": query, "tools": gold} for query, gold in held_out],
    }
    named = [f"--{name}={write(out.with_suffix(f'.{name}.jsonl'), records)}" for name, records in files.items()]
    command = [sys.executable, "-m", "jevharness", "train", recipe, *named, f"--out={out}", "--resume", "--json"]
    found = json.loads(subprocess.run([*command, *options], check=True, stdout=subprocess.PIPE).stdout)
    print(json.dumps(found), flush=True)
    return found["model"]


def retriever(sets, folder):
    home, foreign = sets / "metatool_single", sets / "sealtools"
    tools, tests = tools_of(home, foreign), {"home": sample(home, "test", 400), "foreign": sample(foreign, "test", 400)}
    training, few = sample(home, "train", 2000), sample(foreign, "train", REPAIR)
    tuned = train("retriever", folder / "tuned", tools, training, tests["home"], "--steps=64")
    repaired = train("retriever", folder / "repaired", tools, few, tests["foreign"], f"--base={tuned}")
    cache = folder / "vectors"
    learned = ToolIndex(tools, cache=cache)
    learned.learn(training)
    indexes = {
        "default model": ToolIndex(tools, cache=cache),
        "default model, learn()": learned,
        "embeddings=tuned": ToolIndex(tools, embeddings=tuned, cache=cache),
        "embeddings=repaired": ToolIndex(tools, embeddings=repaired, cache=cache),
        "specialist=tuned": ToolIndex(tools, specialist=tuned, cache=cache),
        "specialist=repaired": ToolIndex(tools, specialist=repaired, cache=cache),
    }
    for name, index in indexes.items():
        for style, examples in tests.items():
            queries = [query for query, _ in examples]
            batches = (index.search_batch(queries[start : start + BATCH]) for start in range(0, len(queries), BATCH))
            found = {
                "search": [index.search(query) for query in queries],
                "forced": [index.search(query, route="specialist") for query in queries],
                "routed": [names for batch in batches for names in batch],
            }
            print(json.dumps({"index": name, "queries": style} | {k: complete(examples, v) for k, v in found.items()}))


def selector(sets, folder):
    source = sets / "metatool_single"
    training, held_out = sample(source, "train", 100), sample(source, "test", 40)
    train("selector", folder / "selector", tools_of(source), training, held_out, *SMALL.split())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("recipe", choices=["retriever", "selector"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    {"retriever": retriever, "selector": selector}[arguments.recipe](arguments.shared / "retrieval", arguments.folder)
