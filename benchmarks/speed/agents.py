"""What is timed: a scripted library agent whose conversations have any length, and a recorded retail agent."""

import gzip
import json
import random
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

from clock import alone

from tests.support import STRING, SYSTEM, TOOLS, episode, learn, says, step, tool, user

SIZES = (40, 400)
PROMPT = SYSTEM + " Be polite, and keep to the library's rules on fines and reservations." * 80
ABSENT = "needs --shared"


def catalogue(size):
    others = (
        tool(f"update_thing_{i}", f"Changes thing {i}. " * 12, a=STRING, b=STRING) for i in range(size - len(TOOLS))
    )
    return [*TOOLS, *others]


CATALOGUE = catalogue(15)


def request(size, n, local, fresh=False, tools=CATALOGUE):
    """About `size` messages. Only the ending is new to the harness, as in a real loop, unless all is `fresh`."""
    whole, mark = episode(n, PROMPT), n if fresh else ""
    ending = whole[1:4] if local else whole[1:10]
    # Results unlike the logs' stand in the way of a local step until the LLM itself has gone on from them.
    ending = [*episode(0)[1:6], says("It is renewed."), *ending]
    filler = []
    while len(filler) + len(ending) + 1 < size:
        k = f"{mark}{len(filler)}"
        record = {"title": f"Title {k}", "copies": [{"copy": f"C{k}-{c}", "state": "on the shelf"} for c in range(12)]}
        filler += [
            user(f"Please renew loan {k}."),
            *step("update_thing_0", record, a=k, b="x"),
            says("It is in. " * 20),
        ]
    return {"model": "gpt-4o", "tools": tools, "messages": [whole[0], *filler, *ending]}


def _learn(folder):
    folder.mkdir()
    learn(folder, (episode(n, PROMPT) for n in range(60)), tools=CATALOGUE)


def library_home(folder):
    """A home with a live model of the library's agent, and an empty journal."""
    if not (folder / "library").exists():
        alone(_learn, folder / "library")
    return shutil.copytree(folder / "library/home", Path(tempfile.mkdtemp(dir=folder), "home"))


def rows(path):
    with gzip.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


class Retail:
    """tau2-bench's retail domain, as gemini-3-flash played it."""

    def __init__(self, shared):
        self.folder = shared / "traces/tau2"
        self.traces = self.folder / "retail.gemini-3-flash.jsonl.gz"

    def read_only(self):
        return ",".join(json.loads((self.folder / "retail.effects.json").read_text())["read"])

    def episodes(self):
        tools = json.loads((self.folder / "retail.tools.json").read_text())
        return [
            {
                "task_id": str(each["task_id"]),
                "model": each["agent_model"],
                "tools": tools,
                "messages": each["messages"],
            }
            for each in sorted(rows(self.traces), key=lambda each: str(each["task_id"]))
        ]

    def write(self, path, count):
        """The first 300 episodes, and then copies of them as new tasks with their digits swapped."""
        with path.open("w") as file:
            for number, each in enumerate(islice(cycle(self.episodes()[:300]), count)):
                digits = random.Random(copy := number // 300).sample("123456789", 9) if number >= 300 else "123456789"
                swap = str.maketrans("123456789", "".join(digits))
                messages = [m if m["role"] == "system" else _swapped(m, swap) for m in each["messages"]]
                task = f"{each['task_id']}-{copy}" if number >= 300 else each["task_id"]
                print(json.dumps(each | {"task_id": task, "messages": messages}), file=file)


def _swapped(value, swap):
    if isinstance(value, dict):
        return {key: item if key == "name" else _swapped(item, swap) for key, item in value.items()}
    if isinstance(value, list):
        return [_swapped(item, swap) for item in value]
    return value.translate(swap) if isinstance(value, str) else value
