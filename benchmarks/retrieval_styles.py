"""One catalogue, queries of two styles: the specialist's collapse, routing, and repair from 20 examples.

    python benchmarks/retrieval_styles.py ../shared [--keywords]

The catalogue is MetaTool's and Seal-Tools' together. The index learns from MetaTool's training queries; Seal-Tools'
are foreign. Scored queries are held out from the training files. Prints complete@15 in percent.
"""

import argparse
import gzip
import json
import random
from pathlib import Path
from statistics import fmean

from jevharness import ToolIndex

SCORED, BATCH, RUN, REPAIR = 400, 20, 50, 20


def rows(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def source(folder):
    tools = rows(folder / "tools.jsonl.gz")
    examples = [(row["query"], row["gold"]) for row in rows(folder / "train.jsonl.gz")]
    random.Random(0).shuffle(examples)
    return [tool | {"name": tool["id"]} for tool in tools], examples[:SCORED], examples[SCORED:]


def complete(examples, found):
    return round(100 * fmean(set(gold) <= set(names) for (_, gold), names in zip(examples, found, strict=True)), 1)


def measure(index, styles):
    """A figure for each way of searching and each style. The stream changes source every 50 queries."""
    queries = {style: [query for query, _ in examples] for style, examples in styles.items()}
    found = {
        route: {style: [index.search(query, route=route) for query in queries[style]] for style in styles}
        for route in ("general", "specialist", "blend")
    }
    found["routed batches"] = {
        style: [names for i in range(0, SCORED, BATCH) for names in index.search_batch(queries[style][i : i + BATCH])]
        for style in styles
    }
    stream, found["routed stream"] = index.stream(), {style: [] for style in styles}
    for start in range(0, SCORED, RUN):
        for style in styles:
            found["routed stream"][style] += map(stream.search, queries[style][start : start + RUN])
    return {way: {style: complete(styles[style], found[way][style]) for style in styles} for way in found}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--keywords", action="store_true", help="use no embeddings")
    arguments = parser.parse_args()
    home_tools, home, home_training = source(arguments.shared / "retrieval/metatool_single")
    foreign_tools, foreign, foreign_training = source(arguments.shared / "retrieval/sealtools")
    index = ToolIndex(home_tools + foreign_tools, embeddings=not arguments.keywords)
    for stage, examples in (("one source", home_training), ("repaired", foreign_training[:REPAIR])):
        index.learn(examples)
        for way, scores in measure(index, {"home": home, "foreign": foreign}).items():
            print(json.dumps({"stage": stage, "search": way} | scores), flush=True)
