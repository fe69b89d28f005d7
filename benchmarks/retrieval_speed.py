"""Search time on 10,000 tools, beside bare bm25s in the same run.

    python benchmarks/retrieval_speed.py ../shared [--keywords]

The catalogue is the public sets' tools, topped up with renamed copies. Each query is asked once, so no answer comes
from a cache. Short queries are MetaTool's training queries; long ones, of several requests each, are Seal-Tools'.
"""

import argparse
import gzip
import json
import random
import statistics
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import bm25s

from jevharness import ToolIndex

SIZE, QUERIES = 10_000, 500


def rows(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def catalogue(sets):
    names = ("sealtools", "toolbench_g2", "apibench_hf", "livemcpbench", "metatool_single")
    tools = [tool for name in names for tool in rows(sets / name / "tools.jsonl.gz")]
    return [tool | {"name": f"{tool['name']}_{n}"} for n, tool in enumerate(islice(cycle(tools), SIZE))]


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def report(name, search, queries, **more):
    for kind, texts in queries.items():
        times = sorted(1000 * seconds(search, text) for text in texts)
        figures = {"median_ms": statistics.median(times), "p99_ms": times[len(times) * 99 // 100]} | more
        print(json.dumps({"index": name, "queries": kind} | {k: round(v, 2) for k, v in figures.items()}), flush=True)


def bare(tools, queries):
    def words(texts):
        return bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False)

    index = bm25s.BM25()
    index.index(words([f"{tool['name']} {tool['description']}" for tool in tools]), show_progress=False)
    report("bare bm25s", lambda text: index.retrieve(words([text]), k=15, show_progress=False), queries)


def ours(name, tools, queries, **options):
    start = time.perf_counter()
    index = ToolIndex(tools, **options)
    constructed = time.perf_counter() - start
    first = seconds(index.shortlist, "What is the weather in Oslo?", 20)
    index.wait()
    ready = time.perf_counter() - start
    report(name, index.search, queries, constructor_ms=1000 * constructed, first_ms=1000 * first, ready_s=ready)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--keywords", action="store_true", help="leave out hybrid search")
    arguments = parser.parse_args()
    sets = arguments.shared / "retrieval"
    tools = catalogue(sets)
    queries = {
        kind: random.Random(0).sample([row["query"] for row in rows(sets / name / "train.jsonl.gz")], QUERIES)
        for kind, name in (("short", "metatool_single"), ("long", "sealtools"))
    }
    bare(tools, queries)
    ours("keywords", tools, queries, embeddings=False)
    if not arguments.keywords:
        with tempfile.TemporaryDirectory() as cache:
            print(json.dumps({"embed_once_s": round(seconds(ToolIndex(tools, cache=cache).wait), 1)}))
            ours("hybrid", tools, queries, cache=cache)
