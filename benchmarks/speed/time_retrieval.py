"""`ToolIndex` beside its peers, on the public sets' tools. No query is asked twice, so none comes from a cache."""

import random
import time
import warnings
from importlib.util import find_spec
from itertools import cycle, islice

from agents import ABSENT, rows
from clock import alone, median, ms, p99, peak_mb

SIZES, QUERIES, PEER_QUERIES, K = (1000, 10_000), 300, 30, 15
SETS = ("sealtools", "toolbench_g2", "apibench_hf", "livemcpbench", "metatool_single")


def catalogue(sets, size):
    """Topped up with renamed copies."""
    tools = [tool for name in SETS for tool in rows(sets / name / "tools.jsonl.gz")]
    random.Random(0).shuffle(tools)
    return [
        {
            "name": f"{tool['name']}_{n}",
            "description": tool["description"] or "",
            "input_schema": tool["parameters"] or {},
        }
        for n, tool in enumerate(islice(cycle(tools), size))
    ]


def examples(sets, name):
    return [(row["query"], row["gold"]) for row in random.Random(0).sample(rows(sets / name / "train.jsonl.gz"), 700)]


def bare_bm25s(tools, cache):
    import bm25s

    def words(texts):
        return bm25s.tokenize(texts, stopwords="en", return_ids=False, show_progress=False)

    index = bm25s.BM25()
    index.index(words([f"{tool['name']} {tool['description']}" for tool in tools]), show_progress=False)
    return lambda query: index.retrieve(words([query]), k=K, show_progress=False)


def dehydrator(tools, cache):
    from dehydrator import ToolIndex

    return ToolIndex(tools, top_k=K).search


def langchain(tools, cache):
    from langchain.agents.middleware.tool_search import BM25ToolRetriever
    from langchain_core.tools import StructuredTool

    schemas = ({"properties": {}} | tool["input_schema"] for tool in tools)
    made = [
        StructuredTool(name=tool["name"], description=tool["description"], args_schema=schema)
        for tool, schema in zip(tools, schemas, strict=True)
    ]
    warnings.simplefilter("ignore")
    retriever = BM25ToolRetriever(k=K)
    return lambda query: retriever.retrieve(query, made, None)


def ours(tools, cache, embeddings=False, method="search", learned=()):
    from jevharness import ToolIndex

    index = ToolIndex(tools, embeddings=embeddings, cache=cache)
    index.learn((query, [tools[n % 100]["name"]]) for n, (query, _) in enumerate(learned))
    index.wait()
    assert bool(index.explain("weather").model) == embeddings
    return (lambda query: index.shortlist(query, 20)) if method == "shortlist" else getattr(index, method)


def timed(name, make, sets, size, cache, options):
    tools, count = catalogue(sets, size), PEER_QUERIES if make in (dehydrator, langchain) else QUERIES
    asked = {"short": examples(sets, "metatool_single"), "long": examples(sets, "sealtools")}
    if options.get("learned"):
        options["learned"] = asked["short"][QUERIES:]
    served, start = options.pop("served", False), time.perf_counter()
    search = make(tools, cache, **options)
    search("What is the weather in Oslo?")
    row = {"index": name, "tools": size, "ready_s": round(time.perf_counter() - start, 1)}
    for source in ("metatool_single", "sealtools") if served else ():
        for other in rows(sets / source / "test.jsonl.gz")[:1000]:
            search(other["query"])
    for kind, pairs in asked.items():
        times = [ms(search, query) for query, _ in pairs[:count]]
        row |= {f"{kind}_ms": median(times), f"{kind}_p99_ms": p99(times)}
    return row | {"process_mb": peak_mb()}


INDEXES = (
    ("bare bm25s", "bm25s", bare_bm25s, {}),
    ("dehydrator", "dehydrator", dehydrator, {}),
    ("LangChain", "langchain", langchain, {}),
    ("keywords, search", "bm25s", ours, {}),
    ("keywords, search, after 2,000 others", "bm25s", ours, {"served": True}),
    ("keywords, select", "bm25s", ours, {"method": "select"}),
    ("keywords, shortlist", "bm25s", ours, {"method": "shortlist"}),
    ("keywords, search after learn", "bm25s", ours, {"learned": True}),
    ("hybrid, search, first run", "onnxruntime", ours, {"embeddings": True}),
    ("hybrid, search, vectors saved", "onnxruntime", ours, {"embeddings": True}),
)


def measure(folder, shared):
    if not (sets := shared / "retrieval").is_dir():
        yield {"index": "all", "not run": ABSENT}
        return
    for size in SIZES:
        for name, needs, make, options in INDEXES:
            if find_spec(needs):
                yield alone(timed, name, make, sets, size, folder / f"vectors-{size}", options)
            else:
                yield {"index": name, "not run": f"pip install {needs}"}
