"""Savings on recorded episodes: by the size of the logs, with other names and with writes opted in; and waste by fold.

    python benchmarks/savings.py curve|renamed|writes|bound TRACES.jsonl.gz...

Each file has `DOMAIN.tools.json` and `DOMAIN.effects.json` beside it. A third of the tasks is held out in turn, and the
recording stands in for the LLM. There is no control group. Shares are in percent.
"""

import argparse
import codecs
import gzip
import json
import re
import zlib
from collections import Counter
from pathlib import Path

from jevharness.calibration.certify import across_tasks
from jevharness.calibration.replay import Replay
from jevharness.config import Config
from jevharness.conversation import Episode
from jevharness.deciders.learned.exact import propose_exact
from jevharness.formats.chat import CHAT
from jevharness.learning.findings import percent
from jevharness.learning.learn import learn
from jevharness.policy.evidence import ThresholdPair
from jevharness.policy.rules import Policy, Thresholds

SIZES = (20, 50, 100, 300)
NEVER = ThresholdPair(2, None)
EVEN = 0.5


def episode_of(record, tools):
    if offered := record.get("tool_names"):
        tools = [tool for tool in tools if tool["function"]["name"] in offered]
    return Episode(CHAT.parse({"messages": record["messages"], "tools": tools}), task_id=str(record["task_id"]))


class Traces:
    def __init__(self, path, renamed=False):
        domain = path.parent / path.name.split(".")[0]
        texts = [domain.with_suffix(suffix).read_text() for suffix in (".tools.json", ".effects.json")]
        (tools, effects), lines = map(json.loads, texts), gzip.decompress(path.read_bytes()).splitlines()
        records = [*map(json.loads, lines)]
        if renamed:
            tools, effects, records = rename(tools, effects, records)
        self.reads, self.writes = effects["read"], effects["write"]
        self.episodes = [episode_of(record, tools) for record in records]

    def folds(self, size=None, config=None):
        """The learned agent, its policy and the held-out episodes. A second episode of a task comes last."""
        config = config or Config()
        for fold in range(3):
            held = [each for each in self.episodes if zlib.crc32(each.task.encode()) % 3 == fold]
            tasks = {each.task for each in held}
            train = across_tasks([each for each in self.episodes if each.task not in tasks])
            agent = learn(train[:size], self.reads, config).model.agents[0]
            calibrated = agent.profiles[0]
            thresholds = Thresholds(calibrated.threshold_pair(config.calibration) or NEVER)
            yield agent, Policy(frozenset(self.reads), thresholds, config.limits.local_steps, calibrated.habits), held


def rename(tools, effects, records):
    """Every tool, parameter and field of a result gets a meaningless name."""

    def hide(name):
        return "x" + codecs.encode(name[::-1], "rot13")

    def keys(text):
        return re.sub(r'"([a-z_]+\d?)":', lambda found: f'"{hide(found[1])}":', text)

    for function in (tool["function"] for tool in tools):
        schema = function["parameters"]
        function.update(name=hide(function["name"]), description="")
        schema.pop("$defs", None)
        schema["properties"] = {hide(name): {} for name in schema.get("properties", {})}
        schema["required"] = [*map(hide, schema.get("required", []))]
    for message in (message for record in records for message in record["messages"]):
        if message["role"] == "tool" and isinstance(message["content"], str):
            message["content"] = keys(message["content"])
        for function in (call["function"] for call in message.get("tool_calls") or ()):
            function.update(name=hide(function["name"]), arguments=keys(function["arguments"]))
    return tools, {kind: [*map(hide, effects[kind])] for kind in ("read", "write")}, records


def states(episodes):
    for episode in episodes:
        whole = episode.conversation
        for step in episode.steps:
            yield whole.before(step), whole.messages[step].calls


def replayed(agent, policy, held):
    return Replay(held, lambda _: agent.decider, policy.permitted).at(policy.thresholds.calibrated, policy)


def saved(tallies):
    def total(name):
        return sum(getattr(tally, name) for tally in tallies)

    return {
        "calls_saved": percent(total("steps") - total("llm_calls"), total("steps")),
        "cost_saved": percent(total("cached_cost_alone") - total("cached_cost"), total("cached_cost_alone")),
        "wasted": percent(total("wasted"), total("local_calls")),
    }


def curve(path):
    traces = Traces(path)
    sizes = [size for size in SIZES if size <= 0.7 * len(traces.episodes)]
    return {size: saved([replayed(*fold) for fold in traces.folds(size)]) for size in sizes}


def renamed(path):
    return saved([replayed(*fold) for fold in Traces(path, renamed=True).folds()])


def bound(path):
    """Each fold's local calls and wasted ones, which shows how often a model that passed then misses the bound."""
    return [(tally.local_calls, tally.wasted) for tally in (replayed(*fold) for fold in Traces(path).folds())]


def writes(path):
    """With every write opted in: as served, and with no safeguard but a confidence of one half."""
    traces, tallies, counts = Traces(path), [], Counter()
    for agent, policy, held in traces.folds(config=Config(tools={"local_writes": traces.writes})):
        tallies.append(replayed(agent, policy, held))
        for state, calls in states(held):
            counts.update(steps=1, writes=any(call.name in traces.writes for call in calls))
            served = propose_exact(agent.exact, agent.profiles[0].writes, state)
            likely = next((each for each in agent.exact.propose(state) if each.confidence >= EVEN), None)
            for name, proposal in (("served", served), ("unguarded", likely)):
                if proposal:
                    counts.update({name: 1, f"{name} right": [proposal.key] == [call.key for call in calls]})
    found = {"lookups": saved(tallies)["calls_saved"], "steps_that_write": percent(counts["writes"], counts["steps"])}
    for name in ("served", "unguarded"):
        right = counts[f"{name} right"]
        exact = percent(right, counts[name]) if counts[name] else None
        found[name] = {"local_writes": counts[name], "calls_saved": percent(right, counts["steps"]), "exact": exact}
    return found


if __name__ == "__main__":
    studies = {study.__name__: study for study in (curve, renamed, writes, bound)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("traces", nargs="+", type=Path)
    arguments = parser.parse_args()
    for each in arguments.traces:
        print(each.name, json.dumps(studies[arguments.study](each)), flush=True)
